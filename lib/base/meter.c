#include "lib/base/meter.h"

#include <inttypes.h>

static void meter_shift(struct meter *from, const struct meter *until, uint64_t change) {
    for (; from != until; from = from->parent)
        atomic_fetch_add(&from->used, change);
}

void charge_force(struct charge *charge, uint64_t amount) {
    meter_shift(charge->meter, NULL, amount - charge->amount);
    charge->amount = amount;
}

static bool meter_take(struct meter *meter, uint64_t more, bool binding) {
    uint64_t used = atomic_load(&meter->used);

    do {
        uint64_t limit = atomic_load(&meter->limit);
        if (binding && (used > limit || more > limit - used))
            return false;
    } while (!atomic_compare_exchange_weak(&meter->used, &used, used + more));
    return true;
}

int charge_set(struct charge *charge, uint64_t amount, struct error *error) {
    if (amount <= charge->amount) {
        charge_force(charge, amount);
        return 0;
    }

    uint64_t more = amount - charge->amount;

    for (struct meter *meter = charge->meter; meter; meter = meter->parent) {
        bool own = meter == charge->meter;

        if (meter_take(meter, more, own || !charge->meter->may_overdraw))
            continue;
        meter_shift(charge->meter, meter, -more);
        return error_set(error, ERROR_QUOTA_EXCEEDED,
                         "Ask for less, close sessions that you no longer need, or have the "
                         "administrator raise the quota in the policy file.",
                         "%s quota '%s' is exceeded: %" PRIu64 " in use, %" PRIu64
                         " more needed, and the limit is %" PRIu64 ".",
                         own ? "Your" : "The host-wide", meter->name, atomic_load(&meter->used),
                         more, atomic_load(&meter->limit));
    }
    charge->amount = amount;
    return 0;
}

uint64_t meter_room(const struct meter *meter) {
    uint64_t room = UINT64_MAX;

    for (; meter; meter = meter->may_overdraw ? NULL : meter->parent) {
        uint64_t limit = atomic_load(&meter->limit);
        uint64_t used = atomic_load(&meter->used);

        room = MIN(room, limit - MIN(used, limit));
    }
    return room;
}
