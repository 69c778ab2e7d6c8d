"""The ends of each run of libkperf's codes. Functions return them, and do not raise."""

import kperf

assert kperf.Error.COMMON_ERR_WRITE == 2
assert kperf.Error.LIBSYM_ERR_READ_BUILDID == 117
assert kperf.Error.LIBSYM_ERR_ASM_RESOLVE_FAILED == 119
assert kperf.Error.LIBPERF_ERR_QUERY_EVENT_TYPE_INVALID == 1029
assert kperf.Error.LIBPERF_ERR_INVALID_SYSCALL_FUN == 1039
assert kperf.Error.LIBPERF_ERR_NOT_SUPPORT_SYSTEM_SAMPLE == 1049
assert kperf.Error.LIBPERF_ERR_OPEN_PCI_FILE_FAILD == 1059
assert kperf.Error.LIBPERF_ERR_INVALID_MTRIC_PARAM == 1060
assert kperf.Error.LIBPERF_ERR_INVALID_CGROUP_LIST == 1069
assert kperf.Error.LIBPERF_ERR_BPF_ACT_FAILED == 1079
assert kperf.Error.LIBPERF_ERR_NOT_SUPPORT_PER_THREAD == 1089
assert kperf.Error.LIBPERF_ERR_INVALID_TRACE_CONF == 1100
assert kperf.Error.LIBSYM_WARN_LOAD_DWARF_FAILED == 100
assert kperf.Error.LIBPERF_WARN_CTXID_LOST == 1000
assert kperf.Error.LIBPERF_WARN_UTRACE_NATIVE_READ_FAILED == 1008

assert kperf.enable(12345) == -1
assert kperf.errorno() == kperf.Error.LIBPERF_ERR_INVALID_PD
assert isinstance(kperf.error(), str) and kperf.error()
assert kperf.get_warn() == 0 and isinstance(kperf.get_warn_msg(), str)
