/*
 * When each entry of a profile was sampled, in bounded memory: beyond TIMELINE_CELLS_MAX, times are
 * rounded down to an ever longer tick, and an entry's samples within one tick are added up.
 */
#pragma once

#include "client/kperfctl/profile/profile.h"

#define TIMELINE_CELLS_MAX (1U << 22)

struct timeline_cell {
    uint64_t time_us;
    uint64_t weight;
    uint32_t entry;
    uint32_t samples;
};

/* All zeros is empty. */
struct timeline {
    ARRAY(struct timeline_cell) cells;
    size_t entries;
    unsigned tick_shift; /* the tick is 2 to this power of microseconds */
};

void timeline_deinit(struct timeline *timeline);
MUST_CHECK int timeline_add(struct timeline *timeline, uint64_t time_ns, uint32_t entry,
                            struct sample_sum amount);
/* Puts the cells in order of time. */
void timeline_sort(struct timeline *timeline);
