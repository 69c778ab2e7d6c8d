#include "daemon/ipc/sandbox.h"

#include "lib/base/thread.h"
#include "tests/unit/suite.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define BROKER (1 << SANDBOX_BROKER)
#define OPENER (1 << SANDBOX_OPENER)
#define WORKER (1 << SANDBOX_WORKER)
#define SYMBOLIZER (1 << SANDBOX_SYMBOLIZER)
#define NOBODY 0

/* Each has an argument that the kernel rejects, so that a call which gets through does nothing. */
static const struct probe {
    const char *name;
    int allowed;
    long call;
    long arguments[4];
} probes[] = {
    {"read", BROKER | OPENER | WORKER | SYMBOLIZER, SYS_read, {-1}},
    {"perf_event_open", BROKER | OPENER, SYS_perf_event_open, {0}},
    {"open to read", BROKER | OPENER | WORKER, SYS_openat, {-1, 0, O_RDONLY}},
    {"open to write", NOBODY, SYS_openat, {-1, 0, O_WRONLY}},
    {"create", NOBODY, SYS_openat, {-1, 0, O_CREAT}},
    {"Unix socket", BROKER, SYS_socket, {AF_UNIX, -1}},
    {"network socket", NOBODY, SYS_socket, {AF_INET, -1}},
    {"stream socket pair", BROKER | WORKER, SYS_socketpair, {AF_UNIX, SOCK_STREAM}},
    {"datagram socket pair", NOBODY, SYS_socketpair, {AF_UNIX, SOCK_DGRAM}},
    {"network socket pair", NOBODY, SYS_socketpair, {AF_INET, SOCK_STREAM}},
    {"connect", BROKER, SYS_connect, {-1}},
    {"thread", BROKER | OPENER | WORKER, SYS_clone, {CLONE_THREAD}},
    {"process", BROKER, SYS_clone, {CLONE_SIGHAND}},
    {"namespace", NOBODY, SYS_clone, {CLONE_NEWUSER | CLONE_THREAD}},
    {"unshare", NOBODY, SYS_unshare, {CLONE_NEWNS | CLONE_PTRACE}},
    {"clone3", NOBODY, SYS_clone3, {0}},
    {"exec", NOBODY, SYS_execve, {0}},
    {"exec by fd", BROKER, SYS_execveat, {-1}},
    {"ptrace", NOBODY, SYS_ptrace, {-1, -1}},
    {"read memory", NOBODY, SYS_process_vm_readv, {-1}},
    {"kill", BROKER, SYS_kill, {INT32_MAX, 0}},
    {"signal a thread", NOBODY, SYS_tgkill, {-1, -1, 0}},
    {"signal by pidfd", NOBODY, SYS_pidfd_send_signal, {-1}},
    {"signal by F_SETOWN", BROKER, SYS_fcntl, {-1, F_SETOWN}},
    {"signal by FIOSETOWN", NOBODY, SYS_ioctl, {-1, FIOSETOWN}},
    {"turn dumpable", BROKER, SYS_prctl, {PR_SET_DUMPABLE, -1}},
    {"remove a file", BROKER, SYS_unlinkat, {-1}},
    {"mount", NOBODY, SYS_mount, {0}},
    {"bpf", NOBODY, SYS_bpf, {-1}},
    {"terminal ioctl", NOBODY, SYS_ioctl, {-1, TIOCSTI}},
    {"enable an event", BROKER | WORKER, SYS_ioctl, {-1, PERF_EVENT_IOC_ENABLE}},
    {"set a filter", BROKER | OPENER, SYS_ioctl, {-1, PERF_EVENT_IOC_SET_FILTER}},
    {"change a period", NOBODY, SYS_ioctl, {-1, PERF_EVENT_IOC_PERIOD}},
    {"change an attr", NOBODY, SYS_ioctl, {-1, PERF_EVENT_IOC_MODIFY_ATTRIBUTES}},
    {"new code", BROKER, SYS_mprotect, {1, 1, PROT_EXEC}},
    {"another's limits", NOBODY, SYS_prlimit64, {-1}},
    {"another's affinity", NOBODY, SYS_sched_setaffinity, {-1}},
};

static int enter(enum sandbox_role role) {
    return (role == SANDBOX_BROKER ? 0 : sandbox_enter(SANDBOX_BROKER)) ?: sandbox_enter(role);
}

static int exit_status(pid_t child) {
    int status;

    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_msg(WIFEXITED(status), "killed by signal %d", WTERMSIG(status));
    return WEXITSTATUS(status);
}

START_TEST(each_role_can_make_only_its_own_calls) {
    const struct probe *probe = &probes[_i];
    const long *with = probe->arguments;

    for (enum sandbox_role role = SANDBOX_BROKER; role <= SANDBOX_SYMBOLIZER; role++) {
        pid_t child = fork();

        if (child == 0) {
            if (enter(role) < 0)
                _exit(2);
            _exit(syscall(probe->call, with[0], with[1], with[2], with[3], 0, 0) >= 0 ||
                  errno != ENOSYS);
        }

        int allowed = exit_status(child);

        ck_assert_msg(allowed == (probe->allowed >> role & 1), "%s as role %d gave %d", probe->name,
                      role, allowed);
    }
}

static void *try_exec_when_told(void *pipe_fds) {
    char byte;

    _exit(read(*(int *)pipe_fds, &byte, 1) != 1 || syscall(SYS_execve, 0, 0, 0) >= 0 ||
          errno != ENOSYS);
}

START_TEST(a_thread_that_was_already_running_is_confined_too) {
    pid_t child = fork();

    if (child == 0) {
        struct thread thread = {0};
        int fds[2];

        if (pipe(fds) == 0 && thread_start(&thread, "early", try_exec_when_told, fds) == 0 &&
            enter(SANDBOX_WORKER) == 0 && write(fds[1], "", 1) == 1)
            thread_join(&thread);
        _exit(2);
    }
    ck_assert_int_eq(exit_status(child), 0);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_thread_that_was_already_running_is_confined_too);
    if (SANITIZED)
        puts("SKIP each_role_can_make_only_its_own_calls: a sanitizer needs a looser filter");
    else
        tcase_add_loop_test(tests, each_role_can_make_only_its_own_calls, 0, COUNT_OF(probes));
}
