/*
 * How often samples are passed on to be unwound, where that cannot wait for a full queue.
 *
 * A runtime's memory must be read soon after a sample, and before its process exits. So samples are
 * passed on promptly at the start, until enough since the last exec have shown whether there is
 * one, and long after each of its own. All zeros hurries nothing.
 */
#pragma once

#include "lib/record/resolver.h"

struct unwind_schedule {
    uint64_t starting_until, samples_since_exec; /* the reader thread's */
    _Atomic uint64_t runtime_until;
    _Atomic unsigned runtime_ms;
};

void unwind_schedule_start(struct unwind_schedule *schedule);
/* For the store thread: the queries have been unwound. `rate` is in samples a second. */
void unwind_schedule_note_runtimes(struct unwind_schedule *schedule,
                                   const struct unwind_query *queries, size_t count, uint64_t rate);
/* In milliseconds; 0 if there is no hurry. */
unsigned unwind_schedule_interval(const struct unwind_schedule *schedule, uint64_t now);
