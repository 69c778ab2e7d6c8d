/* Rings for the records of dummy events: FORK, EXIT, COMM and SWITCH. */
#pragma once

#include "lib/perf/ring_set.h"

/*
 * Adds to an empty set a ring for each online CPU, in rising order, of about `bytes` in all. Every
 * record wakes a poller. On failure the set must still be given to ring_set_deinit.
 */
MUST_CHECK int sideband_init(struct ring_set *set, uint64_t bytes, const struct quotas *quotas,
                             struct error *error);
