/*
 * Keeps per_thread_counts up to date from PERF_RECORD_FORK, EXIT, COMM and READ, on a thread of its
 * own, and opens counters on each new child.
 */
#pragma once

#include "lib/perf/ring_set.h"
#include "lib/stat/thread_counts.h"

/* All zeros is empty. */
struct fork_tracker {
    struct per_thread_counts *set;
    struct ring_set sideband;
    struct ring *read_rings; /* for PERF_RECORD_READ, by attach point and spec */
    struct thread thread;
    struct charge thread_charge, fd_charge;
    int stop_fd;
};

/* Opens the sideband rings, whose CPUs the dummy events of `set` need. Call it before attaching. */
MUST_CHECK int fork_tracker_init(struct fork_tracker *tracker, struct per_thread_counts *set,
                                 struct error *error);
/* After attaching: maps the other rings and starts the thread. */
MUST_CHECK int fork_tracker_start(struct fork_tracker *tracker);
/* Can be called again. The caller must not hold the lock of the set. */
void fork_tracker_deinit(struct fork_tracker *tracker);
/* Processes the records in the rings. The caller holds the lock of the set. */
void fork_tracker_drain(struct fork_tracker *tracker);
