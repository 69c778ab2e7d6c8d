/* Who is at the other end of a connection, as the broker says. */
#pragma once

#include "daemon/worker/grant.h"

struct peer {
    struct grant *grant; /* NULL if it is another worker, forwarding its client's calls */
    struct notice_connection notice;
};

/* What another worker's client reads is charged there. */
static inline struct quota *peer_queue_quota(const struct peer *peer) {
    return peer->grant ? &peer->grant->quotas[QUOTA_QUEUED_BYTES].quota : NULL;
}

static inline unsigned peer_rights(const struct peer *peer) {
    return peer->grant ? peer->grant->info->rights : peer->notice.rights;
}
