/* The worker's event loop, and all that the main thread keeps. */
#pragma once

#include "daemon/worker/rpc/listener.h"

struct reload {
    struct job job;
    bool running;
    bool again;
    struct policy *policy;
    struct error error;
};

struct server {
    sd_event *event;
    struct service service;
    struct connections connections;
    struct listener listener;
    uint64_t priorities_refreshed_at;

    const char *policy_path;
    bool policy_required; /* it was named, so its absence is an error */
    struct reload reload;
};

/* Reads the policy file, or takes the built-in policy if the default file is absent. Blocks. */
MUST_CHECK int server_load_policy(const struct server *server, struct policy **policy,
                                  struct error *error);
/* Takes over the listening socket. The opener must be running. */
MUST_CHECK int server_init(struct server *server, int opener_fd, struct error *error);
/* Serves until told to stop. Returns the exit status. */
int server_run(struct server *server);
void server_deinit(struct server *server);
