/*
 * Samples are timed on CLOCK_MONOTONIC. The wall clock runs at the same rate, NTP's slewing
 * included, so the two differ by an offset that changes only when the clock is set or the machine
 * resumes. A session keeps one reading of both clocks for each offset.
 */
#pragma once

#include "lib/base/clock.h"
#include "lib/base/macro.h"

#include <kperf/types.h>

#define CLOCK_STEP_MIN_NS NS_PER_MS /* a smaller change of the offset is not noted */

/* The best of a few tries, since the thread can be preempted between two readings. */
static inline struct kperf_clock wall_clock_read(void) {
    struct kperf_clock best = {0};
    uint64_t least = UINT64_MAX;

    for (int i = 0; i < 3; i++) {
        struct timespec wall;
        uint64_t before = clock_now_ns();

        clock_gettime(CLOCK_REALTIME, &wall);

        uint64_t took = clock_now_ns() - before;

        if (took < least)
            best = (struct kperf_clock){before + took / 2,
                                        (uint64_t)wall.tv_sec * NS_PER_S + (uint64_t)wall.tv_nsec};
        least = MIN(least, took);
    }
    return best;
}

/* Modulo 2^64. */
static inline uint64_t wall_clock_offset(const struct kperf_clock *clock) {
    return clock->wall_time - clock->time;
}

static inline bool wall_clock_stepped(const struct kperf_clock *a, const struct kperf_clock *b) {
    return wall_clock_offset(a) - wall_clock_offset(b) + CLOCK_STEP_MIN_NS > 2 * CLOCK_STEP_MIN_NS;
}

/* The last reading that is not after `time`, or else the first. */
static inline size_t wall_clock_index(const struct kperf_session_info *info, uint64_t time) {
    size_t low = 0;

    for (size_t high = info->clock_count; low + 1 < high;) {
        size_t middle = low + (high - low) / 2;

        if (info->clocks[middle]->time <= time)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* With no reading at all, `time` itself. */
static inline uint64_t wall_time(const struct kperf_session_info *info, uint64_t time) {
    return info->clock_count ? time + wall_clock_offset(info->clocks[wall_clock_index(info, time)])
                             : time;
}
