/* The counters of each thread of a target: the state of per_thread_backend and fork_tracker. */
#pragma once

#include "lib/base/thread.h"
#include "lib/stat/open_plan.h"

#define PER_THREAD_MAX 100000

struct thread_counts {
    int32_t tid;
    int32_t client_pid, client_tid; /* in the client's pid namespace */
    int32_t pid_reuse, tid_reuse;   /* as of the latest thread_counts_number_reuses */
    char comm[16];
    int32_t point;          /* its attach point; -1 for a child, forked after the attach */
    int *fds;               /* a child's own events; NULL if it has none, or has exited */
    bool pending_exit_read; /* it counted before it had fds; PERF_RECORD_READ will say how much */
    bool no_fds;            /* its own events could not be opened, so its row is short */
    bool exited;
    size_t exit_reads;             /* PERF_RECORD_READs seen, of one for each spec */
    struct thread_counts *earlier; /* the one before it with its tid, if that is owed any */
    /*
     * Its totals by spec; then as many again, for the PERF_RECORD_READs less its own counts; then a
     * bool for each, set once that record has come.
     */
    struct counter_value values[];
};

struct per_thread_counts {
    const struct count_request *request;
    struct event_map map;
    size_t spec_count;
    size_t point_count;

    pthread_mutex_t lock; /* for all below */
    /* `spec_count` inherited events, as many that are not, and a sideband dummy for each CPU. */
    struct evlist evlist;
    ARRAY(struct thread_counts *) threads; /* oldest first */
    struct table by_tid;
    bool running;
    bool attach_incomplete; /* the attach may have missed threads */
    bool records_lost;      /* there may be threads that have no row */
    struct charge fd_charge, memory_charge;
};

static inline size_t counts_bytes(const struct per_thread_counts *set) {
    return set->spec_count * sizeof(struct counter_value);
}

static inline size_t thread_counts_bytes(const struct per_thread_counts *set) {
    return sizeof(struct thread_counts) + 2 * counts_bytes(set) + set->spec_count * sizeof(bool);
}

/* Adds a thread with no fds; NULL if there is no room for it. */
struct thread_counts *thread_counts_add(struct per_thread_counts *set, int32_t pid, int32_t tid);
/* Tells apart the threads and processes that have had the same numbers, as the client sees them. */
MUST_CHECK int thread_counts_number_reuses(struct per_thread_counts *set);
void thread_counts_close(struct per_thread_counts *set, struct thread_counts *thread);
/* counts_apply with a thread's own events, if it has any. */
MUST_CHECK int thread_counts_apply(const struct per_thread_counts *set,
                                   const struct thread_counts *thread, struct counter_value *counts,
                                   enum count_sign sign);
