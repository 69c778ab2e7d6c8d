/* The core events that perf's JSON files define, for the names that the daemon does not know. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/array.h"

#define FILE_EVENTS_MAX 100000

struct json_object;

struct file_event {
    const char *name;
    const char *pmu; /* its Unit; or NULL, for the only kind of core */
    uint64_t code;
    uint64_t qualifiers; /* x86's unit mask and the like, in their places in `config` */
    uint64_t config1;
};

/* All zeros is empty. */
struct file_events {
    ARRAY(struct file_event) list;
};

/* Passes over an entry that is not a core event that can be encoded whole. -E2BIG or -ENOMEM. */
MUST_CHECK int file_events_add(struct file_events *events, struct json_object *entry,
                               struct arena *arena);
/* The latest of that name, in any case, on that PMU; on any, if `pmu` is NULL. Or NULL. */
const struct file_event *file_events_find(const struct file_events *events, const char *name,
                                          const char *pmu);
/* Arm's `config` is the code. x86 has the code's high bits above the qualifiers. */
uint64_t file_event_config(const struct file_event *event, bool arm);
