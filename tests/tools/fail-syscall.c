/*
 * fail-syscall COMMAND...
 *
 * Becomes COMMAND. A supervisor, which lasts as long as COMMAND and its children do, fails the
 * system call that faults.h counts down to with ENOMEM.
 */
#include "faults.h"

#include <err.h>
#include <errno.h>
#include <poll.h>
#include <seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

/* The kernel has no way to fail these when they are used rightly. */
static const char *const infallible[] = {
    "exit",          "exit_group",      "close",           "munmap",          "madvise",
    "brk",           "futex",           "rt_sigreturn",    "rt_sigaction",    "rt_sigprocmask",
    "sigaltstack",   "getpid",          "gettid",          "getppid",         "getuid",
    "geteuid",       "getgid",          "getegid",         "sched_yield",     "rseq",
    "epoll_wait",    "epoll_pwait",     "epoll_pwait2",    "shutdown",        "set_robust_list",
    "clock_gettime", "timerfd_settime", "clock_nanosleep", "restart_syscall", "sched_getaffinity",
};

/* Nor a transfer on an eventfd, timerfd or signalfd, nor a change to what epoll already holds. */
static bool can_fail(const struct seccomp_notif *call) {
    char path[64], target[64] = "";

    /* A sanitizer's runtime aborts when it cannot get memory for itself. */
    if (call->data.nr == SYS_mmap && call->data.args[3] & MAP_ANONYMOUS)
        return !getenv("KPERF_SANITIZED");
    if (call->data.nr == SYS_epoll_ctl)
        return call->data.args[1] == EPOLL_CTL_ADD;
    if (call->data.nr != SYS_read && call->data.nr != SYS_write)
        return true;
    snprintf(path, sizeof(path), "/proc/%u/fd/%d", call->pid, (int)call->data.args[0]);
    return readlink(path, target, sizeof(target) - 1) < 0 || !strstr(target, "fd]");
}

static void answer(int listener, struct faults *faults) {
    struct seccomp_notif call = {0};

    if (seccomp_notify_receive(listener, &call) < 0)
        return;

    struct seccomp_notif_resp reply = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};

    if (faults->countdown > 0 && can_fail(&call) && faults_step_fails(faults)) {
        char *name = seccomp_syscall_resolve_num_arch(call.data.arch, call.data.nr);

        snprintf(faults->failed, sizeof(faults->failed), "%s(%d) in %u", name,
                 (int)call.data.args[0], call.pid);
        free(name);
        reply = (struct seccomp_notif_resp){.id = call.id, .error = -ENOMEM};
    }
    seccomp_notify_respond(listener, &reply);
}

/* The listener cannot be sent: sending it would wait for the supervisor. So it is taken. */
static void supervise(pid_t parent, int listener_there) {
    struct faults *faults = faults_map();
    int pidfd = (int)syscall(SYS_pidfd_open, parent, 0);
    struct pollfd listener = {.events = POLLIN};

    while ((listener.fd = (int)syscall(__NR_pidfd_getfd, pidfd, listener_there, 0)) < 0) {
        if (errno != EBADF || getppid() != parent)
            err(EXIT_FAILURE, "pidfd_getfd");
        usleep(1000);
    }
    while (poll(&listener, 1, -1) > 0 && listener.revents & POLLIN)
        answer(listener.fd, faults);
    _exit(EXIT_SUCCESS);
}

int main(int argc, char **argv) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_NOTIFY);
    pid_t self = getpid();

    if (argc < 2 || !filter)
        errx(EXIT_FAILURE, "usage: fail-syscall COMMAND...");
    for (size_t i = 0; i < sizeof(infallible) / sizeof(*infallible); i++)
        seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(infallible[i]), 0);

    int next_fd = dup(STDIN_FILENO);

    close(next_fd);
    if (fork() == 0)
        supervise(self, next_fd);
    if (seccomp_load(filter) < 0 || seccomp_notify_fd(filter) != next_fd)
        errx(EXIT_FAILURE, "could not load the filter");
    execvp(argv[1], argv + 1);
    err(EXIT_FAILURE, "%s", argv[1]);
}
