/*
 * What each user and the whole host have in use. The broker counts connections, sessions and
 * workers itself. Of the other resources a worker reserves a share, and keeps within it.
 */
#pragma once

#include "daemon/broker/broker.h"

/* A reference to the user, made if need be; NULL if out of memory. */
struct broker_user *user_get(struct broker *broker, uid_t uid);
void user_put(struct broker *broker, struct broker_user *user);

bool quota_is_reserved_by_workers(enum quota_kind kind);
/* Sets what a worker has, unchecked. */
void quota_set_used(struct worker *worker, enum quota_kind kind, uint64_t amount);
/* Whether the user may have `more`, under this grant and the host's total. */
MUST_CHECK int quota_check(const struct broker *broker, const struct broker_user *user,
                           const struct grant_info *grant, enum quota_kind kind, uint64_t more,
                           struct error *error);
/* Raises a worker's share to `amount`, and a little more if there is plenty. */
MUST_CHECK int quota_reserve(struct worker *worker, const struct grant_info *grant,
                             enum quota_kind kind, uint64_t amount);
void quotas_describe(const struct worker *worker, struct control_reply *reply);
