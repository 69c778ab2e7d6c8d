/* A sheet is what all the probes of one site, or of one thread, have counted: a reading for each.
 */
#pragma once

#include "lib/stat/count_table.h"
#include "lib/target/target.h"

#define NO_SPEC SIZE_MAX

struct reading {
    uint64_t value;
    uint64_t enabled_ns;
    uint64_t running_ns;
};

/*
 * A counter's total is its readings at the ends of the periods that it ran, less those at their
 * beginnings. Nothing is ever reset in the kernel, which would keep the counts of exited children
 * and spoil the counter for others who share it.
 */
enum edge {
    EDGE_BEGIN,
    EDGE_END,
};

/* Where one event is counted on one PMU and CPU. */
struct source {
    size_t spec;
    /*
     * A task's event that is bound to a CPU stays "enabled" while the task runs elsewhere, which
     * looks like multiplexing. The true time is the running time of this software probe on the
     * same CPU, or NO_PROBE where the event's own time is right.
     */
    size_t reference;
    bool multiplexable; /* it competes for the counters of a PMU */
};

/*
 * Reads the groups that lead with the probes in `leaders`, and adds them to `sheet` at an end or
 * takes them off at a beginning. The order is reversed for a beginning, so the period of an earlier
 * leader lies within that of a later one.
 */
MUST_CHECK int sheet_apply(struct reading *sheet, const struct evlist *evlist, const int *fds,
                           const size_t *leaders, size_t leader_count, enum edge edge);

static inline void reading_apply(struct reading *sum, const struct reading *reading,
                                 enum edge edge) {
    uint64_t sign = edge == EDGE_END ? 1 : UINT64_MAX;

    sum->value += sign * reading->value;
    sum->enabled_ns += sign * reading->enabled_ns;
    sum->running_ns += sign * reading->running_ns;
}

/* What a source counted, scaled up if it was multiplexed. The sheet must have been settled. */
static inline struct scaled_count sheet_tally(const struct reading *sheet,
                                              const struct source *source) {
    const struct reading *reading = &sheet[source->spec];
    struct scaled_count tally = {
        .value = reading->value,
        .raw = reading->value,
        .enabled_ns = source->multiplexable ? MAX(reading->enabled_ns, reading->running_ns)
                                            : reading->running_ns,
        .running_ns = reading->running_ns,
        .present = true,
    };

    if (tally.running_ns == tally.enabled_ns)
        return tally;
    tally.scaled = true;
    tally.partial = !tally.running_ns;
    if (tally.running_ns)
        tally.value =
            (uint64_t)MIN((__uint128_t)tally.raw * tally.enabled_ns / tally.running_ns, UINT64_MAX);
    return tally;
}

/* A source of one of a session's events. */
struct feed {
    size_t event;
    int32_t cpu;
    bool level; /* the event's value is a level, so nothing is taken off it */
    struct source source;
};

/* The probes of one attachment that a session draws on. All zeros is empty. */
struct tap {
    ARRAY(struct feed) feeds;
    ARRAY(size_t) leaders; /* rising, so that references come first */
};

void tap_deinit(struct tap *tap);
/*
 * Prepares scratch copies of sheets for sheet_tally, by giving each event that has a reference its
 * true enabled time. That is not quite the reference's: before Linux 6.2 the two have separate
 * clocks. So an event that by all signs was never multiplexed keeps its own running time.
 */
MUST_CHECK int sheets_settle(struct reading *sheets, size_t count, size_t width,
                             const struct tap *tap);
/* Lists the leaders of the groups that the feeds need. */
MUST_CHECK int tap_find_leaders(struct tap *tap, const struct evlist *evlist);
void tap_save(const struct tap *tap, struct buffer *out);
/* Without the leaders. Checks the feeds against the numbers of events and of probes. */
MUST_CHECK int tap_restore(struct tap *tap, struct cursor *in, size_t event_count,
                           size_t spec_count);
