/* The worker's event loop, and what it does at the broker's word. */
#pragma once

#include "daemon/worker/rpc/connection.h"

struct server {
    sd_event *event;
    struct service service;
    struct connections connections;
    uint64_t policy_seq; /* that its grants are of */
};

/* Restores the stored sessions too. */
MUST_CHECK int server_init(struct server *server, const struct notice *setup);
/* Serves until the broker says to stop. */
MUST_CHECK int server_run(struct server *server);
void server_deinit(struct server *server);
