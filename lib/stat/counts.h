/*
 * Reading and summing counters. A `counts` array holds one counter_value for each spec of an
 * evlist, for one attach point or one thread.
 */
#pragma once

#include "lib/base/scale.h"
#include "lib/stat/count_table.h"
#include "lib/target/evlist.h"

#define NO_SPEC SIZE_MAX

struct counter_value {
    uint64_t value;
    uint64_t enabled_ns;
    uint64_t running_ns;
};

/*
 * A total is the values read at each stop, less those read at each start. PERF_EVENT_IOC_RESET is
 * never used: it would keep the counts of exited children, and spoil a shared counter for others.
 */
enum count_sign {
    COUNT_SUBTRACT,
    COUNT_ADD,
    COUNT_ADD_AT_ONCE, /* -EWOULDBLOCK rather than sleep, and try a read again */
};

static inline void counter_value_apply(struct counter_value *sum, const struct counter_value *value,
                                       enum count_sign sign) {
    uint64_t factor = sign == COUNT_SUBTRACT ? UINT64_MAX : 1;

    sum->value += factor * value->value;
    sum->enabled_ns += factor * value->enabled_ns;
    sum->running_ns += factor * value->running_ns;
}

/* Where one of a session's events is counted on one PMU and CPU. */
struct event_map_entry {
    size_t event;
    int32_t cpu;
    bool is_snapshot; /* the value is a level (sysfs .snapshot), so nothing is subtracted */
    size_t spec;
    /*
     * A task's event that is bound to a CPU stays "enabled" while the task runs elsewhere, which
     * looks like multiplexing. The true time is the time_running of this dummy event on the same
     * CPU. NO_SPEC where the event's own time is right.
     */
    size_t time_base;
    bool multiplexable; /* it competes for the counters of a PMU */
};

/* Indexes of group leaders among the specs of an evlist. */
struct leader_list {
    size_t *items; /* as ARRAY(size_t) */
    size_t count;
    size_t capacity;
};

/* Which specs of one evlist give which of a session's events. All zeros is empty. */
struct event_map {
    ARRAY(struct event_map_entry) entries;
    struct leader_list leaders; /* rising, so that time bases come first */
};

void event_map_deinit(struct event_map *map);
/* Lists the leaders of the groups that the entries need. */
MUST_CHECK int event_map_find_leaders(struct event_map *map, const struct evlist *evlist);
void event_map_save(const struct event_map *map, struct buffer *out);
/* Without the leaders. Checks the entries against the numbers of events and of specs. */
MUST_CHECK int event_map_restore(struct event_map *map, struct cursor *in, size_t event_count,
                                 size_t spec_count);

/*
 * Reads the groups of `leaders` from `fds`, and adds them to `counts` or subtracts them. The order
 * is reversed for subtracting, so the interval of an earlier leader lies within a later one's.
 */
MUST_CHECK int counts_apply(struct counter_value *counts, const struct evlist *evlist,
                            const int *fds, const struct leader_list *leaders,
                            enum count_sign sign);
/*
 * Gives each event that has a time base its true time_enabled, in a scratch copy of `count` arrays.
 * That is not quite the time base's: before Linux 6.2 the two have separate clocks. So an event
 * that by all signs was never multiplexed keeps its own time_running.
 */
MUST_CHECK int counts_fix_time_enabled(struct counter_value *counts, size_t count,
                                       size_t spec_count, const struct event_map *map);

/* What an entry counted, scaled up if it was multiplexed. Call counts_fix_time_enabled first. */
static inline struct scaled_count counts_scale(const struct counter_value *counts,
                                               const struct event_map_entry *entry) {
    const struct counter_value *raw = &counts[entry->spec];
    struct scaled_count count = {
        .value = raw->value,
        .raw = raw->value,
        .enabled_ns =
            entry->multiplexable ? MAX(raw->enabled_ns, raw->running_ns) : raw->running_ns,
        .running_ns = raw->running_ns,
        .present = true,
    };

    if (count.running_ns == count.enabled_ns)
        return count;
    count.scaled = true;
    count.partial = !count.running_ns;
    if (count.running_ns)
        count.value = scale_count(count.raw, count.enabled_ns, count.running_ns);
    return count;
}
