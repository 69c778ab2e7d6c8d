/*
 * Whether events attached to a target earlier still cover just what attaching now would.
 *
 * They cover more once a descendant has been orphaned, since it keeps what it inherited; and less
 * after a privileged exec. Neither can be seen directly, so any sign of either counts as a change:
 * a process that has come or gone, reaped a child, or changed its ids.
 */
#pragma once

#include "lib/target/target.h"

/*
 * A hash that stays the same for as long as nothing has changed. False if a change could go
 * unnoticed, or the client may not access all of the target.
 */
bool process_tree_hash(uint64_t *hash, const struct target *target);
