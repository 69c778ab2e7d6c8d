/* What counter.c needs of a way of counting. Not for use outside lib/stat. */
#pragma once

#include "lib/stat/tool_counts.h"

/* The first member of each back end's own struct. */
struct counter {
    const struct counter_backend *backend;
    struct count_request request;
    bool *supported; /* by event */
    bool running;
    struct tool_counts tools;
    /* Saved for every counter, though only shared_backend sets them. */
    bool attach_incomplete;  /* the attach may have missed threads */
    struct cpus missed_cpus; /* came online while running, and were not counted at once */
};

/* As the counter_ functions of these names. */
struct counter_backend {
    size_t size; /* of its struct, which starts as zeros */
    /* One of these two comes first, and `deinit` comes last even if it fails. */
    int (*open)(struct counter *counter, struct event_groups *groups, struct error *error);
    int (*restore)(struct counter *counter, struct snapshot_reader *in, bool running);
    void (*deinit)(struct counter *counter);
    int (*start)(struct counter *counter);
    int (*stop)(struct counter *counter);
    int (*reset)(struct counter *counter);
    void (*finish)(struct counter *counter);
    int (*cpu_returned)(struct counter *counter, int cpu);
    int (*read)(struct counter *counter, struct count_table *table);
    size_t (*read_cost)(const struct counter *counter); /* NULL if a read can always wait */
    /* The number of counter_refs and each of them; then 1 and the per-thread counts, or 0. */
    void (*save)(struct counter *counter, struct snapshot *out);
};

extern const struct counter_backend shared_backend, per_thread_backend;
