/* What a session measures: processes and threads, cgroups, or whole CPUs. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/quota.h"
#include "lib/base/snapshot.h"
#include "lib/base/table.h"
#include "lib/base/warnings.h"
#include "lib/proc/topology.h"
#include "lib/target/client_creds.h"

#include <linux/perf_event.h>

struct event_spec;

#define TARGET_CGROUPS_MAX 256

enum target_kind {
    TARGET_TASKS,
    TARGET_CGROUPS,
    TARGET_SYSTEM,
};

struct target_task {
    int32_t pid; /* in the daemon's namespace, as all pids in lib/ are */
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
    _Atomic bool any_process;   /* the client may access processes that are not its own */
    bool awaits_exec; /* its tasks are about to exec; their earlier children are not part of it */
    /* A cache of parent pids for the attaches of one open, as each costs a read; or NULL. */
    struct table *parents;
    struct open_need *need; /* likewise only during an open; or NULL */
};

void target_deinit(struct target *target);
/* Adds a process or a thread by its number in the client's pid namespace, and checks access. */
MUST_CHECK int target_add_task(struct target *target, int32_t number, bool thread,
                               struct error *error);
/* Adds the cgroups that match a glob, or the cgroup of a systemd unit. */
MUST_CHECK int target_add_cgroups(struct target *target, const char *pattern, struct error *error);
MUST_CHECK int target_add_unit(struct target *target, const char *unit, struct error *error);
/* Whether it has been removed. One that is made again under its name is another. */
bool target_cgroup_is_gone(const struct target_cgroup *cgroup);
/* Whether the target is cgroups, and all of them have been removed. */
bool target_cgroups_are_gone(const struct target *target);
/* Whether the two are the same tasks, the same cgroups in the same order, or both the system. */
bool target_same(const struct target *a, const struct target *b);
void target_save(const struct target *target, struct snapshot *out);
MUST_CHECK int target_restore(struct target *target, struct snapshot_reader *in);

/*
 * Whether the kernel takes this attr here: 0, or its negative errno. `cpu` may be -1 for tasks.
 * Use it to tell unsupported events from the rest, since attaching is all or nothing.
 */
int target_try(const struct target *target, const struct perf_event_attr *attr, int cpu);
/* False only if the kernel refuses these specs as one group: too large, or on two PMUs. */
bool target_takes_group(const struct target *target, const struct event_spec *specs, size_t count);

/* Whether the perf_event controller is on a v1 hierarchy. */
bool cgroups_are_v1(void);
#define CGROUP_V1_REMEDY                                                  \
    "Name the unit's processes, or boot with cgroup_no_v1=perf_event or " \
    "systemd.unified_cgroup_hierarchy=1."
