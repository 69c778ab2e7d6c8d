/*
 * The classes of event, and what counting and sampling must know of each.
 *
 * A new class is a value and a row here, and a file whose resolver is listed in parse.c. The daemon
 * denies it until daemon/worker/access.c says which rights it needs.
 */
#pragma once

#include <stdbool.h>

/* Snapshots hold these numbers, so add only at the end. */
enum event_class {
    EVENT_SOFTWARE,
    EVENT_HARDWARE, /* generic, cache, raw, vendor or sysfs */
    EVENT_TRACEPOINT,
    EVENT_BREAKPOINT,
    EVENT_UNCORE,
    EVENT_OTHER_PMU, /* follows tasks but is no core PMU, as msr; may refuse every exclude bit */
    EVENT_TOOL,      /* duration_time, user_time and system_time */
    EVENT_PROBE,     /* uprobes, as a tracepoint that the opener defines */
    /* The names of a trace's calls. They are never opened, and `config` is a number or address. */
    EVENT_SYSCALL,
    EVENT_FUNCTION,
    EVENT_USDT,
    EVENT_CLASS_COUNT,
};

struct event_traits {
    bool software;      /* PERF_TYPE_SOFTWARE */
    bool core_pmu;      /* on a core PMU, and so may have branch stacks */
    bool multiplexed;   /* competes for hardware counters */
    bool system_only;   /* belongs to no task: opened on its PMU's cpumask, and never sampled */
    bool has_fields;    /* has a tracefs format, PERF_SAMPLE_RAW data and filters */
    bool no_trial_open; /* exists if it parsed, and is slow to close */
    bool period_of_one; /* by default, every occurrence is sampled */
    bool user_attr;     /* EINVAL from perf_event_open means a bad attr, not a missing PMU */
};

static const struct event_traits event_classes[EVENT_CLASS_COUNT] = {
    [EVENT_SOFTWARE] = {.software = true},
    [EVENT_HARDWARE] = {.core_pmu = true, .multiplexed = true},
    [EVENT_TRACEPOINT] = {.has_fields = true, .no_trial_open = true, .period_of_one = true},
    [EVENT_BREAKPOINT] = {.period_of_one = true, .user_attr = true},
    [EVENT_UNCORE] = {.multiplexed = true, .system_only = true},
    [EVENT_OTHER_PMU] = {0},
    [EVENT_TOOL] = {.no_trial_open = true},
    [EVENT_PROBE] = {.no_trial_open = true, .period_of_one = true},
};
