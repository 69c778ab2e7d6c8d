/* Sums counts or samples by a key. Each goes to one row, so the rows add up to the total. */
#pragma once

#include "lib/base/intern.h"
#include "lib/proc/topology.h"

#define COUNT_TABLE_MAX 1000000 /* keys times events */

enum aggr_mode {
    AGGR_GLOBAL,
    AGGR_CPU,
    AGGR_CORE,
    AGGR_NODE,
    AGGR_SOCKET,
    AGGR_THREAD,
    AGGR_PROCESS,
    AGGR_CGROUP,
};

/* Where something was counted. -1 or NULL is unknown; pids are the client's. */
struct aggr_id {
    int32_t cpu;
    int32_t pid, tid;
    const char *comm;
    int32_t cgroup;               /* an index into the target's cgroups */
    int32_t pid_reuse, tid_reuse; /* how many earlier tasks had each number */
};

struct scaled_count {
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

struct count_row {
    union {
        struct {
            int32_t cgroup, socket, numa, core, cpu, pid, tid; /* -1 unless part of the key */
            int32_t reuse;
        };
        int32_t key[8]; /* in the order of sorting */
    };
    const char *comm;
    struct scaled_count *counts; /* by event */
};

struct count_table {
    enum aggr_mode mode;
    const struct topology *topology;
    size_t event_count;
    ARRAY(struct count_row) rows;
    struct intern keys; /* of the rows, unless the mode is AGGR_GLOBAL */
    struct arena arena;
    bool at_once; /* a read that would sleep fails with -EWOULDBLOCK */
};

static inline struct count_table
count_table_init(enum aggr_mode mode, const struct topology *topology, size_t event_count) {
    return (struct count_table){.mode = mode, .topology = topology, .event_count = event_count};
}

void count_table_deinit(struct count_table *table);
/* The counts of the row that `id` falls in, valid until deinit. -E2BIG beyond COUNT_TABLE_MAX. */
MUST_CHECK int count_table_find(struct count_table *table, const struct aggr_id *id,
                                struct scaled_count **counts);

static inline void scaled_count_add(struct scaled_count *sum, const struct scaled_count *more) {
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

/* Orders the rows by key; nothing can be added afterwards. */
void count_table_sort(struct count_table *table);
