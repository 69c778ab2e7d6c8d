/* Event names in perf's syntax, and the attrs that they stand for. Safe from any thread. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/array.h"
#include "lib/base/compat.h"
#include "lib/base/error.h"
#include "lib/base/snapshot.h"
#include "lib/event/class.h"
#include "lib/proc/cpus.h"

#include <linux/perf_event.h>

#define EVENTS_MAX 512       /* in one session, after globs are expanded */
#define EVENT_PARTS_MAX 8192 /* of all those events together */
#define EVENT_NAME_MAX 255

/* The config of an EVENT_TOOL, as perf numbers them. */
enum tool_event {
    TOOL_DURATION_TIME = 1,
    TOOL_USER_TIME,
    TOOL_SYSTEM_TIME,
};

/* Intel's fixed counter TOPDOWN.SLOTS, which must lead the group of the topdown-* events. */
#define TOPDOWN_SLOTS_CONFIG 0x400

/* The event on one PMU. Hybrid CPUs and uncore prefixes give an event several parts. */
struct event_part {
    struct perf_event_attr attr; /* what to count, and in which modes; nothing about how */
    const char *pmu;             /* or NULL */
    const struct cpus *cpus;     /* where it can be opened; NULL for anywhere */
    bool needs_slots; /* it can only be counted, and only behind TOPDOWN_SLOTS_CONFIG; not saved */
};

struct event {
    const char *name; /* as written, or as a glob expanded, with its group's modes */
    enum event_class class;
    int32_t group;          /* equal and adjacent within a {group}; -1 outside any */
    bool modes_given;       /* u, k or h was written, so event_narrow must not apply */
    bool narrowed;          /* by event_narrow */
    uint64_t period;        /* from period=; or 0 */
    uint64_t frequency;     /* from freq=; or 0 */
    double scale;           /* 1 unless sysfs gives one */
    const char *unit;       /* or NULL */
    bool per_package;       /* the parts' cpus already hold one CPU a package */
    bool snapshot;          /* its value is a level, not a running total */
    bool whole_core;        /* also counts other tasks on the core's sibling threads (any=1) */
    const char *tracepoint; /* "subsystem/name"; or NULL */
    /* These matter only until the event is opened, and are not saved. */
    bool weak;         /* W: if its group can never be scheduled, the members take turns */
    bool most_precise; /* P: precise_ip is to be the highest that the PMU takes */
    bool sample_read;  /* S */
    bool guests_given; /* G or H was written, so exclude_guest is more than a default */
    struct event_part *parts;
    size_t part_count; /* at least 1, even where the machine has no PMU for it */
};

/* All zeros is an empty list. */
struct event_list {
    ARRAY(struct event) events;
    ARRAY(const struct cpus *) cpu_sets; /* the distinct ones among the parts */
    struct arena arena;
};

enum event_parse_flags {
    EVENT_PARSE_FOREIGN = 1,        /* also accept vendor events of CPUs other than this one */
    EVENT_PARSE_NO_TRACEPOINTS = 2, /* deny them without reading tracefs; sets no remedy */
    EVENT_PARSE_PROBES = 4, /* a probe's name gives an EVENT_PROBE, for the caller to define */
};

/* What the names of probes begin with. */
#define FUNCTION_PROBE_PREFIX "uprobe:"
#define USDT_PROBE_PREFIX "usdt:"

/*
 * Appends the events of one comma-separated list, or none of them. An unknown name's error suggests
 * near ones. Blocks.
 */
MUST_CHECK int event_list_parse(struct event_list *list, const char *text, const char *sysfs,
                                unsigned flags, struct error *error);
void event_list_deinit(struct event_list *list);
/* list.c: the list's own copy of a set, shared by all parts that have it; NULL without memory. */
const struct cpus *event_list_keep_cpus(struct event_list *list, const struct cpus *cpus);
/* Appends a probe, or the name of a trace's calls. */
MUST_CHECK int event_list_add_traced(struct event_list *list, const char *name,
                                     enum event_class class, uint64_t config, struct error *error);
/* Keeps an event to user mode, and renames it to say so. */
MUST_CHECK int event_narrow(struct event_list *list, struct event *event);

void event_list_save(const struct event_list *list, struct snapshot *out);
MUST_CHECK int event_list_restore(struct event_list *list, struct snapshot_reader *in);

static inline const struct event_traits *event_traits(const struct event *event) {
    return &event_classes[event->class];
}

/* A `cpu` of -1 follows a task anywhere, which every part can. */
static inline bool part_covers(const struct event_part *part, int cpu) {
    return cpu < 0 || !part->cpus || cpus_has(part->cpus, cpu);
}

/* The first CPU that is in both sets and that the part covers, or -1. */
static inline int part_first_cpu(const struct event_part *part, const struct cpus *wanted,
                                 const struct cpus *online) {
    CPUS_FOREACH (cpu, wanted)
        if (cpus_has(online, cpu) && part_covers(part, cpu))
            return cpu;
    return -1;
}

/* The event's `instance`th part (one PMU) among those that cover `cpu`, or NULL. */
static inline const struct event_part *event_nth_part(const struct event *event, int cpu,
                                                      size_t instance) {
    for (size_t i = 0; i < event->part_count; i++)
        if (part_covers(&event->parts[i], cpu) && instance-- == 0)
            return &event->parts[i];
    return NULL;
}

/* D or e: it takes a PMU's counters out of the rotation that shares them among users. */
static inline bool event_is_pinned(const struct event *event) {
    return event->parts[0].attr.pinned || event->parts[0].attr.exclusive;
}

/*
 * At a switch between related tasks, the kernel may exchange their inherited events. A probe's
 * event stays bound to its first task's memory, so when that one exits, the other's process loses
 * its breakpoints. An inherited event with this sample type, which Linux takes from 6.12, prevents
 * the exchange. A probe has it where the kernel takes it.
 */
#define SAMPLE_TYPE_STAYS_WITH_TASK (PERF_SAMPLE_TID | PERF_SAMPLE_READ)
#define WARNING_PROBES_MAY_MISS                                                                    \
    "probesMayMiss",                                                                               \
        "Before Linux 6.12, a process that is born during the session can lose its probes when a " \
        "related task exits, so its counts may be too low. Attach to that process itself."

static inline bool event_list_has_probe(const struct event_list *list, bool stays_with_task) {
    ARRAY_FOREACH (event, &list->events)
        if (event->class == EVENT_PROBE &&
            (event->parts[0].attr.sample_type == SAMPLE_TYPE_STAYS_WITH_TASK) == stays_with_task)
            return true;
    return false;
}

static inline bool event_is_clock(const struct event *event) {
    return event_traits(event)->software &&
           (event->parts[0].attr.config == PERF_COUNT_SW_CPU_CLOCK ||
            event->parts[0].attr.config == PERF_COUNT_SW_TASK_CLOCK);
}
