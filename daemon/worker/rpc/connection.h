/*
 * The clients. Each one's calls are served one at a time and in order, and the next is not even
 * parsed while replies are backed up, so a client that floods or never reads only makes itself
 * wait.
 */
#pragma once

#include "daemon/worker/rpc/call.h"

struct connection;

struct connections {
    struct service *service;
    ARRAY(struct connection *) list;
    sd_event_source *notify_source;
};

MUST_CHECK int connections_init(struct connections *all, struct service *service);
/* None may be left. */
void connections_deinit(struct connections *all);

/* Takes over `fd`, which is -1 if it could not be received. */
void connection_accept(struct connections *all, int fd, const struct notice_connection *notice);
/* Hangs up on every client. They are gone when the jobs are idle. */
void connections_drop(struct connections *all);
