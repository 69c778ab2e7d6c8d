/*
 * What is known of the targets' CPU time, and of how much of it was sampled. The members are sums
 * since the start or the last reset, all up to one moment. The store's header holds this as it is,
 * so add only at the end.
 */
#pragma once

#include "lib/proc/cpu_times.h"

struct coverage {
    uint64_t measured;   /* 0 if the session's events were opened without the times */
    uint64_t counter_ns; /* not a sum: the reading that `cpu_ns` goes up to */
    uint64_t cpu_ns;
    uint64_t gap_ns; /* the part of it while no worker read the rings */

    /* Of the timed event: see event_is_timed. On whole CPUs, times include the idle task. */
    uint64_t enabled_ns, running_ns, throttled_ns;
    uint64_t count;
    uint64_t periods; /* of its samples, stored or dropped */

    /* The hardware event that went longest without a counter, and for how long. */
    uint64_t unscheduled_event, unscheduled_ns;

    uint64_t tasks;         /* that each began a period of their own */
    struct cpu_times ticks; /* read only where the timed event leaves out a mode */
    uint64_t trimmed_ns; /* what off-CPU sampling took from the periods: see offcpu_weigh_sample */
};
