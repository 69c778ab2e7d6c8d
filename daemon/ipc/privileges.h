/* Giving up capabilities. They are per thread, and new threads copy them. */
#pragma once

#include "daemon/ipc/sandbox.h"

#include <sys/capability.h>

#define CAP_BIT(capability) (UINT64_C(1) << (capability))

/* For the rings. */
#define WORKER_CAPABILITIES CAP_BIT(CAP_IPC_LOCK)
/* perf_event_open, at any paranoid level; other users' /proc files and mapped files; kallsyms. */
#define OPENER_CAPABILITIES                                                    \
    (CAP_BIT(CAP_SYS_ADMIN) | CAP_BIT(CAP_PERFMON) | CAP_BIT(CAP_SYS_PTRACE) | \
     CAP_BIT(CAP_DAC_READ_SEARCH) | CAP_BIT(CAP_CHECKPOINT_RESTORE) | CAP_BIT(CAP_SYSLOG))

/* This thread's permitted set; empty if that cannot be read. */
uint64_t capabilities_permitted(void);
/*
 * Gives up, for good, all of this thread's capabilities but `keep`, and puts those in effect. Those
 * also in `inheritable` can be made ambient.
 */
MUST_CHECK int capabilities_limit(uint64_t keep, uint64_t inheritable);

/*
 * The first act of each process that the broker execs: it turns non-dumpable, takes its name, keeps
 * only `capabilities`, lets go of standard error and enters its sandbox. If any step fails, it
 * exits with EXIT_UNCONFINED.
 */
void process_confine(const char *name, uint64_t capabilities, enum sandbox_role role);
