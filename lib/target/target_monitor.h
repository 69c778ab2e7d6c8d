/*
 * Watches over a target of tasks: when the last of them has exited, and whether its processes are
 * still the observer's to watch. For one thread at a time.
 */
#pragma once

#include "lib/target/target.h"
#include "lib/target/task_exit_event.h"

/* A process that existed at the attach. Those born later have only what they inherited. */
struct target_process {
    int32_t pid;
    int32_t tid; /* the thread that the sentinel is on */
    uint64_t start_time;
    uint64_t credentials; /* a digest, to tell a privileged exec from an exit */
    struct task_exit_event exit_event;
};

struct target_monitor {
    int fd; /* polls readable when liveness_update has something to do; -1 if there is no watch */
    /* One inherited event per thread, which hangs up when the thread and its heirs are all gone. */
    struct evlist tree_exit_events;
    struct ring watched; /* of the last lifeline: they are waited for one at a time */
    ARRAY(struct target_process) members;
    struct charge fd_charge;
    const struct quotas *quotas;
    bool detached; /* the kernel took the events off a process that execed a privileged program */
};

#define TARGET_MONITOR_NONE ((struct target_monitor){.fd = -1})

MUST_CHECK int target_monitor_init(struct target_monitor *monitor, const struct target *target,
                                   const struct quotas *quotas, struct error *error);
/* Gives up everything but `fd` and `detached`, when there is nothing more to watch for. */
void target_monitor_end(struct target_monitor *monitor);
void target_monitor_deinit(struct target_monitor *monitor);
/* Whether anything of the target is left. */
bool target_monitor_update(struct target_monitor *monitor);
/* True at once if the members are plainly the observer's own; if false, ask liveness_check. */
bool target_monitor_plainly_owned(const struct target_monitor *monitor,
                                  const struct client_creds *creds);
/* -EACCES if a member is not the observer's own. */
MUST_CHECK int target_monitor_check(struct target_monitor *monitor,
                                    const struct client_creds *creds, struct error *error);

void target_monitor_save(const struct target_monitor *monitor, struct snapshot *out);
MUST_CHECK int target_monitor_restore(struct target_monitor *monitor, struct snapshot_reader *in,
                                      const struct quotas *quotas);
