/*
 * What a session observes, and the attaching of events to it.
 *
 * A target is processes and threads, cgroups, or whole CPUs. Attaching opens a list of probes at
 * each of its sites: every thread that exists, every cgroup, or the one site of the whole system.
 */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/quota.h"
#include "lib/base/snapshot.h"
#include "lib/base/table.h"
#include "lib/base/warnings.h"
#include "lib/proc/topology.h"
#include "lib/target/client_creds.h"

#include <linux/perf_event.h>

#define TARGET_CGROUPS_MAX 256

enum target_kind {
    TARGET_TASKS,
    TARGET_CGROUPS,
    TARGET_SYSTEM,
};

struct target_task {
    int32_t pid; /* in the daemon's namespace, as all pids in the engine are */
    int32_t tid; /* 0 for the whole process, with its descendants */
    uint64_t start_time;
};

struct target_cgroup {
    char *name;
    int fd;
    uint64_t inode;
};

struct target {
    enum target_kind kind;
    ARRAY(struct target_task) tasks;
    ARRAY(struct target_cgroup) cgroups;
    struct cpus cpus; /* those asked for, else all that are present; some may be offline */
    bool cpus_given;
    struct client_creds *creds; /* borrowed */
    _Atomic bool any_process;   /* the observer may watch processes that are not its own */
    /* Who is whose parent, shared by the attaches of one open, as it takes a read per process; or
     * NULL. */
    struct table *parents;
    bool
        awaits_exec; /* its tasks are about to exec, and their earlier children are no part of it */
};

void target_deinit(struct target *target);
/* Adds a process or a thread by its number in the observer's namespace, and checks access. */
MUST_CHECK int target_add_task(struct target *target, int32_t number, bool thread,
                               struct error *error);
/* Adds the cgroups that match a glob, or the cgroup of a systemd unit. */
MUST_CHECK int target_add_cgroups(struct target *target, const char *pattern, struct error *error);
MUST_CHECK int target_add_unit(struct target *target, const char *unit, struct error *error);
/* Whether the two are the same tasks, the same cgroups in the same order, or both the system. */
bool target_same(const struct target *a, const struct target *b);
void target_save(const struct target *target, struct snapshot *out);
MUST_CHECK int target_restore(struct target *target, struct snapshot_reader *in);

/*
 * Whether the kernel takes this attr here: 0, or its negative errno. `cpu` may be -1 for tasks.
 * Use it to tell unsupported events from the rest, since attaching is all or nothing.
 */
int target_try(const struct target *target, const struct perf_event_attr *attr, int cpu);
/* Whether an errno from opening an event means that this machine lacks the event. */
bool open_errno_is_unsupported(int r);
/* Turns any other errno from opening the event `name` into advice. Returns a negative errno. */
int open_errno_explain(int r, const char *name, struct error *error);

struct event_spec {
    struct perf_event_attr attr; /* `size` and `inherit` are set when attaching */
    int32_t cpu;                 /* -1: wherever a task runs */
    int32_t leader;              /* how many probes back its group's leader is; 0 for none */
    bool own_thread_only;        /* not inherited */
    bool migrates;      /* the kernel moves it off a CPU that goes offline, as with uncore units */
    const char *name;   /* for messages */
    const char *filter; /* a tracepoint filter; or NULL */
};

struct attach_point {
    int32_t pid, tid; /* -1 unless the target is tasks */
    int32_t cgroup;   /* an index into the target's cgroups, or -1 */
    char comm[16];
    int *fds; /* by probe; -1 where the probe's CPU is offline */
};

struct evlist {
    ARRAY(struct event_spec) specs;
    ARRAY(struct attach_point) points;
    bool attach_complete; /* every thread has each probe exactly once; if not, a note says so */
    bool has_left_out;    /* some descendants are not the observer's to watch; a note says so */
    struct charge fd_charge;
    struct arena arena;
};

/* Opens every probe at every site, or nothing. Never stops the target. */
MUST_CHECK int evlist_init(struct evlist *evlist, const struct target *target,
                           const struct event_spec *specs, size_t count,
                           const struct quotas *quotas, struct warnings *warnings,
                           struct error *error);
/* May take tens of milliseconds for each tracepoint. Takes all zeros. */
void evlist_deinit(struct evlist *evlist);
/* Opens afresh the probes of a CPU that has come back. Task targets never need it. */
MUST_CHECK int evlist_reopen_cpu(struct evlist *evlist, const struct target *target, int cpu);
/* Enables or disables one probe at every site, the copies that threads inherited included. */
MUST_CHECK int evlist_switch(struct evlist *evlist, size_t spec, bool enable);
void evlist_save(const struct evlist *evlist, struct snapshot *out);
MUST_CHECK int evlist_restore(struct evlist *evlist, struct snapshot_reader *in,
                              const struct quotas *quotas);
