/* Sums counts or samples by a key. Every addition goes to one row, so the rows add up to the total.
 */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/array.h"
#include "lib/base/table.h"
#include "lib/proc/topology.h"

#define ROWS_MAX 1000000 /* keys times events */

enum split {
    SPLIT_SYSTEM,
    SPLIT_CPU,
    SPLIT_CORE,
    SPLIT_NUMA,
    SPLIT_SOCKET,
    SPLIT_THREAD,
    SPLIT_PROCESS,
    SPLIT_CGROUP,
};

/* Where something was counted. -1 or NULL is unknown; pids are the observer's. */
struct origin {
    int32_t cpu;
    int32_t pid, tid;
    const char *comm;
    int32_t cgroup; /* an index into the target's cgroups */
};

struct tally {
    uint64_t value; /* the raw count, scaled up where the counter was multiplexed */
    uint64_t raw;
    uint64_t enabled_ns;
    uint64_t running_ns;
    uint64_t period;
    bool present; /* something was added */
    bool scaled;  /* `value` is an estimate */
    bool partial; /* `value` is a lower bound */
    bool unsupported;
};

struct row {
    int32_t cpu, core, numa, socket, pid, tid, cgroup; /* -1 unless part of the key */
    const char *comm;
    struct tally *tallies; /* by event */
};

/* Set the first three members and zero the rest. */
struct rows {
    enum split split;
    const struct topology *topology;
    size_t event_count;
    ARRAY(struct row) list;
    struct table index;
    struct arena arena;
};

void rows_deinit(struct rows *rows);
/* The tallies of the row that `origin` falls in, valid until deinit. -E2BIG beyond ROWS_MAX. */
MUST_CHECK int rows_find(struct rows *rows, const struct origin *origin, struct tally **tallies);

static inline void tally_add(struct tally *sum, const struct tally *more) {
    sum->value += more->value;
    sum->raw += more->raw;
    sum->enabled_ns += more->enabled_ns;
    sum->running_ns += more->running_ns;
    sum->period += more->period;
    sum->present = true;
    sum->scaled |= more->scaled;
    sum->partial |= more->partial;
    sum->unsupported |= more->unsupported;
}

/* Orders the list by key; nothing can be added afterwards. */
void rows_sort(struct rows *rows);
