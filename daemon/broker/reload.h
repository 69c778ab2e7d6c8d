/* Loads the policy, and loads it again off the event loop, as name services can block. */
#pragma once

#include "daemon/broker/broker.h"
#include "lib/base/thread.h"

struct reload {
    struct broker *broker;
    const char *path;
    bool required; /* it was named, so its absence is an error */

    struct thread thread;
    int done_fd;
    bool names_only;  /* the thread is not to read the file */
    bool wanted;      /* SIGHUP has come since the thread started */
    bool unconfirmed; /* some worker has yet to apply the new policy */
    uint64_t resolved_at;
    struct policy *loaded;
    struct error error;
};

/* Reads the file, or takes the built-in policy if the default file is absent. Blocks. */
MUST_CHECK int reload_load(const struct reload *reload, struct policy **policy,
                           struct error *error);
/* Handles SIGHUP from now on. */
MUST_CHECK int reload_init(struct reload *reload);
/* Looks again for accounts that were not found, unless that was done in the last few seconds. */
void reload_resolve_names(struct reload *reload);
