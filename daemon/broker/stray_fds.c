#include "daemon/broker/stray_fds.h"

#include "lib/base/clock.h"
#include "lib/base/macro.h"

#include <signal.h>
#include <sys/socket.h>

#ifndef SO_PASSRIGHTS /* Linux 6.16 */
#define SO_PASSRIGHTS 83
#endif

void stray_fds_forbid(int socket) {
    (void)setsockopt(socket, SOL_SOCKET, SO_PASSRIGHTS, &(int){0}, sizeof(int));
}

bool stray_fds_possible(int socket) {
    int allowed = 1;

    return getsockopt(socket, SOL_SOCKET, SO_PASSRIGHTS, &allowed, &(socklen_t){sizeof(allowed)}) <
               0 ||
           allowed;
}

static void on_interrupt(int number) {
}

/* A socket stops lingering as soon as a signal is pending, so this thread is sent one. */
static void close_interrupted(int *socket) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGURG};
    struct itimerspec often = {clock_timespec(NS_PER_MS), clock_timespec(NS_PER_MS)};
    sigset_t interrupt;
    sigset_t before;
    timer_t timer;

    event._sigev_un._tid = gettid();
    sigaction(SIGURG, &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = SA_RESTART},
              NULL);
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGURG);

    bool timed = timer_create(CLOCK_MONOTONIC, &event, &timer) == 0;

    pthread_sigmask(SIG_UNBLOCK, &interrupt, &before);
    if (timed)
        timer_settime(timer, 0, &often, NULL);
    closep(socket);
    if (timed)
        timer_delete(timer);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void stray_fds_close(int *socket) {
    if (*socket >= 0 && stray_fds_possible(*socket))
        close_interrupted(socket);
    closep(socket);
}
