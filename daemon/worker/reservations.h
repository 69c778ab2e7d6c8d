/*
 * This worker's share of each resource. A charge beyond the share asks the broker for more, which
 * holds it against the user's other workers and the host's total. Safe from any thread.
 */
#pragma once

#include "daemon/worker/broker_client.h"

/* A limit on the worker's whole use of one resource, under one grant. */
struct grant_quota {
    struct quota quota;
    _Atomic uint32_t grant;
};

/* May be called again, with a new limit. */
void grant_quota_set(struct grant_quota *quota, enum quota_kind kind,
                     const struct grant_info *info);

/* Takes note of what others have, from a reply that has the quotas. */
void reservations_update(const struct control_reply *reply);
/* While false, nothing is refused. */
void reservations_enforce(bool enforced);
/* Asks the broker, and gives what the user has in use, in all their workers. */
MUST_CHECK int reservations_user_totals(uint64_t used[QUOTA_COUNT]);
/* Words a refusal by the broker of `more`, with `own` in use here. Returns -EDQUOT. */
int reservations_explain(struct error *error, const struct control_reply *reply,
                         const struct quota *quota, enum quota_kind kind, uint64_t own,
                         uint64_t more);
