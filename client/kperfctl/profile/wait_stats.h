/* The waits of an off-CPU profile, by their stack and state. All zeros is empty. */
#pragma once

#include "client/kperfctl/profile/histogram.h"
#include "client/kperfctl/profile/profile.h"

struct wait_row {
    uint32_t node; /* in the profile: one of the stacks that have these functions */
    enum activity activity;
    struct histogram durations; /* with no quantiles */
};

/* A thread's latest wait. One that lasts through a read comes in pieces, each at the last's end. */
struct latest_wait {
    uint32_t row; /* from 1; or 0 */
    uint64_t start, end;
};

struct wait_stats {
    ARRAY(struct wait_row) rows;
    struct table row_of_node;
    struct intern paths; /* an activity and functions; the ids are those of the rows, from 1 */
    ARRAY(uint32_t) path;
    ARRAY(struct latest_wait) latest;
    struct table latest_of_thread;
};

void wait_stats_deinit(struct wait_stats *stats);
/* Takes the sample that was added to `profile` last, and ignores all but waits with a stack. */
MUST_CHECK int wait_stats_add(struct wait_stats *stats, const struct profile *profile,
                              const struct kperf_sample *sample);
/* Completes the rows, and orders them by total time. Nothing may be added after. */
void wait_stats_finish(struct wait_stats *stats);
