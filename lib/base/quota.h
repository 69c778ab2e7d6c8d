/*
 * Quota accounting. A quota holds the use of one resource against a limit. A charge is the part
 * that one object holds: it lives in the object, so that freeing the object gives the resource
 * back. Quotas are safe from any thread; a charge has one owner.
 */
#pragma once

#include "lib/base/error.h"

#include <stdatomic.h>

struct quota;

/* What a refusal says. */
struct quota_label {
    const char *name;   /* the key in the policy file */
    const char *rlimit; /* the resource limit that binds in the policy's stead; or NULL */
    const char *remedy;
};

/* How much of a resource this process uses. The rest is for one that is shared with others. */
struct quota_usage {
    _Atomic uint64_t used;
    _Atomic uint64_t elsewhere;  /* what the user had in other processes, when last heard */
    _Atomic uint64_t host_share; /* the most that the host's total then left for this one */
    _Atomic bool unenforced;     /* nothing is refused */
    /* Approves `used`, which includes the `more` that is being charged to `quota`. */
    int (*reserve)(struct quota *quota, uint64_t more, struct error *error);
    /* Follows any other change of `used`. */
    void (*changed)(struct quota_usage *usage);
};

struct quota {
    _Atomic(const struct quota_label *) label;
    _Atomic uint64_t limit;
    struct quota_usage *shared; /* with quotas that have other limits; NULL to use `own` */
    struct quota_usage own;
};

struct charge {
    struct quota *quota; /* NULL is free of charge */
    uint64_t amount;
};

/* Makes the charge `amount` in all. -EDQUOT names the quota, and leaves the charge as it was. */
MUST_CHECK int charge_set(struct charge *charge, uint64_t amount, struct error *error);
/* The same for what is already taken and cannot be refused. */
void charge_force(struct charge *charge, uint64_t amount);
/* Sets the error for a refusal. Returns -EDQUOT. */
int quota_explain(struct error *error, const struct quota_label *label, bool host_wide,
                  uint64_t used, uint64_t more, uint64_t limit);
uint64_t quota_used(const struct quota *quota);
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
    struct quota *threads;
};
