/* The ends of each run of libkperf's codes, and a message for each thread. */
#include <pthread.h>

#include "check.h"

static void *last_code(void *unused) {
    (void)unused;
    EQUAL(Perrorno(), SUCCESS);
    return NULL;
}

int main(void) {
    pthread_t thread;

    EQUAL(COMMON_ERR_WRITE, 2);
    EQUAL(LIBSYM_ERR_READ_BUILDID, 117);
    EQUAL(LIBSYM_ERR_ASM_RESOLVE_FAILED, 119);
    EQUAL(LIBPERF_ERR_QUERY_EVENT_TYPE_INVALID, 1029);
    EQUAL(LIBPERF_ERR_INVALID_SYSCALL_FUN, 1039);
    EQUAL(LIBPERF_ERR_NOT_SUPPORT_SYSTEM_SAMPLE, 1049);
    EQUAL(LIBPERF_ERR_OPEN_PCI_FILE_FAILD, 1059);
    EQUAL(LIBPERF_ERR_INVALID_MTRIC_PARAM, 1060);
    EQUAL(LIBPERF_ERR_INVALID_CGROUP_LIST, 1069);
    EQUAL(LIBPERF_ERR_BPF_ACT_FAILED, 1079);
    EQUAL(LIBPERF_ERR_NOT_SUPPORT_PER_THREAD, 1089);
    EQUAL(LIBPERF_ERR_INVALID_TRACE_CONF, 1100);
    EQUAL(LIBSYM_WARN_LOAD_DWARF_FAILED, 100);
    EQUAL(LIBPERF_WARN_CTXID_LOST, 1000);
    EQUAL(LIBPERF_WARN_UTRACE_NATIVE_READ_FAILED, 1008);

    REFUSED(PmuEnable(12345), -1, LIBPERF_ERR_INVALID_PD);
    CHECK(Perror()[0]);
    EQUAL(pthread_create(&thread, NULL, last_code, NULL), 0);
    EQUAL(pthread_join(thread, NULL), 0);
    return 0;
}
