/*
 * Quota accounting. A quota counts one resource against a limit, and also charges its parent. A
 * charge is the part that one object holds: it lives in the object, so that freeing the object
 * gives the resource back. Quotas are safe from any thread; a charge has one owner.
 */
#pragma once

#include "lib/base/error.h"

#include <stdatomic.h>

struct quota {
    const char *name; /* the quota's key in the policy file */
    struct quota *parent;
    _Atomic bool may_overdraw; /* the parent's limit does not bind this quota */
    _Atomic uint64_t used;
    _Atomic uint64_t limit;
};

struct charge {
    struct quota *quota; /* NULL is free of charge */
    uint64_t amount;
};

/* Makes the charge `amount` in all. -EDQUOT names the quota, and leaves the charge as it was. */
MUST_CHECK int charge_set(struct charge *charge, uint64_t amount, struct error *error);
/* The same for what is already taken and cannot be refused. */
void charge_force(struct charge *charge, uint64_t amount);
/* How much more could be charged just now. */
uint64_t quota_room(const struct quota *quota);

MUST_CHECK static inline int charge_add(struct charge *charge, uint64_t more, struct error *error) {
    return charge_set(charge, charge->amount + more, error);
}

static inline void charge_deinit(struct charge *charge) {
    charge_force(charge, 0);
}

/* What the engine charges on behalf of one user. The quotas outlive everything charged to them. */
struct quotas {
    struct quota *fds;
    struct quota *ring_bytes;
    struct quota *stored_bytes;
    struct quota *sample_rate;
};
