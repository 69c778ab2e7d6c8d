/*
 * What the policy gives to one set of the user's credentials. A connection has the grant of the
 * process that made it, and a session that of the connection which opened it. Main thread only,
 * but for `creds` and the quotas.
 */
#pragma once

#include "daemon/worker/access.h"
#include "daemon/worker/reservations.h"
#include "lib/base/array.h"

struct grant {
    struct grants *all;
    unsigned references;
    struct grant_info *info;
    struct client_creds creds;
    struct grant_quota quotas[QUOTA_COUNT];
    struct quotas engine; /* points into `quotas` */
};

struct grants {
    struct client_creds creds; /* the uid and namespaces that all have */
    bool user_only;            /* the kernel lets the daemon observe user mode only */
    ARRAY(struct grant *) list;
    /* The highest of each limit, for what sessions share, as the symbolizer. */
    struct grant_quota highest[QUOTA_COUNT];
};

/* A reference to the grant with this id, which is fetched from the broker if need be. */
MUST_CHECK int grant_get(struct grants *all, uint32_t id, struct grant **grant);
struct grant *grant_ref(struct grant *grant);
/* Takes NULL. */
void grant_unref(struct grant *grant);
/* Fetches them all again, after a reload. */
MUST_CHECK int grants_refresh(struct grants *all);

struct access grant_access(const struct grant *grant);
/* Whether `grant` has every group that `other` has. */
bool grant_has_groups_of(const struct grant *grant, const struct grant *other);
