#include "client/kperfctl/cli/signals.h"

#include "lib/base/clock.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

static int wake_fd = -1;
static atomic_int stop_request, from_terminal, sigchld;
static _Atomic uint64_t stop_requested_at;

static void on_signal(int number, siginfo_t *info, void *context) {
    int saved = errno;

    if (number == SIGCHLD) {
        sigchld = true;
    } else if (!stop_request) {
        stop_requested_at = clock_now_ns();
        from_terminal = info->si_code == SI_KERNEL && number == SIGINT;
        stop_request = number;
    } else if (clock_now_ns() - stop_requested_at >= NS_PER_S) {
        /* Not sooner: timeout(1) and systemd send one request twice. */
        signal(number, SIG_DFL);
        raise(number);
    }
    eventfd_write(wake_fd, 1);
    errno = saved;
}

int signals_catch(void) {
    static const int caught[] = {SIGINT, SIGTERM, SIGHUP, SIGCHLD};
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART}, old;
    sigset_t set;

    if ((wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return negative_errno();
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(caught); i++) {
        /* Under nohup, SIGHUP stays ignored. */
        if (caught[i] == SIGHUP && sigaction(SIGHUP, NULL, &old) == 0 && old.sa_handler == SIG_IGN)
            continue;
        sigaction(caught[i], &action, NULL);
        sigaddset(&set, caught[i]);
    }
    sigprocmask(SIG_UNBLOCK, &set, NULL);

    return 0;
}

int signals_stop_request(void) {
    return stop_request;
}

bool signals_from_terminal(void) {
    return from_terminal;
}

bool signals_take_sigchld(void) {
    return atomic_exchange(&sigchld, false);
}

void signals_wait(int fd, int other_fd, uint64_t deadline_ns) {
    struct pollfd fds[] = {{wake_fd, POLLIN, 0}, {fd, POLLIN, 0}, {other_fd, POLLIN, 0}};
    uint64_t now = clock_now_ns();
    struct timespec left = clock_timespec(deadline_ns - MIN(now, deadline_ns));
    eventfd_t ignored;

    if (ppoll(fds, COUNT_OF(fds), deadline_ns == NO_DEADLINE ? NULL : &left, NULL) > 0 &&
        fds[0].revents)
        eventfd_read(wake_fd, &ignored);
}
