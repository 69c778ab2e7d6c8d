#include "client/kperfctl/cli/child.h"

#include "client/kperfctl/cli/signals.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127

__attribute__((noreturn)) static void child_main(int go_fd, char **argv) {
    char go;

    if (TEMP_FAILURE_RETRY(read(go_fd, &go, 1)) != 1)
        _exit(EXIT_FAILURE);
    execvp(argv[0], argv);

    int failure = errno;

    send(go_fd, &failure, sizeof(failure), MSG_NOSIGNAL);
    _exit(failure == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN);
}

int child_fork(struct child *child, char **argv, struct error *error) {
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_from_errno(error, negative_errno(), "start the command");

    CLEANUP(closep) int ours = ends[0], theirs = ends[1];
    pid_t pid = fork();

    if (pid < 0 && errno == EAGAIN)
        return error_set(
            error, ERROR_OUT_OF_RESOURCES,
            "End some of your processes, or raise 'ulimit -u' or your cgroup's pids.max.",
            "Could not start the command: you are at your limit on processes.");
    if (pid < 0)
        return error_from_errno(error, negative_errno(), "start the command");
    if (pid == 0) {
        closep(&ours);
        child_main(theirs, argv);
    }
    *child =
        (struct child){.pid = pid, .go_fd = TAKE_FD(ours), .waiting = true, .program = argv[0]};
    return 0;
}

int child_release(struct child *child, struct error *error) {
    CLEANUP(closep) int go_fd = TAKE_FD(child->go_fd);
    int failure = 0;

    child->waiting = false;
    /* A successful exec closes the other end. So does a death, which the exit status will tell. */
    if (send(go_fd, "", 1, MSG_NOSIGNAL) < 0 ||
        TEMP_FAILURE_RETRY(recv(go_fd, &failure, sizeof(failure), MSG_WAITALL)) <= 0)
        return 0;
    error_set(error, ERROR_FAILED,
              failure == ENOENT ? "Check its name and $PATH."
                                : "Check that it is a program that you may run.",
              "Could not run %s: %s.", child->program, strerror(failure));
    return -ENOEXEC;
}

bool child_has_exited(struct child *child) {
    siginfo_t info = {0};

    if (child->pid && !child->exited && signals_take_sigchld() &&
        waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0)
        child->exited = info.si_pid != 0;
    return child->exited;
}

void child_terminate(struct child *child) {
    if (!child->pid || child->waiting || child_has_exited(child))
        return;
    if (signals_from_terminal() && getpgid(child->pid) == getpgrp())
        return;
    child->timed_out = !signals_stop_request();
    kill(child->pid, signals_stop_request() ?: SIGTERM);
}

int child_reap(struct child *child) {
    int status = 0;

    if (child->waiting)
        closep(&child->go_fd);
    child->waiting = false;
    if (!child->pid)
        return 0;
    TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0));
    child->pid = 0;
    if (!WIFSIGNALED(status))
        return WEXITSTATUS(status);
    return child->timed_out && WTERMSIG(status) == SIGTERM ? 0
                                                           : STATUS_SIGNALLED + WTERMSIG(status);
}
