/*
 * A reference-counted evlist of counters on one target, which all of a worker's sessions may read.
 * Twelve sessions that count the same event then need one of the PMU's counters, not twelve.
 *
 * A session only ever reads differences, so it learns nothing of the time before its start, and may
 * share only if its own counters would have covered the same tasks. Safe from any thread.
 */
#pragma once

#include "lib/stat/open_plan.h"

struct shared_counters;

struct shared_counters_list {
    struct shared_counters **items; /* as ARRAY(struct shared_counters *) */
    size_t count;
    size_t capacity;
};

/* Held while choosing and opening counters, so that sessions which open at once still share. */
struct open_lock {
    const struct target *target;
    struct open_lock *next;
};

void open_lock_init(struct open_lock *lock, const struct target *target);
void open_lock_deinit(struct open_lock *lock);

/* References to those that this request may use. */
MUST_CHECK int shared_counters_list_usable(const struct count_request *request,
                                           struct shared_counters_list *list);
void shared_counters_list_deinit(struct shared_counters_list *list);

/* Attaches the plan. The fds are charged once, until they are closed. */
MUST_CHECK int shared_counters_new(const struct count_request *request,
                                   const struct open_plan *plan, struct shared_counters **shared,
                                   struct error *error);
struct shared_counters *shared_counters_ref(struct shared_counters *shared);
/* The last one closes the fds, which can be slow. Takes NULL. */
void shared_counters_unref(struct shared_counters *shared);

/* Its specs and the number of its attach points never change. */
const struct evlist *shared_counters_evlist(const struct shared_counters *shared);
/* The index of a spec that counts the same as `wanted`, or NO_SPEC. */
size_t shared_counters_find(const struct shared_counters *shared,
                            const struct planned_event *wanted);
/* Raises or lowers by one the number of sessions that need these groups enabled. */
MUST_CHECK int shared_counters_enable(struct shared_counters *shared,
                                      const struct leader_list *leaders, bool enable);
/* counts_apply for every attach point; `counts` holds an array for each. */
MUST_CHECK int shared_counters_apply(struct shared_counters *shared, struct counter_value *counts,
                                     const struct leader_list *leaders, enum count_sign sign);
/* Reopens the counters of a CPU, if they date from before it last came online. */
MUST_CHECK int shared_counters_reopen_cpu(struct shared_counters *shared,
                                          const struct count_request *request, int cpu);

void shared_counters_save(struct shared_counters *shared, struct snapshot *out);
/* Sessions that shared counters share them again. */
MUST_CHECK int shared_counters_restore(struct snapshot_reader *in,
                                       const struct count_request *request,
                                       struct shared_counters **shared);
