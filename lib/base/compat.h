/*
 * What the headers of Linux 5.10 and glibc 2.31 lack. The numbers are ABI, so a build with old
 * headers has every feature on a newer kernel.
 */
#pragma once

#include <elf.h>
#include <linux/perf_event.h>
#include <linux/version.h>
#include <sys/stat.h>

/* These are enumerators, which #ifndef cannot see. A macro may hide one that was backported. */
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 1, 0)
#define PERF_COUNT_SW_CGROUP_SWITCHES 11        /* Linux 5.13 */
#define PERF_FORMAT_LOST (1U << 4)              /* Linux 6.0 */
#define PERF_SAMPLE_BRANCH_PRIV_SAVE (1U << 18) /* Linux 6.1 */
#endif

#ifndef PERF_RECORD_MISC_MMAP_BUILD_ID /* Linux 5.12 */
#define PERF_RECORD_MISC_MMAP_BUILD_ID (1 << 14)
#endif
#ifndef PERF_PMU_TYPE_SHIFT /* Linux 5.13 */
#define PERF_PMU_TYPE_SHIFT 32
#endif
/* Arm's term rdpmc, from Linux 5.17, which asks that the task may read the counter's register. */
#define ARM_CONFIG1_RDPMC (1U << 1)
#ifdef __aarch64__
#define CONFIG1_USER_ACCESS ARM_CONFIG1_RDPMC
#else
#define CONFIG1_USER_ACCESS 0U
#endif

/* perf's own type for duration_time and the like, which no kernel has. */
#define PERF_PMU_TYPE_TOOL 0xfffffffeU
/*
 * config3 came with Linux 6.3. So that an attr has it whatever the headers, it is kept in a field
 * that we have no other use for, and the opener moves it to its place for the system call.
 */
#define attr_config3 sample_regs_intr
#define PERF_ATTR_CONFIG3_OFFSET 128

#ifndef R_RISCV_IRELATIVE
#define R_RISCV_IRELATIVE 58
#endif

#ifndef STATX_ATTR_MOUNT_ROOT
#define STATX_ATTR_MOUNT_ROOT 0x00002000
#endif
