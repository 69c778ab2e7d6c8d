#include "daemon/ipc/symbolizer_protocol.h"

#include "daemon/ipc/fdpass.h"

#include <poll.h>
#include <sys/socket.h>

struct header {
    uint32_t type;
    uint32_t size;
};

static int transfer_flags(const struct channel *channel) {
    return channel->wait ? MSG_DONTWAIT : 0;
}

static int wait_to_retry(struct channel *channel, int error, short events) {
    return error == -EAGAIN && channel->wait ? channel->wait(channel, events) : error;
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
    int r = body->size > MESSAGE_BYTES_MAX ? -EMSGSIZE : buffer_status(body);

    /* The other end has read all that came before, so there is room for this much. */
    if (r >= 0 && fd >= 0) {
        r = fdpass_send(channel->socket, &header, sizeof(header), &fd, 1, transfer_flags(channel));
        parts[0].iov_len = 0;
    }
    while (r >= 0 && parts[0].iov_len + parts[1].iov_len) {
        ssize_t put = TEMP_FAILURE_RETRY(
            sendmsg(channel->socket, &message, MSG_NOSIGNAL | transfer_flags(channel)));
        size_t sent = (size_t)MAX(put, 0);

        if (put < 0)
            r = wait_to_retry(channel, negative_errno(), POLLOUT);
        skip_sent(&parts[0], &sent);
        skip_sent(&parts[1], &sent);
    }
    return r;
}

static int receive_all(struct channel *channel, void *bytes, size_t size, int *fd) {
    int r = 0;

    for (size_t done = 0; r >= 0 && done < size;) {
        size_t fd_count = fd && *fd < 0;
        ssize_t got = fdpass_receive(channel->socket, (uint8_t *)bytes + done, size - done, fd,
                                     &fd_count, transfer_flags(channel));

        if (got > 0)
            done += (size_t)got;
        else
            r = got ? wait_to_retry(channel, (int)got, POLLIN) : -EPIPE;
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
