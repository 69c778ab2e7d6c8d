/* Turns a list of events into the probes that count them on a target. */
#pragma once

#include "lib/event/event.h"
#include "lib/stat/sheet.h"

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

struct planned {
    struct event_spec spec;
    /* Equal probes with equal kinship count the same. It differs within a {group}. */
    uint64_t kinship;
    size_t event;     /* NO_PROBE for a reference */
    size_t reference; /* an index into the same list, or NO_PROBE */
};

/* What can be shared only as a whole: one event, or one {group}. */
struct bundle {
    ARRAY(struct planned) list; /* references first; empty if this machine lacks the events */
    size_t event_count;
    bool software; /* one event that is free to be read in a group with others of its kind */
};

/* Plans the event at `first`, with the rest of its group if it has one. */
MUST_CHECK int bundle_init(struct bundle *bundle, const struct count_request *request, size_t first,
                           struct error *error);
void bundle_deinit(struct bundle *bundle);
/* Whether a probe takes one of a PMU's counters, and so is enabled only while someone needs it. */
bool spec_is_scarce(const struct event_spec *spec);

/* The probes of one new attachment, and what each is for. All zeros is empty. */
struct layout {
    ARRAY(struct planned) list;
    struct tap tap; /* without its leaders */
};

/*
 * Lays out bundles: one reference a CPU for all of them, and then, unless threads are to be kept
 * apart, all plain software events of a CPU in one group, which takes one system call to read.
 */
MUST_CHECK int layout_init(struct layout *layout, const struct count_request *request,
                           const struct bundle *bundles, size_t count);
void layout_deinit(struct layout *layout);
struct feed feed_for(const struct count_request *request, const struct planned *planned,
                     size_t spec, size_t reference);
