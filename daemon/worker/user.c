#include "daemon/worker/user.h"

#include "daemon/worker/server.h"
#include "daemon/worker/symclient/symbolizer_client.h"
#include "lib/base/clock.h"

#define LINGER_US (UINT64_C(120) * 1000 * 1000)

int credentials_copy(struct credentials *to, const struct credentials *from) {
    gid_t *groups = calloc(from->group_count + 1, sizeof(*groups));

    if (!groups)
        return -ENOMEM;
    memcpy(groups, from->groups, from->group_count * sizeof(*groups));
    *to = (struct credentials){from->uid, groups, from->group_count};
    return 0;
}

void credentials_deinit(struct credentials *credentials) {
    free(TAKE_PTR(credentials->groups));
}

static int user_on_linger_end(sd_event_source *source, uint64_t now, void *context) {
    struct user *user = context;
    struct server *server = user->server;

    user_free(user);
    if (!server->users.count)
        server_rest(server);
    return 0;
}

struct user *user_get(struct server *server, uid_t uid) {
    struct user *user = table_pointer(table_get(&server->users, uid));

    if (user)
        return user_ref(user);
    user = calloc(1, sizeof(*user));
    if (!user)
        return NULL;
    user->uid = uid;
    user->server = server;
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        user->quotas[kind] = (struct quota){
            .name = quota_name(kind), .parent = &server->totals[kind], .may_overdraw = uid == 0};
    user->engine = (struct quotas){
        .fds = &user->quotas[QUOTA_FDS],
        .ring_bytes = &user->quotas[QUOTA_RING_BYTES],
        .stored_bytes = &user->quotas[QUOTA_STORED_BYTES],
        .sample_rate = &user->quotas[QUOTA_SAMPLE_RATE],
    };
    if (symbolizer_client_new(user, &user->symclient) < 0 ||
        table_put(&server->users, uid, (uintptr_t)user) < 0 ||
        sd_event_add_time_relative(server->event, &user->linger, CLOCK_MONOTONIC, LINGER_US, 0,
                                   user_on_linger_end, user) < 0) {
        user_free(user);
        return NULL;
    }
    return user_ref(user);
}

struct user *user_ref(struct user *user) {
    if (user->references++ == 0)
        sd_event_source_set_enabled(user->linger, SD_EVENT_OFF);
    return user;
}

void user_unref(struct user *user) {
    if (!user || --user->references)
        return;
    sd_event_source_set_time_relative(user->linger, LINGER_US);
    sd_event_source_set_enabled(user->linger, SD_EVENT_ONESHOT);
}

void user_free(struct user *user) {
    table_remove(&user->server->users, user->uid, (uintptr_t)user);
    sd_event_source_disable_unref(user->linger);
    symbolizer_client_free(user->symclient);
    free(user);
}

void user_lift_quotas(struct user *user) {
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++) {
        atomic_store(&user->quotas[kind].limit, UINT64_MAX);
        atomic_store(&user->quotas[kind].may_overdraw, true);
    }
}

unsigned user_apply_policy(struct user *user, const struct credentials *credentials) {
    struct server *server = user->server;
    struct grant grant = policy_grant(server->policy, credentials->uid, credentials->groups,
                                      credentials->group_count);

    /* Where the daemon has fewer fds than the policy supposes, one user still can't take them all.
     */
    if (user->uid != 0)
        grant.limits[QUOTA_FDS] = MIN(grant.limits[QUOTA_FDS], server->fds_for_users / 4 * 3);
    grant.limits[QUOTA_RING_BYTES] = MIN(grant.limits[QUOTA_RING_BYTES], server->lockable_bytes);
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++) {
        atomic_store(&user->quotas[kind].limit, grant.limits[kind]);
        atomic_store(&user->quotas[kind].may_overdraw, user->uid == 0);
    }
    return grant.rights;
}
