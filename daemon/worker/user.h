/*
 * What the daemon keeps for one uid. Made and freed by the main thread; a user outlives all its
 * connections, sessions and jobs, so other threads may use the pointer that those hold.
 */
#pragma once

#include "daemon/ipc/log.h"
#include "daemon/worker/job.h"
#include "daemon/worker/policy/policy.h"
#include "daemon/worker/rpc/fairness.h"
#include "lib/base/quota.h"
#include "lib/base/table.h"

struct symbolizer_client;

/* Every user, and what they share. Main thread only, unless it says otherwise. */
struct users {
    sd_event *event;
    struct table by_uid;
    struct policy *policy;
    struct quota totals[QUOTA_COUNT];
    uint64_t fd_limit; /* what RLIMIT_NOFILE leaves, after a reserve for root and the worker */
    uint64_t lockable_bytes; /* of rings, without CAP_IPC_LOCK; else UINT64_MAX */
    bool user_only;          /* the kernel lets the daemon observe user mode only */
    _Atomic int task_event_fd;
};

struct user {
    uid_t uid;
    struct quota quotas[QUOTA_COUNT];
    struct quotas engine; /* points into `quotas` */
    struct symbolizer_client *symclient;

    /* The rest is the main thread's. */
    struct users *users;
    unsigned references;
    unsigned slow_closes; /* of connections, not yet done */
    struct job_limits job_limits;
    struct loop_time loop_time;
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

/* Takes over the policy. The opener must be running. */
MUST_CHECK int users_init(struct users *users, sd_event *event, struct policy *policy);
void users_deinit(struct users *users);
/* Takes over a new policy. Each user's quotas follow at the next user_apply_policy. */
void users_set_policy(struct users *users, struct policy *policy);
/*
 * The first per-task event on an idle system takes milliseconds to open, while the kernel patches
 * its scheduler. So the daemon holds one for as long as it has users. Safe from any thread.
 */
void users_hold_task_event(struct users *users);

/* A reference to the user, made if need be; NULL if out of memory. */
struct user *user_get(struct users *users, uid_t uid);
struct user *user_ref(struct user *user);
/* A user outlasts its last reference for a while, to keep its symbolizer's cache. */
void user_unref(struct user *user);
/* Until the next user_apply_policy, neither the user's quotas nor the host's refuse the user
 * anything. */
void user_lift_quotas(struct user *user);
/* Looks the credentials up in the policy, and sets the user's quotas by it. Returns the rights. */
unsigned user_apply_policy(struct user *user, const struct credentials *credentials);
