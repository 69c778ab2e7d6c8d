/* The counts of one session: its events on its target, with its own start, stop and reset. */
#pragma once

#include "lib/stat/open_plan.h"

struct counter;

/*
 * Stopped, or with target->awaits_exec running from the exec. What `request` points to must outlive
 * the counter. It is no error if the machine lacks some events, or all.
 */
MUST_CHECK int counter_new(const struct count_request *request, struct counter **counter,
                           struct error *error);
/* Can be slow. Takes NULL. */
void counter_free(struct counter *counter);
DEFINE_CLEANUP(struct counter, counter_free)
/* As counter_free, but leaves the kernel's counters enabled for whoever else holds their fds. */
void counter_abandon(struct counter *counter);

/* Fixed from the start, so safe from any thread. The rest is for one thread at a time. */
const struct count_request *counter_request(const struct counter *counter);
bool counter_supports(const struct counter *counter, size_t event);
bool counter_can_aggregate(const struct counter *counter, enum aggr_mode mode);

MUST_CHECK int counter_start(struct counter *counter);
MUST_CHECK int counter_stop(struct counter *counter);
MUST_CHECK int counter_reset(struct counter *counter);
/* Closes the kernel's counters of a stopped counter, and keeps the totals. */
void counter_finish(struct counter *counter);
MUST_CHECK int counter_cpu_returned(struct counter *counter, int cpu);

MUST_CHECK int counter_read(struct counter *counter, struct count_table *table);
/* The counters that counter_read would read, less inherited ones; SIZE_MAX if it might wait. */
size_t counter_read_cost(const struct counter *counter);

void counter_save(struct counter *counter, struct snapshot *out);
MUST_CHECK int counter_restore(const struct count_request *request, struct snapshot_reader *in,
                               struct counter **counter);
