#include "daemon/ipc/symbolizer_protocol.h"

#include "daemon/ipc/fdpass.h"

#include <poll.h>
#include <sys/socket.h>

static int transfer_flags(const struct symbolizer_channel *channel) {
    return channel->wait ? MSG_DONTWAIT : 0;
}

static int wait_to_retry(struct symbolizer_channel *channel, int error, short events) {
    return error == -EAGAIN && channel->wait ? channel->wait(channel, events) : error;
}

static void skip_sent(struct iovec *part, size_t *sent) {
    size_t size = MIN(part->iov_len, *sent);

    if (size)
        part->iov_base = (uint8_t *)part->iov_base + size;
    part->iov_len -= size;
    *sent -= size;
}

int channel_send(struct symbolizer_channel *channel, enum symbolizer_message type,
                 const struct buffer *body, int fd) {
    struct message_header header = {type, (uint32_t)body->size};
    struct iovec parts[] = {{&header, sizeof(header)}, {body->data, body->size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    int r = body->size > MESSAGE_BYTES_MAX ? -EMSGSIZE : buffer_status(body);

    if (r < 0)
        return r;
    /* The peer has read every earlier message, so the socket buffer has room for the header. */
    if (fd >= 0) {
        r = fdpass_send(channel->socket, &header, sizeof(header), &fd, 1, transfer_flags(channel));
        if (r < 0)
            return r;
        parts[0].iov_len = 0;
    }
    while (parts[0].iov_len + parts[1].iov_len) {
        ssize_t put = TEMP_FAILURE_RETRY(
            sendmsg(channel->socket, &message, MSG_NOSIGNAL | transfer_flags(channel)));
        size_t sent = (size_t)MAX(put, 0);

        r = put < 0 ? wait_to_retry(channel, negative_errno(), POLLOUT) : 0;
        if (r < 0)
            return r;

        skip_sent(&parts[0], &sent);
        skip_sent(&parts[1], &sent);
    }
    return 0;
}

static int receive_all(struct symbolizer_channel *channel, void *bytes, size_t size, int *fd) {
    for (size_t done = 0; done < size;) {
        size_t fd_count = fd && *fd < 0;
        ssize_t got = fdpass_receive(channel->socket, (uint8_t *)bytes + done, size - done, fd,
                                     &fd_count, transfer_flags(channel));

        if (!got)
            return -EPIPE;

        int r = got < 0 ? wait_to_retry(channel, (int)got, POLLIN) : 0;

        if (r < 0)
            return r;
        done += (size_t)MAX(got, 0);
    }
    return 0;
}

int channel_receive(struct symbolizer_channel *channel, struct buffer *body, int *fd) {
    struct message_header header;
    int r = receive_all(channel, &header, sizeof(header), fd);

    if (r < 0)
        return r;
    if (header.size > MESSAGE_BYTES_MAX || header.type >= MESSAGE_COUNT)
        return -EPROTO;
    buffer_clear(body);
    if (!buffer_reserve(body, header.size))
        return -ENOMEM;
    body->size = header.size;
    r = receive_all(channel, body->data, body->size, NULL);
    return r < 0 ? r : (int)header.type;
}

int channel_receive_fd(struct symbolizer_channel *channel) {
    int fd = -1;
    uint8_t byte;
    int r = receive_all(channel, &byte, 1, &fd);

    return r < 0 ? r : fd < 0 ? -EBADF : fd;
}
