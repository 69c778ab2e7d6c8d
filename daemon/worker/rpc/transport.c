#include "daemon/worker/rpc/transport.h"

#include "proto/varlink.h"

#include <sys/socket.h>

#define BACKLOG_MAX (64 * KIB) /* also the size up to which a reply is never refused */

void transport_deinit(struct transport *transport) {
    closep(&transport->fd);
    fd_list_deinit(&transport->fds);
    frame_reader_deinit(&transport->input);
    buffer_deinit(&transport->outbox);
    charge_deinit(&transport->queue_charge);
}

size_t transport_unsent(const struct transport *transport) {
    return transport->outbox.size - transport->sent;
}

bool transport_backed_up(const struct transport *transport) {
    return transport_unsent(transport) >= BACKLOG_MAX || transport->fds.count;
}

static uint64_t transport_queued(const struct transport *transport) {
    return frame_reader_pending(&transport->input) + transport->outbox.size;
}

int transport_send(struct transport *transport, struct buffer *reply, struct error *error) {
    if (reply->failed)
        return -ENOMEM;
    if (reply->size > PROTO_REPLY_MAX)
        return -EMSGSIZE;
    if (reply->size > BACKLOG_MAX) {
        int r =
            charge_set(&transport->queue_charge, transport_queued(transport) + reply->size, error);

        if (r < 0)
            return r;
    }
    buffer_consume(&transport->outbox, transport->sent);
    transport->sent = 0;
    if (transport->outbox.size) {
        buffer_append(&transport->outbox, reply->data, reply->size);
    } else {
        struct buffer empty = transport->outbox;

        transport->outbox = *reply;
        *reply = empty;
    }
    buffer_clear(reply);
    /* With a reply missing, the client would take each later one for the wrong call's. */
    if (transport->outbox.failed)
        transport->dropped = transport->hung_up = true;
    return 0;
}

static ssize_t transport_send_some(struct transport *transport) {
    struct iovec bytes = {transport->outbox.data + transport->sent, transport_unsent(transport)};
    size_t fd_bytes = transport->fds.count * sizeof(int);

    if (!fd_bytes)
        return send(transport->fd, bytes.iov_base, bytes.iov_len, MSG_NOSIGNAL);

    union {
        struct cmsghdr header;
        uint8_t room[CMSG_SPACE(sizeof(transport->fds.items))];
    } control = {.room = {0}};
    struct msghdr message = {.msg_iov = &bytes,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_SPACE(fd_bytes)};

    control.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(fd_bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), transport->fds.items, fd_bytes);

    ssize_t sent = sendmsg(transport->fd, &message, MSG_NOSIGNAL);

    if (sent > 0)
        fd_list_deinit(&transport->fds);
    return sent;
}

void transport_write(struct transport *transport) {
    if (transport_unsent(transport) && !transport->hung_up) {
        ssize_t sent = transport_send_some(transport);

        if (sent >= 0)
            transport->sent += (size_t)sent;
        else if (errno != EAGAIN && errno != EINTR && errno != ENOBUFS && errno != ENOMEM)
            transport->hung_up = true;
    }
    if (transport_unsent(transport) && !transport->hung_up)
        return;
    fd_list_deinit(&transport->fds);
    transport->sent = 0;
    buffer_clear(&transport->outbox);
    if (transport->outbox.capacity > BACKLOG_MAX)
        buffer_deinit(&transport->outbox);
}

bool transport_can_read(const struct transport *transport) {
    return !transport->input_ended && !transport->dropped &&
           frame_reader_pending(&transport->input) <= PROTO_REQUEST_MAX;
}

void transport_reject(struct transport *transport, const struct error *error) {
    CLEANUP(buffer_deinit) struct buffer reply = {0};

    varlink_encode_error(&reply, error);
    if (transport_send(transport, &reply, NULL) < 0)
        transport->hung_up = true;
    transport->dropped = true;
}

void transport_read(struct transport *transport) {
    ssize_t size = frame_reader_fill(&transport->input, transport->fd, PROTO_REQUEST_MAX);

    if (size == 0 || (size < 0 && size != -EAGAIN && size != -EINTR && size != -ENOBUFS))
        transport->input_ended = true;
}

void transport_trim(struct transport *transport) {
    frame_reader_trim(&transport->input);
    charge_force(&transport->queue_charge, transport_queued(transport));
}
