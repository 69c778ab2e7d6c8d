/* libkperf-pmu: the calling thread's latest error and warning. */
#ifndef KPERF_PCERRC_H
#define KPERF_PCERRC_H

#define SUCCESS 0
#define COMMON_ERR_NOMEM 1
#define UNKNOWN_ERROR 9999

/* None of these arises here: names that cannot be found are a warning. Spelt as in libkperf. */
#define LIBSYM_ERR_BASE 100
#define LIBSYM_ERR_KALLSYMS_INVALID 100
#define LIBSYM_ERR_DWARF_FORMAT_FAILED 101
#define LIBSYM_ERR_ELFIN_FOMAT_FAILED 102
#define LIBSYM_ERR_OPEN_FILE_FAILED 103
#define LIBSYM_ERR_NOT_FIND_PID 104
#define LIBSYM_ERR_MAP_ADDR_MODULE_FAILED 105
#define LIBSYM_ERR_MAP_KERNAL_ADDR_FAILED 106
#define LIBSYM_ERR_PARAM_PID_INVALID 107
#define LIBSYM_ERR_STRCPY_OPERATE_FAILED 108
#define LIBSYM_ERR_SNPRINF_OPERATE_FAILED 109
#define LIBSYM_ERR_MAP_CODE_KERNEL_NOT_SUPPORT 110
#define LIBSYM_ERR_MAP_CODE_FIND_ELF_FAILED 111
#define LIBSYM_ERR_CMD_OPERATE_FAILED 112
#define LIBSYM_ERR_FILE_NOT_RGE 113
#define LIBSYM_ERR_START_SMALLER_END 114
#define LIBSYM_ERR_STOUL_OPERATE_FAILED 115
#define LIBSYM_ERR_FILE_INVALID 116

#define LIBPERF_ERR_NO_AVAIL_PD 1000
#define LIBPERF_ERR_CHIP_TYPE_INVALID 1001
#define LIBPERF_ERR_FAIL_LISTEN_PROC 1002
#define LIBPERF_ERR_INVALID_CPULIST 1003
#define LIBPERF_ERR_INVALID_PIDLIST 1004
#define LIBPERF_ERR_INVALID_EVTLIST 1005
#define LIBPERF_ERR_INVALID_PD 1006
#define LIBPERF_ERR_INVALID_EVENT 1007
#define LIBPERF_ERR_SPE_UNAVAIL 1008
#define LIBPERF_ERR_FAIL_GET_CPU 1009
#define LIBPERF_ERR_FAIL_GET_PROC 1010
#define LIBPERF_ERR_NO_PERMISSION 1011
#define LIBPERF_ERR_DEVICE_BUSY 1012
#define LIBPERF_ERR_DEVICE_INVAL 1013
#define LIBPERF_ERR_FAIL_MMAP 1014
#define LIBPERF_ERR_FAIL_RESOLVE_MODULE 1015
#define LIBPERF_ERR_KERNEL_NOT_SUPPORT 1016
#define LIBPERF_ERR_INVALID_METRIC_TYPE 1017
#define LIBPERF_ERR_INVALID_PID 1018
#define LIBPERF_ERR_INVALID_TASK_TYPE 1019
#define LIBPERF_ERR_INVALID_TIME 1020
#define LIBPERF_ERR_NO_PROC 1021
#define LIBPERF_ERR_TOO_MANY_FD 1022
#define LIBPERF_ERR_RAISE_FD 1023
#define LIBPERF_ERR_INVALID_PMU_DATA 1024
#define LIBPERF_ERR_FAILED_PMU_ENABLE 1025
#define LIBPERF_ERR_FAILED_PMU_DISABLE 1026
#define LIBPERF_ERR_FAILED_PMU_RESET 1027
#define LIBPERF_ERR_NOT_OPENED 1028
#define LIBPERF_ERR_CHECK_USER_ACCESS 1077
#define LIBPERF_ERR_INVALID_BPF_PARAM 1080
#define LIBPERF_ERR_NOT_SUPPORT_HWMETRIC 1083
#define LIBPERF_ERR_NOT_SUPPORT_PER_THREAD 1089

/* Errors of our own. */
#define KPERF_ERR_DAEMON 2000     /* kperfd is missing, has gone away or does not answer */
#define KPERF_ERR_QUOTA 2001      /* the caller's quota is used up */
#define KPERF_ERR_NO_FIELD 2002   /* the tracepoint has no such field */
#define KPERF_ERR_FIELD_SIZE 2003 /* the field does not fit */

/* Warnings, the most serious first. */
#define KPERF_WARN_LOST 2100      /* samples were lost or dropped since the previous read */
#define KPERF_WARN_THROTTLED 2101 /* the kernel paused an event for sampling too fast */
#define KPERF_WARN_INEXACT 2102   /* a count is an estimate or a lower bound, or was not taken */
#define KPERF_WARN_NARROWED 2103  /* an event is collected in user mode only */
#define KPERF_WARN_OTHER 2104

#ifdef __cplusplus
extern "C" {
#endif

/* Of this thread's latest Pmu call. The text lasts until its next. */
int Perrorno(void);
const char *Perror(void);

/* Of this thread's latest PmuOpen or PmuRead: the most serious code or 0, and every message. */
int GetWarn(void);
const char *GetWarnMsg(void);

#ifdef __cplusplus
}
#endif

#endif
