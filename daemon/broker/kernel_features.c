#include "daemon/broker/kernel_features.h"

#include <seccomp.h>
#include <sys/syscall.h>

#define CALL(name) #name, __NR_##name

/*
 * Newest first, so that an old kernel is told the version that has them all. perf_event_open is not
 * among them: without it the daemon is safe, and `kperfctl doctor` says what is wrong.
 */
static const struct required_call {
    const char *name;
    long number;
    const char *since;
} required_calls[] = {
    {CALL(close_range), "5.9"},   {CALL(openat2), "5.6"},   {CALL(pidfd_open), "5.3"},
    {CALL(statx), "4.11"},        {CALL(execveat), "3.19"}, {CALL(seccomp), "3.17"},
    {CALL(memfd_create), "3.17"},
};

static int required_call_check(const struct required_call *call, struct error *error) {
    /* Each call rejects these arguments before it does anything or checks a permission. */
    int refusal = syscall(call->number, -1L, -1L, -1L, -1L, -1L) < 0 ? errno : 0;

    if (refusal == ENOSYS)
        return error_set(error, ERROR_UNSUPPORTED,
                         "Run Linux 5.10 or later; in a container, allow the call in its seccomp "
                         "profile.",
                         "The system call %s, which came with Linux %s, is missing.", call->name,
                         call->since);
    if (refusal == EPERM || refusal == EACCES)
        return error_set(error, ERROR_UNSUPPORTED,
                         "Allow it in the seccomp profile of the container or service.",
                         "The system call %s, which came with Linux %s, is forbidden.", call->name,
                         call->since);
    if (seccomp_syscall_resolve_name(call->name) < 0)
        return error_set(error, ERROR_UNSUPPORTED, "Upgrade libseccomp.",
                         "libseccomp does not know the system call %s, which came with Linux %s.",
                         call->name, call->since);
    return 0;
}

int kernel_features_check(struct error *error) {
    for (size_t i = 0; i < COUNT_OF(required_calls); i++) {
        int r = required_call_check(&required_calls[i], error);

        if (r < 0)
            return r;
    }
    return 0;
}
