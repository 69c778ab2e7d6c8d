/* A trace, added up by the name of the call, with its slowest calls. All zeros is an empty one. */
#pragma once

#include "client/kperfctl/profile/histogram.h"
#include "client/kperfctl/profile/profile.h"
#include "lib/base/buffer.h"

#define SLOW_CALLS_MAX 100000

struct call_row {
    uint32_t event; /* an index */
    uint64_t errors, unpaired;
    uint64_t hits; /* of a USDT site, which has no duration */
    struct histogram durations;
};

struct slow_call {
    uint64_t time, duration_ns;
    uint32_t event;
    int32_t pid, tid;
    uint32_t error;       /* an errno, or 0 */
    uint32_t comm, stack; /* in `texts`; a stack is its names, leaf first, each ended by a NUL */
    bool cut;
};

struct call_stats {
    ARRAY(struct call_row *) rows; /* by event, NULL where there is none, until they are sorted */
    uint64_t count, errors, unpaired, hits;
    ARRAY(struct slow_call) slow;
    uint64_t slow_count; /* with those that were not kept */
    struct intern texts;
    struct buffer scratch;
};

void call_stats_deinit(struct call_stats *stats);
/* A call of at least `slower_than_ns` is listed too, unless that is 0. */
MUST_CHECK int call_stats_add(struct call_stats *stats, const struct kperf_sample *sample,
                              uint64_t slower_than_ns);
/* Orders rows by total time, and the `limit` slowest calls by time. Nothing may be added after. */
void call_stats_sort(struct call_stats *stats, size_t limit);

static inline uint64_t call_row_count(const struct call_row *row) {
    return row->durations.count + row->hits;
}

/* In a trace, a sample of a timed event that is no call is half of one. */
static inline bool sample_is_unpaired(const struct kperf_sample *sample) {
    return sample->kind == KPERF_SAMPLE_EVENT && event_is_clock(sample->event);
}
