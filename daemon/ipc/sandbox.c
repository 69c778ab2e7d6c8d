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

#define SERVER (1U << SANDBOX_SERVER)
#define OPENER (1U << SANDBOX_OPENER)
#define SYMBOLIZER (1U << SANDBOX_SYMBOLIZER | OPENER)
#define EVERYONE (SERVER | SYMBOLIZER)

#define CLONE_NAMESPACES                                                                          \
    (CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUSER | \
     CLONE_NEWUTS)
#define OPEN_TO_CHANGE (O_ACCMODE | O_CREAT | O_TRUNC)
#define IOCTL_TYPE(type) ((type) << _IOC_TYPESHIFT)
#define ANY_IOCTL_TYPE IOCTL_TYPE(_IOC_TYPEMASK)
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
    {.roles = SERVER | OPENER,
     .calls = "set_robust_list rseq rt_sigaction sched_getaffinity shutdown fstatfs"},
    {.roles = SERVER | OPENER, .calls = "stat lstat"}, /* newfstatat, before glibc 2.33 */
    {SERVER | OPENER, "prctl", 0, WHOLE, PR_SET_NAME},
    {SERVER | OPENER, "prlimit64", 0, WHOLE, 0},
    {SERVER | OPENER, "openat", 2, OPEN_TO_CHANGE, O_RDONLY},
    {SERVER, "clone", 0, CLONE_NAMESPACES | CLONE_THREAD, CLONE_THREAD},

    /* The opener's work, and what a new symbolizer needs in order to give all that up. */
    {.roles = OPENER,
     .calls = "perf_event_open openat2 unlink unlinkat pidfd_open capget capset seccomp "
              "close_range"},
    {.roles = OPENER,
     .calls = "dup3 execveat mmap mprotect access faccessat readlink readlinkat arch_prctl "
              "set_tid_address uname statx"},
    {OPENER, "clone", 0, CLONE_NAMESPACES, 0},
    {OPENER, "ioctl", 1, WHOLE, PERF_EVENT_IOC_SET_FILTER},
    {OPENER, "unshare", 0, ~(uint32_t)CLONE_FILES, 0},
    {OPENER, "prctl", 0, WHOLE, PR_SET_PDEATHSIG},
    {OPENER, "prctl", 0, WHOLE, PR_SET_NO_NEW_PRIVS},

    /* The event loop, clients, the store, /proc and /sys. */
    {.roles = SERVER,
     .calls =
         "epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd2 signalfd4 "
         "timerfd_create timerfd_settime pipe2 accept4 getsockopt setsockopt getsockname "
         "getpeername memfd_create ftruncate fallocate pwrite64 pwritev readv preadv fcntl dup "
         "statx getdents64 readlink readlinkat access faccessat faccessat2 statfs uname "
         "getuid geteuid getgid getegid getrusage clock_getres getcpu sched_setaffinity "
         "pidfd_open pidfd_send_signal wait4 capget"},
    {SERVER, "ioctl", 1, ANY_IOCTL_TYPE, IOCTL_TYPE('$')},                 /* perf events */
    {SERVER, "ioctl", 1, ANY_IOCTL_TYPE, IOCTL_TYPE(0xb7)},                /* namespaces */
    {.roles = SERVER, .calls = "timer_create timer_settime timer_delete"}, /* see stray_fds.c */
    /* The helpers, the journal and systemd; and name services, which a reload may have to load. */
    {SERVER, "socket socketpair", 0, WHOLE, AF_UNIX},
    {.roles = SERVER, .calls = "connect mmap mprotect"},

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
    struct scmp_arg_cmp condition = {rule->argument, SCMP_CMP_MASKED_EQ, rule->mask, rule->value};

    for (const char *at = rule->calls; *at; at += strspn(at, " ")) {
        int length = (int)strcspn(at, " ");
        char name[32];

        snprintf(name, sizeof(name), "%.*s", length, at);
        at += length;

        int call = seccomp_syscall_resolve_name(name);
        int r = call < 0 ? 0
                         : seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, call, rule->mask != 0,
                                                  &condition);
        if (r < 0)
            return r;
    }
    return 0;
}

int sandbox_enter(enum sandbox_role role) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));

    if (!filter)
        return -ENOMEM;

    int r = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);

    r = r ?: seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);
    r = r ?: seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);

    for (size_t i = 0; r == 0 && i < COUNT_OF(rules); i++)
        if (rules[i].roles & 1U << role)
            r = filter_add_rule(filter, &rules[i]);
    /* An exec makes the symbolizer dumpable, and it must be able to undo that, but no more. */
    if (r == 0 && role == SANDBOX_OPENER)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(prctl), 2,
                             SCMP_A0(SCMP_CMP_EQ, PR_SET_DUMPABLE, 0), SCMP_A1(SCMP_CMP_EQ, 0, 0));
    r = r ?: seccomp_load(filter);
    seccomp_release(filter);
    return r;
}
