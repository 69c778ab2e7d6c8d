/* The events that formulas name: what the daemon makes of each, and which fit in one group. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/array.h"
#include "lib/base/buffer.h"
#include "lib/base/error.h"

#include <kperf/client.h>

struct file_events;

struct metric_event {
    const char *name;  /* as in the formula */
    const char *spec;  /* as the daemon takes it; NULL until it is resolved */
    const char *label; /* how the daemon's name for it begins */
    const char *slots; /* for one of Intel's top-down events, the event that must lead its group */
    bool is_slots;
    bool is_time; /* user_time or system_time: seconds in a formula, and never in a group */
    bool on_cpus; /* its PMU covers only some CPUs */
    bool on_hybrid_core;
    size_t instances; /* of its PMU, which are summed */
};

/* Indexes of events. */
struct event_set {
    uint32_t *items; /* as ARRAY(uint32_t) */
    size_t count;
    size_t capacity;
};

struct metric_events {
    struct kperf *client;
    const struct file_events *from_files;
    bool arm;
    ARRAY(struct metric_event) list;
    struct arena arena;
};

void metric_events_deinit(struct metric_events *events);
/* The index of this name, in any case but for its modifiers, which is added if it is new; or
 * -ENOMEM. */
MUST_CHECK int metric_events_intern(struct metric_events *events, const char *name);
/* Asks the daemon. -EINVAL or -EOPNOTSUPP if there is no such event here. */
MUST_CHECK int metric_events_resolve(struct metric_events *events, uint32_t index,
                                     struct error *error);
/* 1 or 0. An event exists even if the caller may not count it. */
MUST_CHECK int metric_events_exists(struct metric_events *events, uint32_t index,
                                    struct error *error);
/* Appends resolved events as one {group}, or one alone as itself. */
void metric_events_format(const struct metric_events *events, const struct event_set *set,
                          struct buffer *out);
/* Whether the kernel both opens and schedules them as one group. It is tried for a moment. */
bool metric_events_fit(struct metric_events *events, const struct event_set *set);

bool event_set_has(const struct event_set *set, uint32_t event);
MUST_CHECK int event_set_add(struct event_set *set, uint32_t event);
