#include "daemon/ipc/sandbox.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define BROKER (1U << SANDBOX_BROKER)
#define OPENER (1U << SANDBOX_OPENER | BROKER)
#define WORKER (1U << SANDBOX_WORKER | BROKER)
#define NOT_SYMBOLIZER (WORKER | 1U << SANDBOX_OPENER)
#define EVERYONE (NOT_SYMBOLIZER | 1U << SANDBOX_SYMBOLIZER)

#define CLONE_NAMESPACES                                                                          \
    (CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUSER | \
     CLONE_NEWUTS)
#define OPEN_TO_CHANGE (O_ACCMODE | O_CREAT | O_TRUNC)
#define IOCTL_TYPE(type) ((type) << _IOC_TYPESHIFT)
#define ANY_IOCTL_TYPE IOCTL_TYPE(_IOC_TYPEMASK)
#define SOCKET_TYPE 0xf
#define WHOLE UINT32_MAX

/* Calls are named, not numbered: each architecture skips those that it lacks. */
static const struct sandbox_rule {
    unsigned roles;
    const char *calls;
    /* With a mask, only where (argument & mask) == value. */
    unsigned argument;
    uint32_t mask;
    uint32_t value;
} rules[] = {
    /* Memory, time, and fds already held. */
    {.roles = EVERYONE,
     .calls = "brk munmap mremap madvise futex sched_yield getrandom sysinfo clock_gettime "
              "gettimeofday clock_nanosleep rt_sigprocmask rt_sigreturn restart_syscall exit "
              "exit_group getpid gettid read pread64 write writev lseek close poll ppoll sendmsg "
              "sendto recvmsg recvfrom fstat newfstatat"},
    {EVERYONE, "mmap mprotect", 2, PROT_EXEC, 0},
    {EVERYONE, "fcntl", 1, WHOLE, F_GETFD},
    {EVERYONE, "fcntl", 1, WHOLE, F_GETFL},
    {EVERYONE, "fcntl", 1, WHOLE, F_DUPFD_CLOEXEC},

    /* Threads. clone3 keeps its flags where no filter can see them; libc falls back to clone. */
    {.roles = NOT_SYMBOLIZER,
     .calls = "set_robust_list rseq rt_sigaction sched_getaffinity shutdown fstatfs statx "
              "getdents64 readlink readlinkat"},
    {.roles = NOT_SYMBOLIZER, .calls = "stat lstat"}, /* newfstatat, before glibc 2.33 */
    {NOT_SYMBOLIZER, "prctl", 0, WHOLE, PR_SET_NAME},
    {NOT_SYMBOLIZER, "prlimit64", 0, WHOLE, 0},
    {NOT_SYMBOLIZER, "openat", 2, OPEN_TO_CHANGE, O_RDONLY},
    {NOT_SYMBOLIZER, "clone", 0, CLONE_NAMESPACES | CLONE_THREAD, CLONE_THREAD},
    {NOT_SYMBOLIZER, "ioctl", 1, ANY_IOCTL_TYPE, IOCTL_TYPE(0xb7)}, /* namespaces */

    {.roles = OPENER, .calls = "perf_event_open openat2 getxattr flock"},
    {OPENER, "getsockopt", 2, WHOLE, SO_COOKIE},
    {OPENER, "ioctl", 1, WHOLE, PERF_EVENT_IOC_SET_FILTER},

    /*
     * The event loop, the store, /proc and /sys. All the daemon's processes have one uid, so a
     * worker gets no call that can signal another process or change its limits, no F_SETOWN, and no
     * socket that can send to an address. It cannot change an event's period, filter or attr.
     */
    {.roles = WORKER,
     .calls = "epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd2 timerfd_create "
              "timerfd_settime memfd_create ftruncate fallocate pwrite64 pwritev readv preadv dup "
              "access faccessat faccessat2 statfs uname getuid geteuid getgid getegid getrusage "
              "clock_getres getcpu"},
    {WORKER, "fcntl", 1, WHOLE, F_SETFD},
    {WORKER, "fcntl", 1, WHOLE, F_SETFL},
    {WORKER, "fcntl", 1, WHOLE, F_ADD_SEALS},
    {WORKER, "ioctl", 1, WHOLE, PERF_EVENT_IOC_ENABLE},
    {WORKER, "ioctl", 1, WHOLE, PERF_EVENT_IOC_DISABLE},
    {WORKER, "ioctl", 1, WHOLE, PERF_EVENT_IOC_SET_OUTPUT},
    {WORKER, "ioctl", 1, WHOLE, PERF_EVENT_IOC_ID},
    {WORKER, "setsockopt", 2, WHOLE, SO_PEEK_OFF},
    {WORKER, "socketpair", 1, SOCKET_TYPE, SOCK_STREAM},
    {WORKER, "socketpair", 1, SOCKET_TYPE, SOCK_SEQPACKET},

    /* Clients, the journal and systemd; and name services, which a reload may have to load. */
    {.roles = BROKER,
     .calls = "listen accept4 connect getsockopt setsockopt getsockname getpeername pipe2 fcntl "
              "signalfd4 "
              "timer_create timer_settime timer_delete unlink unlinkat mmap mprotect"},
    {BROKER, "socket", 0, WHOLE, AF_UNIX},
    /* Children, and what they need in order to load and to confine themselves. */
    {.roles = BROKER,
     .calls =
         "capget capset wait4 kill pidfd_open getppid dup2 dup3 close_range execveat arch_prctl "
         "set_tid_address seccomp prctl"},
    {BROKER, "clone", 0, CLONE_NAMESPACES, 0},

#if SANITIZED
    /* The leak checker stops the process with ptrace, and reports are named from files. */
    {.roles = EVERYONE,
     .calls = "personality open openat readlink readlinkat stat lstat getdents getdents64 mmap "
              "mprotect clone "
              "ptrace prctl wait4 getppid tgkill fcntl set_robust_list rseq rt_sigaction "
              "sigaltstack prlimit64 "
              "sched_getaffinity nanosleep dup2 dup3 pipe2 getuid getrusage"},
#endif
};

static int filter_add_rule(scmp_filter_ctx filter, const struct sandbox_rule *rule) {
    /* The second is for socketpair alone, which TIPC has too. */
    const struct scmp_arg_cmp conditions[] = {
        {rule->argument, SCMP_CMP_MASKED_EQ, rule->mask, rule->value},
        {0, SCMP_CMP_MASKED_EQ, WHOLE, AF_UNIX}};
    unsigned count = strcmp(rule->calls, "socketpair") == 0 ? 2 : rule->mask != 0;

    for (const char *at = rule->calls; *at; at += strspn(at, " ")) {
        int length = (int)strcspn(at, " ");
        char name[32];

        snprintf(name, sizeof(name), "%.*s", length, at);
        at += length;

        int call = seccomp_syscall_resolve_name(name);
        int r =
            call < 0 ? 0 : seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, call, count, conditions);
        if (r < 0)
            return r;
    }
    return 0;
}

static int filter_load(scmp_filter_ctx filter, enum sandbox_role role) {
    if (seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1) < 0 ||
        seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1) < 0 ||
        seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) < 0)
        return -EOPNOTSUPP;
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        int r = rules[i].roles & 1U << role ? filter_add_rule(filter, &rules[i]) : 0;

        if (r < 0)
            return r;
    }
    return seccomp_load(filter);
}

int sandbox_enter(enum sandbox_role role) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));

    if (!filter)
        return -ENOMEM;

    int r = filter_load(filter, role);

    seccomp_release(filter);
    return r;
}
