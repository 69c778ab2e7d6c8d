/* Turns a list of events into the event specs that count them on a target. */
#pragma once

#include "lib/event/event.h"
#include "lib/stat/counts.h"

struct count_request {
    const struct target *target;
    const struct topology *topology;
    const struct event_list *events;
    const char *filter; /* for the tracepoints; or NULL */
    bool per_cpu;       /* keep the CPUs apart, even for tasks */
    bool per_thread;
    const struct quotas *quotas;
    struct warnings *warnings;
};

struct planned_event {
    struct event_spec spec;
    /* Equal specs with equal group_hash count the same. It differs within a {group}. */
    uint64_t group_hash;
    size_t event;     /* NO_SPEC for a time base */
    size_t time_base; /* an index into the same list, or NO_SPEC */
    bool leads_only;  /* it is opened as the leader that `event` needs, and its count is not used */
};

/* What can be shared only as a whole: one event, or one {group}. */
struct event_group {
    ARRAY(struct planned_event) list; /* time bases first; empty if this machine lacks the events */
    bool software; /* one event that may be read in a group with other software events */
};

/* All zeros is empty. */
struct event_groups {
    ARRAY(struct event_group) list;
    size_t spec_count;
};

/* Plans all of the request's events. Fails early if their fds could not be charged. */
MUST_CHECK int event_groups_plan(struct event_groups *groups, const struct count_request *request,
                                 struct error *error);
void event_groups_deinit(struct event_groups *groups);

/* The specs of one new evlist in the order of opening, and what each is for. All zeros is empty. */
struct open_plan {
    ARRAY(struct planned_event) list;
    struct event_map map; /* without its leaders */
};

/*
 * Orders the groups: one time base for each CPU, for all of them; and, unless threads are to be
 * kept apart, all plain software events of a CPU in one group, which takes one system call to read.
 */
MUST_CHECK int open_plan_init(struct open_plan *plan, const struct count_request *request,
                              const struct event_groups *groups);
void open_plan_deinit(struct open_plan *plan);
/* Adds the entry for a planned event that is, or will be, at index `spec` of an evlist. */
MUST_CHECK int event_map_add(struct event_map *map, const struct count_request *request,
                             const struct planned_event *planned, size_t spec, size_t time_base);
