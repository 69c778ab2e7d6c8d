#include "lib/base/quota.h"

#include <inttypes.h>

static void quota_shift(struct quota *from, const struct quota *until, uint64_t change) {
    for (; from != until; from = from->parent)
        atomic_fetch_add(&from->used, change);
}

void charge_force(struct charge *charge, uint64_t amount) {
    quota_shift(charge->quota, NULL, amount - charge->amount);
    charge->amount = amount;
}

static bool quota_take(struct quota *quota, uint64_t more, bool binding) {
    uint64_t used = atomic_load(&quota->used);

    do {
        uint64_t limit = atomic_load(&quota->limit);
        if (binding && (used > limit || more > limit - used))
            return false;
    } while (!atomic_compare_exchange_weak(&quota->used, &used, used + more));
    return true;
}

int charge_set(struct charge *charge, uint64_t amount, struct error *error) {
    if (amount <= charge->amount) {
        charge_force(charge, amount);
        return 0;
    }

    uint64_t more = amount - charge->amount;

    for (struct quota *quota = charge->quota; quota; quota = quota->parent) {
        bool own = quota == charge->quota;

        if (quota_take(quota, more, own || !charge->quota->may_overdraw))
            continue;
        quota_shift(charge->quota, quota, -more);
        return error_set(error, ERROR_QUOTA_EXCEEDED,
                         "Ask for less, close sessions that you no longer need, or have the "
                         "administrator raise the quota in the policy file.",
                         "%s quota '%s' is exceeded: %" PRIu64 " in use, %" PRIu64
                         " more needed, and the limit is %" PRIu64 ".",
                         own ? "Your" : "The host-wide", quota->name, atomic_load(&quota->used),
                         more, atomic_load(&quota->limit));
    }
    charge->amount = amount;
    return 0;
}

uint64_t quota_room(const struct quota *quota) {
    uint64_t room = UINT64_MAX;

    for (; quota; quota = quota->may_overdraw ? NULL : quota->parent) {
        uint64_t limit = atomic_load(&quota->limit);
        uint64_t used = atomic_load(&quota->used);

        room = MIN(room, limit - MIN(used, limit));
    }
    return room;
}
