#include "daemon/broker/grants.h"

#include <string.h>

static void limit_by_rlimit(struct grant_info *info, enum quota_kind kind, uint64_t limit) {
    info->by_rlimit |= (uint32_t)(limit < info->limits[kind]) << kind;
    info->limits[kind] = MIN(info->limits[kind], limit);
}

static unsigned usable_rights(const struct broker *broker, const struct client_creds *creds) {
    /* A client that could not be identified is in no namespace. */
    if (!creds->pid_namespace.inode)
        return 0;
    return RIGHTS_ALL & ~(creds->confined ? (unsigned)RIGHT_ADDRESSES : 0) &
           ~(broker->user_only ? (unsigned)RIGHT_KERNEL : 0);
}

void grant_evaluate(const struct broker *broker, const struct client_creds *creds,
                    struct grant_info *info) {
    policy_apply(broker->policy, creds->uid, info);
    info->rights &= usable_rights(broker, creds);
    info->by_rlimit = 0;
    /* One user must not take all that RLIMIT_NOFILE allows. */
    limit_by_rlimit(info, QUOTA_FDS, creds->uid ? broker->fd_limit / 4 * 3 : broker->fd_limit);
    limit_by_rlimit(info, QUOTA_RING_BYTES, broker->lockable_bytes);
}

static void grant_update(struct worker *worker, struct broker_grant *grant) {
    unsigned unresolved;

    grant_evaluate(worker->broker, &worker->creds, grant->info);
    /* A name service that is down at a restart must not end the sessions that it had allowed. */
    policy_unresolved(worker->broker->policy, &unresolved);
    grant->saved_rights &= unresolved & usable_rights(worker->broker, &worker->creds);
    grant->info->rights |= grant->saved_rights;
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        worker->user->ceiling[kind] = MAX(worker->user->ceiling[kind], grant->info->limits[kind]);
    worker->idle_limit_ns = grant->info->limits[QUOTA_IDLE_NS];
}

static int grant_send(struct worker *worker, const struct broker_grant *grant) {
    if (!worker->opener.pid)
        return 0;
    return link_send(&worker->opener.link, &(struct notice){.type = NOTICE_GRANT}, grant->info, -1);
}

static bool same_credentials(const struct grant_info *a, const struct grant_info *b) {
    return a->capabilities == b->capabilities && a->group_count == b->group_count &&
           memcmp(a->groups, b->groups, a->group_count * sizeof(gid_t)) == 0;
}

struct broker_grant *grant_get(struct worker *worker, const struct grant_info *shown,
                               unsigned saved_rights) {
    unsigned unresolved;

    policy_unresolved(worker->broker->policy, &unresolved);
    saved_rights &= unresolved;
    ARRAY_FOREACH (grant, &worker->grants)
        if (same_credentials((*grant)->info, shown) && (*grant)->saved_rights == saved_rights)
            return *grant;

    CLEANUP(freep) struct broker_grant *grant = calloc(1, sizeof(*grant));

    if (!grant || array_reserve(&worker->grants, 1) < 0 ||
        grant_info_parse(shown, grant_info_size(shown), &grant->info) < 0)
        return NULL;
    grant->info->id = ++worker->last_grant_id ?: ++worker->last_grant_id;
    grant->saved_rights = saved_rights;
    grant_update(worker, grant);
    /* An opener that has not heard of a grant only refuses more. */
    (void)!grant_send(worker, grant);
    return worker->grants.items[worker->grants.count++] = TAKE_PTR(grant);
}

struct broker_grant *grant_find(const struct worker *worker, uint32_t id) {
    ARRAY_FOREACH (grant, &worker->grants)
        if ((*grant)->info->id == id)
            return *grant;
    return NULL;
}

void grants_sweep(struct worker *worker) {
    for (size_t i = worker->grants.count; i-- > 0;) {
        struct broker_grant *grant = worker->grants.items[i];

        if (grant->connections || grant->sessions)
            continue;
        grant->info->rights = 0;
        /* An opener exits at EOF, and is replaced. */
        if (grant_send(worker, grant) < 0)
            link_close(&worker->opener.link);
        array_swap_remove(&worker->grants, i);
        free(grant->info);
        free(grant);
    }
}

int grants_send(struct worker *worker) {
    ARRAY_FOREACH (grant, &worker->grants) {
        int r = grant_send(worker, *grant);

        if (r < 0)
            return r;
    }
    return 0;
}

void grants_apply_policy(struct broker *broker) {
    ARRAY_FOREACH (user, &broker->users)
        memset((*user)->ceiling, 0, sizeof((*user)->ceiling));
    ARRAY_FOREACH (worker, &broker->workers) {
        ARRAY_FOREACH (grant, &(*worker)->grants)
            grant_update(*worker, *grant);
        if (grants_send(*worker) < 0)
            link_close(&(*worker)->opener.link);
    }
}
