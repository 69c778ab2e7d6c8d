/*
 * One client. Its calls are served one at a time and in order, and the next is not even parsed
 * while replies are backed up, so a client that floods or never reads only makes itself wait.
 */
#pragma once

#include "daemon/worker/peer.h"
#include "daemon/worker/rpc/call.h"
#include "proto/frame_reader.h"

enum connection_state {
    CONNECTION_IDLE,
    CONNECTION_WORKING,   /* a job is identifying the peer or serving its call */
    CONNECTION_STREAMING, /* between the replies of a `more` call */
};

struct connection {
    struct server *server;
    size_t index; /* in the server's list */
    int fd;
    sd_event_source *source;
    struct peer peer;
    enum connection_state state;
    struct call call;
    struct counts_pages pages;

    struct frame_reader input;
    struct buffer outbox;
    size_t sent; /* of the outbox */
    bool wary;   /* of stray fds */
    bool input_ended;
    bool hung_up; /* nobody will read a reply, but the calls already sent are still served */
    bool dropped; /* nothing more is served; it is freed once the outbox is sent and no job runs */

    struct charge slot_charge, fd_charge, queue_charge;
};

/* Takes over `fd`, or refuses it with an error. With `root_only` the daemon is out of fds. */
void connection_accept(struct server *server, int fd, bool root_only);
/* Hangs up. May free the connection. */
void connection_drop(struct connection *connection);
/* Does whatever can be done now: serves calls, feeds a stream, writes. May free the connection. */
void connection_advance(struct connection *connection);
void connection_apply_policy(struct connection *connection);
/* Queues a copy of a reply, or takes its memory. A large one is subject to the user's quota. */
MUST_CHECK int connection_send(struct connection *connection, struct buffer *reply,
                               struct error *error);
/* Whether the client has fallen behind with its reading. */
bool connection_backed_up(const struct connection *connection);
