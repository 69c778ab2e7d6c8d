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
    struct decoder *decoder;
    ARRAY(struct connection *) list;
    sd_event_source *notify_source;
};

MUST_CHECK int connections_init(struct connections *all, struct service *service);
/* None may be left. */
void connections_deinit(struct connections *all);

/* Takes over `fd`, or refuses it with an error. With `root_only` the daemon is out of fds. */
void connection_accept(struct connections *all, int fd, bool root_only);
/* Hangs up on every client. They are gone when the jobs are idle. */
void connections_drop(struct connections *all);
void connections_apply_policy(struct connections *all);
void connections_refresh_priorities(struct connections *all);
