/* When a session ran, and how the wall clock stood meanwhile: see lib/profile/wall_clock.h. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/buffer.h"

#include <kperf/types.h>

#define SESSION_CLOCKS_MAX 128 /* then the oldest goes */

/* All zeros is a session that has not run. */
struct session_times {
    uint64_t started_at, stopped_at;
    struct kperf_clock clocks[SESSION_CLOCKS_MAX];
    size_t clock_count;
    bool clocks_lost;
};

/* Reads the clocks, and keeps the reading if their difference has changed. Gives whether it had. */
bool session_times_note_clock(struct session_times *times);
void session_times_start(struct session_times *times, uint64_t now);
/* Forgets all that came before `now`. */
void session_times_reset(struct session_times *times, bool running, uint64_t now);
MUST_CHECK int session_times_describe(const struct session_times *times, bool running, uint64_t now,
                                      struct kperf_session_info *info, struct arena *arena);

void session_times_save(const struct session_times *times, struct buffer *out);
/* Damage shows in `in`. */
void session_times_restore(struct session_times *times, struct cursor *in);
