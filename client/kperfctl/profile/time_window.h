/* --since and --until: what people type, and the stretch of a recording that it stands for. */
#pragma once

#include "lib/base/error.h"

#include <kperf/types.h>
#include <time.h>

enum time_form {
    TIME_UNSET,
    TIME_AFTER_START,
    TIME_BEFORE_END,
    TIME_OF_DAY,
    TIME_DATED,
};

struct time_bound {
    enum time_form form;
    uint64_t ns; /* the distance from the start or the end; else the fraction of a second */
    struct tm date;
    bool has_zone;
    int zone_seconds; /* east of UTC */
};

/* -EINVAL if it is no time. */
MUST_CHECK int time_bound_parse(const char *text, struct time_bound *bound);

/* `until` is not in it. */
struct time_range {
    uint64_t since, until;
};

/*
 * A time is in the window if it is in both ranges. A distance from the start or the end is on the
 * monotonic clock, so that it means the same whatever the wall clock did.
 */
struct time_window {
    struct time_range monotonic, wall;
};

/*
 * A time of day is the latest that falls within the recording, or else the nearest to it; with
 * `ahead`, for a recording that has just begun, it is the next. As `until` it is the first after
 * `since`.
 */
MUST_CHECK int time_window_resolve(struct time_window *window, const struct time_bound *since,
                                   const struct time_bound *until,
                                   const struct kperf_session_info *info, bool ahead,
                                   struct error *error);

/* Narrows monotonic `span` to its first and last time in the window. Gives the time that is in. */
uint64_t time_window_clip(const struct time_window *window, const struct kperf_session_info *info,
                          struct time_range *span);
