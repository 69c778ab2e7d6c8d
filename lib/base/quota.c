#include "lib/base/quota.h"

static struct quota_usage *usage_of(struct quota *quota) {
    return quota->shared ?: &quota->own;
}

void charge_force(struct charge *charge, uint64_t amount) {
    uint64_t change = amount - charge->amount;

    charge->amount = amount;
    if (!charge->quota || !change)
        return;

    struct quota_usage *usage = usage_of(charge->quota);

    atomic_fetch_add(&usage->used, change);
    if (usage->changed)
        usage->changed(usage);
}

static int quota_take(struct quota *quota, uint64_t more, struct error *error) {
    struct quota_usage *usage = usage_of(quota);
    uint64_t used = usage->used;
    uint64_t limit = usage->unenforced ? UINT64_MAX : quota->limit;

    do {
        if (used > limit || more > limit - used)
            return error ? quota_explain(error, quota->label, false, used + usage->elsewhere, more,
                                         limit)
                         : -EDQUOT;
    } while (!atomic_compare_exchange_weak(&usage->used, &used, used + more));

    int r = usage->reserve ? usage->reserve(quota, more, error) : 0;

    if (r < 0)
        atomic_fetch_sub(&usage->used, more);
    return r;
}

int charge_set(struct charge *charge, uint64_t amount, struct error *error) {
    if (amount <= charge->amount || !charge->quota) {
        charge_force(charge, amount);
        return 0;
    }

    int r = quota_take(charge->quota, amount - charge->amount, error);

    if (r == 0)
        charge->amount = amount;
    return r;
}

uint64_t quota_used(const struct quota *quota) {
    return usage_of((struct quota *)quota)->used;
}

uint64_t quota_room(const struct quota *quota) {
    if (!quota)
        return UINT64_MAX;

    const struct quota_usage *usage = usage_of((struct quota *)quota);
    uint64_t limit = quota->limit;

    if (limit < UINT64_MAX)
        limit -= MIN(limit, usage->elsewhere);
    if (usage->reserve)
        limit = MIN(limit, usage->host_share);
    return limit < UINT64_MAX ? limit - MIN(limit, usage->used) : limit;
}
