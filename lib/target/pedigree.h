/*
 * Whether events attached to a target earlier still cover just what attaching now would.
 *
 * They cover more once a descendant has been orphaned, since it keeps what it inherited; and less
 * after a privileged exec. Neither can be seen directly, so any sign of either counts as a change.
 */
#pragma once

#include "lib/target/target.h"

struct pedigree {
    uint64_t newest; /* the latest start time among the processes; younger ones are not digested */
    uint64_t digest;
};

/* False if the target is such that a later change could go unnoticed, or is not all the observer's.
 */
bool pedigree_take(struct pedigree *pedigree, const struct target *target);
bool pedigree_holds(const struct pedigree *pedigree, const struct target *target);
