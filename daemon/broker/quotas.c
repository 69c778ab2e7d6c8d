#include "daemon/broker/quotas.h"

struct broker_user *user_get(struct broker *broker, uid_t uid) {
    ARRAY_FOREACH (user, &broker->users) {
        if ((*user)->uid == uid) {
            (*user)->references++;
            return *user;
        }
    }

    CLEANUP(freep) struct broker_user *user = calloc(1, sizeof(*user));

    if (!user || array_push(&broker->users, user) < 0)
        return NULL;
    user->uid = uid;
    user->references = 1;
    return TAKE_PTR(user);
}

void user_put(struct broker *broker, struct broker_user *user) {
    if (!user || --user->references)
        return;
    *user = (struct broker_user){.uid = user->uid, .log_limit = user->log_limit};
    for (size_t i = broker->users.count; i-- > 0;) {
        user = broker->users.items[i];
        if (!user->references && !log_limit_is_in_use(&user->log_limit)) {
            array_swap_remove(&broker->users, i);
            free(user);
        }
    }
}

bool quota_is_reserved_by_workers(enum quota_kind kind) {
    return (kind >= QUOTA_FDS && kind <= QUOTA_SYMBOLIZER_BYTES) || kind == QUOTA_THREADS;
}

void quota_set_used(struct worker *worker, enum quota_kind kind, uint64_t amount) {
    /* No sum over workers can overflow. */
    amount = MIN(amount, UINT64_C(1) << 48);
    worker->user->used[kind] += amount - worker->used[kind];
    worker->used[kind] = amount;
}

/* A worker can claim any amount, but takes no more from other users than its own may have. */
static uint64_t user_counted(const struct broker_user *user, enum quota_kind kind) {
    uint64_t ceiling = MIN(user->ceiling[kind], UINT64_C(1) << 48);

    if (!quota_is_reserved_by_workers(kind))
        return user->used[kind];
    if (kind == QUOTA_SYMBOLIZER_BYTES)
        ceiling *= user->used[QUOTA_WORKERS];
    return MIN(user->used[kind], ceiling);
}

static uint64_t host_used(const struct broker *broker, enum quota_kind kind) {
    uint64_t used = 0;

    ARRAY_FOREACH (user, &broker->users)
        used += user_counted(*user, kind);
    return used;
}

/* Stored fds are in flight, and the kernel holds all those of one uid against RLIMIT_NOFILE. */
static bool host_is_limited_by_rlimit(const struct broker *broker, enum quota_kind kind) {
    return kind == QUOTA_FDS && broker->fd_limit < policy_total(broker->policy, kind);
}

static uint64_t host_limit(const struct broker *broker, uid_t uid, enum quota_kind kind) {
    if (uid == 0)
        return UINT64_MAX;
    return host_is_limited_by_rlimit(broker, kind) ? broker->fd_limit
                                                   : policy_total(broker->policy, kind);
}

int quota_check(const struct broker *broker, const struct broker_user *user,
                const struct grant_info *grant, enum quota_kind kind, uint64_t more,
                struct error *error) {
    uint64_t used = kind == QUOTA_SYMBOLIZER_BYTES ? 0 : user->used[kind];
    uint64_t limit = grant->limits[kind];

    if (used > limit || more > limit - used)
        return quota_explain(error, quota_label(kind, grant->by_rlimit >> kind & 1), false, used,
                             more, limit);
    used = host_used(broker, kind);
    limit = host_limit(broker, user->uid, kind);
    if (used > limit || more > limit - used)
        return quota_explain(error, quota_label(kind, host_is_limited_by_rlimit(broker, kind)),
                             true, used, more, limit);
    return 0;
}

/* Too little to matter to the user's other workers, or to the host with every worker running. */
static uint64_t spare_for(const struct worker *worker, enum quota_kind kind) {
    uint64_t most = kind == QUOTA_STORED_BYTES || kind == QUOTA_QUEUED_BYTES ? MIB : 0;

    return MIN(MIN(kind == QUOTA_FDS ? 32 : most, worker->user->ceiling[kind] / 256),
               policy_total(worker->broker->policy, kind) / 8192);
}

int quota_reserve(struct worker *worker, const struct grant_info *grant, enum quota_kind kind,
                  uint64_t amount) {
    const struct broker *broker = worker->broker;
    uint64_t more = amount - MIN(amount, worker->used[kind]);
    uint64_t spare = spare_for(worker, kind);
    int r = quota_check(broker, worker->user, grant, kind, more, NULL);

    if (r < 0)
        return r;
    if (amount > UINT64_MAX - spare ||
        quota_check(broker, worker->user, grant, kind, more + spare, NULL) < 0)
        spare = 0;
    quota_set_used(worker, kind, amount + spare);
    return 0;
}

void quotas_describe(const struct worker *worker, struct control_reply *reply) {
    const struct broker_user *user = worker->user;

    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++) {
        uint64_t own = quota_is_reserved_by_workers(kind) ? worker->used[kind] : 0;
        uint64_t host = host_used(worker->broker, kind);

        reply->quotas[kind] = (struct quota_status){
            .user_used = kind == QUOTA_SYMBOLIZER_BYTES ? 0 : user->used[kind] - own,
            .host_used = host - MIN(own, user_counted(user, kind)),
            .host_limit = host_limit(worker->broker, user->uid, kind),
            .spare = spare_for(worker, kind),
        };
        reply->host_by_rlimit |= (uint32_t)host_is_limited_by_rlimit(worker->broker, kind) << kind;
    }
}
