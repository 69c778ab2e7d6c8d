#include "lib/record/unwind_schedule.h"

#include "lib/base/clock.h"

#include <limits.h>

#define START_NS (2 * NS_PER_S)
#define START_INTERVAL_MS 10
#define START_SAMPLES 200
#define AFTER_RUNTIME_NS (10 * NS_PER_S)
/* The rate that a runtime's intervals are for. At a lower one they stretch, to as many samples. */
#define RUNTIME_RATE 1000

void unwind_schedule_start(struct unwind_schedule *schedule) {
    schedule->runtime_until = schedule->samples_since_exec = 0;
    schedule->starting_until = clock_now_ns() + START_NS;
}

void unwind_schedule_note_runtimes(struct unwind_schedule *schedule,
                                   const struct unwind_query *queries, size_t count,
                                   uint64_t rate) {
    unsigned interval_ms = UINT_MAX;

    for (const struct unwind_query *query = queries; query < queries + count; query++)
        if (query->runtime.interval_ms)
            interval_ms = MIN(interval_ms, query->runtime.interval_ms);
    if (interval_ms == UINT_MAX)
        return;
    schedule->runtime_ms = interval_ms * (unsigned)MAX(RUNTIME_RATE / MAX(rate, 1), 1);
    schedule->runtime_until = clock_now_ns() + AFTER_RUNTIME_NS;
}

unsigned unwind_schedule_interval(const struct unwind_schedule *schedule, uint64_t now) {
    unsigned interval_ms = now < schedule->runtime_until ? schedule->runtime_ms : 0;

    if (now < schedule->starting_until && schedule->samples_since_exec < START_SAMPLES)
        return MIN(interval_ms ?: UINT_MAX, START_INTERVAL_MS);
    return interval_ms;
}
