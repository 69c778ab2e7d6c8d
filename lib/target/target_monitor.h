/*
 * Watches a target of tasks: for the exit of the last of them, and for whether the client may still
 * access its processes. For one thread at a time.
 */
#pragma once

#include "lib/target/evlist.h"
#include "lib/target/task_exit_event.h"

/* A process that existed at the attach. Those forked later have only what they inherited. */
struct target_process {
    int32_t pid;
    int32_t tid; /* the thread that `exit_event` is on */
    uint64_t start_time;
    uint64_t credentials; /* a hash, to tell a privileged exec from an exit */
    uint64_t ids;         /* the same hash without the capabilities */
    bool sets_ids;        /* it had the capabilities to change its ids itself */
    struct task_exit_event exit_event;
};

struct target_monitor {
    int fd; /* readable when target_monitor_update has something to do; -1 if unused */
    /* An inherited dummy event per thread: POLLHUP once it and all its children have exited. */
    struct evlist tree_exit_events;
    struct ring tree_exit_ring; /* of the last of those: they are polled one at a time */
    ARRAY(struct target_process) processes;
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
bool target_monitor_update(struct target_monitor *monitor, const struct client_creds *creds);
/* One system call per process. True if all are the client's own; if false, do the full check. */
bool target_monitor_check_quickly(const struct target_monitor *monitor,
                                  const struct client_creds *creds);
/* -EACCES if a process is not the client's own. */
MUST_CHECK int target_monitor_check(struct target_monitor *monitor,
                                    const struct client_creds *creds, struct error *error);

void target_monitor_save(const struct target_monitor *monitor, struct snapshot *out);
MUST_CHECK int target_monitor_restore(struct target_monitor *monitor, struct snapshot_reader *in,
                                      const struct quotas *quotas);
