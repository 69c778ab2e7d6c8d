/* A client's socket, with the bytes that wait on either side of it. Nothing here blocks. */
#pragma once

#include "daemon/worker/fd_list.h"
#include "lib/base/quota.h"
#include "proto/frame_reader.h"

struct transport {
    int fd;
    struct frame_reader input;
    struct buffer outbox;
    size_t sent;        /* of the outbox */
    struct fd_list fds; /* to go with its next bytes */
    bool input_ended;
    bool hung_up; /* nobody will read a reply, but the calls already sent are still served */
    bool dropped; /* nothing more is served; it is freed once the outbox is sent and no job runs */
    struct charge queue_charge;
};

void transport_deinit(struct transport *transport);

bool transport_can_read(const struct transport *transport);
void transport_read(struct transport *transport);

/* Queues a copy of a reply, or takes its memory. A large one is subject to the user's quota. */
MUST_CHECK int transport_send(struct transport *transport, struct buffer *reply,
                              struct error *error);
/* Answers with an error, and serves no more. */
void transport_reject(struct transport *transport, const struct error *error);
void transport_write(struct transport *transport);
size_t transport_unsent(const struct transport *transport);
/* Whether the client has fallen behind with its reading, or fds are yet to be sent. */
bool transport_backed_up(const struct transport *transport);
/* Frees what has been used, and charges what is left. */
void transport_trim(struct transport *transport);
