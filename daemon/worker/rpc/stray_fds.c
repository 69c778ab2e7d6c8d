#include "daemon/worker/rpc/stray_fds.h"

#include "lib/base/clock.h"

#include <signal.h>
#include <sys/socket.h>

#ifndef SO_PASSRIGHTS /* Linux 6.16 */
#define SO_PASSRIGHTS 83
#endif

#define LOOK_BYTES (8 * KIB)
#define DISCARDS_MAX 16

void stray_fds_forbid(int socket) {
    (void)setsockopt(socket, SOL_SOCKET, SO_PASSRIGHTS, &(int){0}, sizeof(int));
}

bool stray_fds_possible(int socket) {
    int allowed = 1;

    if (getsockopt(socket, SOL_SOCKET, SO_PASSRIGHTS, &allowed, &(socklen_t){sizeof(allowed)}) ==
            0 &&
        !allowed)
        return false;
    /* Otherwise a read would drop urgent data, and its fds, that a look ahead passes over. */
    (void)setsockopt(socket, SOL_SOCKET, SO_OOBINLINE, &(int){1}, sizeof(int));
    return true;
}

ssize_t stray_fds_look_ahead(int socket) {
    char bytes[LOOK_BYTES];
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, sizeof(bytes)}, .msg_iovlen = 1};
    ssize_t size = recvmsg(socket, &message, MSG_PEEK | MSG_DONTWAIT);

    if (size < 0)
        return negative_errno();
    return message.msg_flags & MSG_CTRUNC ? -EBADMSG : size;
}

bool stray_fds_remain(int socket) {
    char bytes[LOOK_BYTES];

    shutdown(socket, SHUT_RDWR);
    for (unsigned i = 0; i < DISCARDS_MAX; i++) {
        ssize_t size = stray_fds_look_ahead(socket);

        if (size == 0)
            return false;
        if (size == -EBADMSG || (size > 0 && recv(socket, bytes, (size_t)size, MSG_DONTWAIT) < 0))
            return true;
    }
    return true;
}

static void on_interrupt(int number) {
}

/* A socket stops lingering as soon as a signal is pending, so this thread is sent one. */
void stray_fds_close(int *socket) {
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
