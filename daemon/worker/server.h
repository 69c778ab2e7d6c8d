/* The server process: its event loop, and all that the main thread keeps. */
#pragma once

#include "daemon/worker/job.h"
#include "daemon/worker/rpc/listener.h"
#include "daemon/worker/session/registry.h"
#include "lib/base/array.h"
#include "lib/base/table.h"

struct connection;
struct decoder;

struct reload {
    struct job job;
    bool running;
    bool again;
    struct policy *policy;
    struct error error;
};

struct server {
    sd_event *event;
    struct jobs jobs;
    struct listener listener;
    struct registry registry;
    struct decoder *decoder;
    ARRAY(struct connection *) connections;
    struct table users; /* by uid */

    uint64_t fairness_epoch;

    const char *policy_path;
    bool policy_required; /* it was named, so its absence is an error */
    struct policy *policy;
    struct reload reload;
    struct quota totals[QUOTA_COUNT];
    uint64_t
        fds_for_users; /* what the process's limit leaves, after a reserve for root and itself */

    uint64_t lockable_bytes; /* of rings, without CAP_IPC_LOCK; else UINT64_MAX */
    bool user_only;          /* the kernel lets the daemon observe user mode only */
    _Atomic int warm_fd;     /* see server_stay_warm */
    bool stopping;
};

/* Reads the policy file, or takes the built-in policy if the default file is absent. Blocks. */
MUST_CHECK int server_load_policy(const struct server *server, struct policy **policy,
                                  struct error *error);
/* Takes over the listening socket and the policy. The opener must be running. */
MUST_CHECK int server_init(struct server *server, int opener_fd);
/* Serves until told to stop. Returns the exit status. */
int server_run(struct server *server);
void server_deinit(struct server *server);

/*
 * The first per-task event on an idle system takes milliseconds to open, while the kernel patches
 * its scheduler. So the daemon holds one for as long as it has users. Safe from any thread.
 */
void server_stay_warm(struct server *server);
/* Lets go of what is kept only for speed, when the last user has gone. */
void server_rest(struct server *server);
