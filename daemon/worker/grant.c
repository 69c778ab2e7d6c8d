#include "daemon/worker/grant.h"

static void grants_find_highest(struct grants *all) {
    for (enum quota_kind kind = 0; all->list.count && kind < QUOTA_COUNT; kind++) {
        const struct grant_info *best = all->list.items[0]->info;

        ARRAY_FOREACH (grant, &all->list)
            if ((*grant)->info->limits[kind] > best->limits[kind])
                best = (*grant)->info;
        grant_quota_set(&all->highest[kind], kind, best);
    }
}

static int grant_fetch(struct grant *grant, uint32_t id) {
    CLEANUP(broker_answer_deinit) struct broker_answer answer = BROKER_ANSWER_NONE;
    int r = broker_call((struct control_request){REQUEST_GET_GRANT, .grant = id}, BROKER_TIMEOUT_MS,
                        &answer);

    if (r < 0)
        return r;
    reservations_update(&answer.reply);
    SWAP(grant->info, answer.grant);
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        grant_quota_set(&grant->quotas[kind], kind, grant->info);
    return 0;
}

int grant_get(struct grants *all, uint32_t id, struct grant **out) {
    ARRAY_FOREACH (known, &all->list) {
        if ((*known)->info->id == id) {
            *out = grant_ref(*known);
            return 0;
        }
    }

    CLEANUP(freep) struct grant *grant = calloc(1, sizeof(*grant));
    int r = grant && array_reserve(&all->list, 1) == 0 ? grant_fetch(grant, id) : -ENOMEM;

    if (r < 0)
        return r;
    grant->all = all;
    grant->creds = all->creds;
    grant->creds.gid = grant->info->groups[0];
    grant->creds.capabilities = grant->info->capabilities;
    grant->engine = (struct quotas){
        .fds = &grant->quotas[QUOTA_FDS].quota,
        .ring_bytes = &grant->quotas[QUOTA_RING_BYTES].quota,
        .stored_bytes = &grant->quotas[QUOTA_STORED_BYTES].quota,
        .sample_rate = &grant->quotas[QUOTA_SAMPLE_RATE].quota,
        .threads = &grant->quotas[QUOTA_THREADS].quota,
    };
    *out = all->list.items[all->list.count++] = grant_ref(TAKE_PTR(grant));
    grants_find_highest(all);
    return 0;
}

struct grant *grant_ref(struct grant *grant) {
    grant->references++;
    return grant;
}

void grant_unref(struct grant *grant) {
    if (!grant || --grant->references)
        return;

    struct grants *all = grant->all;

    for (size_t i = 0; i < all->list.count; i++)
        if (all->list.items[i] == grant)
            array_swap_remove(&all->list, i);
    grants_find_highest(all);
    free(grant->info);
    free(grant);
}

int grants_refresh(struct grants *all) {
    ARRAY_FOREACH (grant, &all->list) {
        int r = grant_fetch(*grant, (*grant)->info->id);

        /* The broker has dropped a grant whose last session is just being freed. */
        if (r < 0 && r != -EACCES)
            return r;
    }
    grants_find_highest(all);
    return 0;
}

struct access grant_access(const struct grant *grant) {
    return (struct access){.held = grant->info->rights,
                           .confined = grant->creds.confined,
                           .user_only = grant->all->user_only};
}

bool grant_has_groups_of(const struct grant *grant, const struct grant *other) {
    for (uint32_t i = 0; i < other->info->group_count; i++)
        if (!grant_info_has_group(grant->info, other->info->groups[i]))
            return false;
    return true;
}
