/* The fds of a list of event specs, each opened at every attach point. attach.h fills one. */
#pragma once

#include "lib/target/event_spec.h"
#include "lib/target/target.h"

/* One thread, one cgroup, or the whole system. */
struct attach_point {
    int32_t pid, tid; /* -1 unless the target is tasks */
    int32_t cgroup;   /* an index into the target's cgroups, or -1 */
    char comm[16];
    int *fds; /* by spec; -1 where the spec's CPU is offline */
};

struct evlist {
    ARRAY(struct event_spec) specs;
    ARRAY(struct attach_point) points;
    bool attach_complete; /* every thread has each event exactly once; if not, a warning says so */
    bool has_left_out;    /* the client may not access some descendants; a warning says so */
    struct charge fd_charge;
    struct arena arena;
};

/* May take tens of milliseconds for each tracepoint. Takes all zeros. */
void evlist_deinit(struct evlist *evlist);
/* Copies the spec and its strings. All specs come before the first attach point. */
MUST_CHECK int evlist_add_spec(struct evlist *evlist, struct event_spec spec);
/* Opens every spec at a new, last attach point. A thread that is gone gives a bare -ESRCH. */
MUST_CHECK int evlist_add_point(struct evlist *evlist, const struct target *target,
                                struct attach_point point, struct error *error);
/* Closes an attach point, and so all events inherited from it. The last one takes its place. */
void evlist_drop_point(struct evlist *evlist, size_t index);
/* Reopens the events of a CPU that has come online again. Task targets never need it. */
MUST_CHECK int evlist_reopen_cpu(struct evlist *evlist, const struct target *target, int cpu);
/* Enables or disables one spec's event at every attach point, inherited events included. */
MUST_CHECK int evlist_set_enabled(struct evlist *evlist, size_t spec, bool enable);
void evlist_save(const struct evlist *evlist, struct snapshot *out);
MUST_CHECK int evlist_restore(struct evlist *evlist, struct snapshot_reader *in,
                              const struct quotas *quotas);

static inline size_t evlist_fd_count(const struct evlist *evlist) {
    return evlist->points.count * evlist->specs.count;
}
