#include "daemon/ipc/fdpass.h"

#include "lib/base/clock.h"

#include <string.h>
#include <sys/socket.h>

union control {
    struct cmsghdr header;
    uint8_t room[CMSG_SPACE(FDPASS_MAX * sizeof(int))];
};

int fdpass_send(int socket, const void *bytes, size_t size, const int *fds, size_t fd_count,
                int flags) {
    union control control = {.room = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, size}, .msg_iovlen = 1};

    if (fd_count > FDPASS_MAX)
        return -E2BIG;
    if (fd_count) {
        control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), fds, fd_count * sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, flags | MSG_NOSIGNAL)) < 0
               ? negative_errno()
               : 0;
}

ssize_t fdpass_receive(int socket, void *bytes, size_t size, int *fds, size_t *fd_count,
                       int flags) {
    union control control = {.room = {0}};
    struct msghdr message = {
        .msg_iov = &(struct iovec){bytes, size},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = CMSG_LEN(MIN(*fd_count, FDPASS_MAX) * sizeof(int)),
    };
    ssize_t got;

    /* The message is still queued; to give up on it would put the two ends out of step. */
    while ((got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC))) < 0 &&
           errno == ENOMEM)
        clock_sleep_ns(NS_PER_MS);
    *fd_count = 0;
    if (got < 0)
        return negative_errno();
    if (CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS) {
        *fd_count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds, CMSG_DATA(&control.header), *fd_count * sizeof(int));
    }
    if (!(message.msg_flags & MSG_CTRUNC))
        return got;
    while (*fd_count)
        closep(&fds[--*fd_count]);
    return -EMFILE;
}
