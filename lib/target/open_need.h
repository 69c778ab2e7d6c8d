/*
 * All that a session needs. It is charged a thread or a CPU at a time, so the charge that is
 * refused tells nothing of the whole.
 */
#pragma once

#include "lib/target/target.h"

/* Filled in by the counter or sampler, at the latest when an attach or a ring is refused. */
struct open_need {
    bool refused; /* in: open nothing, and fail once the need is known */
    bool known;
    uint64_t fds_per_point; /* for each thread or cgroup, or once for the system */
    uint64_t fds, ring_bytes;
};

/*
 * Once all that the session took is given back: if its whole need, with its target_monitor's, does
 * not fit a quota, rewrites `error` to say so.
 */
void open_need_explain(const struct open_need *need, const struct target *target,
                       const struct quotas *quotas, struct error *error);
