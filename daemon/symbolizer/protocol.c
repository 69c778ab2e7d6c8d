#include "daemon/symbolizer/protocol.h"

#include <poll.h>
#include <sys/socket.h>

struct header {
    uint32_t type;
    uint32_t size;
};

union fd_control {
    struct cmsghdr header;
    uint8_t bytes[CMSG_SPACE(sizeof(int))];
};

static int wait_to_retry(struct channel *channel, short events) {
    if (errno == EINTR)
        return 0;
    return errno == EAGAIN && channel->wait ? channel->wait(channel, events) : negative_errno();
}

static void skip_sent(struct iovec *part, size_t *sent) {
    size_t size = MIN(part->iov_len, *sent);

    if (size)
        part->iov_base = (uint8_t *)part->iov_base + size;
    part->iov_len -= size;
    *sent -= size;
}

int channel_send(struct channel *channel, enum message_type type, const struct buffer *body,
                 int fd) {
    struct header header = {type, (uint32_t)body->size};
    struct iovec parts[] = {{&header, sizeof(header)}, {body->data, body->size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    union fd_control control = {.bytes = {0}};
    int r = body->size > MESSAGE_BYTES_MAX ? -EMSGSIZE : buffer_status(body);

    if (fd >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof(fd));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
        message.msg_control = &control;
        message.msg_controllen = sizeof(control);
    }
    while (r >= 0 && parts[0].iov_len + parts[1].iov_len) {
        ssize_t put =
            sendmsg(channel->socket, &message, MSG_NOSIGNAL | (channel->wait ? MSG_DONTWAIT : 0));
        size_t sent = (size_t)put;

        if (put < 0) {
            r = wait_to_retry(channel, POLLOUT);
            continue;
        }
        message.msg_control = NULL;
        message.msg_controllen = 0;
        skip_sent(&parts[0], &sent);
        skip_sent(&parts[1], &sent);
    }
    return r;
}

static int receive_all(struct channel *channel, void *bytes, size_t size, int *fd) {
    int r = 0;

    for (size_t done = 0; r >= 0 && done < size;) {
        union fd_control control;
        struct iovec part = {(uint8_t *)bytes + done, size - done};
        struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};

        if (fd && *fd < 0) {
            message.msg_control = &control;
            message.msg_controllen = sizeof(control);
        }

        ssize_t got = recvmsg(channel->socket, &message,
                              MSG_CMSG_CLOEXEC | (channel->wait ? MSG_DONTWAIT : 0));

        if (got <= 0) {
            r = got ? wait_to_retry(channel, POLLIN) : -EPIPE;
            continue;
        }
        if (fd && message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS)
            memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
        done += (size_t)got;
    }
    return r;
}

int channel_receive(struct channel *channel, struct buffer *body, int *fd) {
    struct header header;
    int r = receive_all(channel, &header, sizeof(header), fd);

    if (r < 0)
        return r;
    if (header.size > MESSAGE_BYTES_MAX || header.type > MESSAGE_FILE)
        return -EPROTO;
    buffer_clear(body);
    if (!buffer_reserve(body, header.size))
        return -ENOMEM;
    body->size = header.size;
    r = receive_all(channel, body->data, body->size, NULL);
    return r < 0 ? r : (int)header.type;
}

int channel_receive_fd(struct channel *channel) {
    int fd = -1;
    uint8_t byte;
    int r = receive_all(channel, &byte, 1, &fd);

    return r < 0 ? r : fd < 0 ? -EBADF : fd;
}
