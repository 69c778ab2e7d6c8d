/*
 * What the daemon keeps for one uid. Made and freed by the main thread; a user outlives all its
 * connections, sessions and jobs, so other threads may use the pointer that those hold.
 */
#pragma once

#include "daemon/ipc/log.h"
#include "daemon/worker/policy/policy.h"
#include "lib/base/quota.h"

struct symbolizer_client;
struct server;

/* A user's jobs queue apart by kind, so that slow ones of one kind hold up no other. */
enum lane_kind {
    LANE_CALLS,
    LANE_CLOSES,
    LANE_CHORES,
    LANE_GREETINGS, /* identifying a new connection's peer */
    LANE_COUNT,
};

struct user {
    uid_t uid;
    struct quota quotas[QUOTA_COUNT];
    struct quotas engine; /* points into `meters` */
    struct symbolizer_client *symclient;

    /* The rest is the main thread's. */
    struct server *server;
    unsigned references;
    unsigned slow_closes; /* of connections, not yet done */
    unsigned jobs_running[LANE_COUNT];
    uint64_t loop_ns; /* of the event loop's time, halved as it ages */
    struct log_limit log_limit;
    struct sd_event_source *linger;
};

/* The uid and groups that the policy is asked about. */
struct credentials {
    uid_t uid;
    gid_t *groups; /* the primary one first */
    size_t group_count;
};

MUST_CHECK int credentials_copy(struct credentials *to, const struct credentials *from);
void credentials_deinit(struct credentials *credentials);

/* A reference to the user, made if need be; NULL if out of memory. */
struct user *user_get(struct server *server, uid_t uid);
struct user *user_ref(struct user *user);
/* A user lingers for a while after its last reference, so that its symbolizer's cache stays warm.
 */
void user_unref(struct user *user);
void user_free(struct user *user);
/* Until the next user_apply_policy, neither the user's quotas nor the host's refuse the user
 * anything. */
void user_lift_quotas(struct user *user);
/* Looks the credentials up in the policy, and sets the user's quotas by it. Returns the rights. */
unsigned user_apply_policy(struct user *user, const struct credentials *credentials);
