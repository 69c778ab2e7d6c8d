/* Facts about tasks, from /proc. A task that is gone gives -ESRCH. Safe from any thread. */
#pragma once

#include "lib/base/array.h"
#include "lib/base/buffer.h"
#include "lib/privileged.h"
#include "lib/proc/cpu_times.h"

#include <sys/types.h>

#define PID_LEVELS_MAX 33

struct pid_list {
    int32_t *items; /* as ARRAY(int32_t) */
    size_t count;
    size_t capacity;
};

struct proc_status {
    char state;
    int32_t pid; /* the process */
    uid_t uids[3];
    gid_t gids[3];
    uid_t file_owner;      /* root, when the task is not dumpable or has no memory left */
    bool has_memory;       /* false in kernel threads, and from some way into an exit */
    uint64_t capabilities; /* permitted */
    uint64_t ignored_signals;
    uint64_t switches;
    int32_t tids[PID_LEVELS_MAX]; /* in the daemon's pid namespace, then in each below it */
    unsigned levels;
};

struct proc_stat {
    char comm[16];
    char state;
    int32_t parent;
    bool exiting;
    uint64_t reaped_faults; /* of the children that it has waited for */
    struct cpu_times times; /* with those children's */
    uint64_t cpu_ticks;
    uint64_t start_time;
};

/* Opens the file directly where that is allowed, else through the privileged call. */
int proc_open(int32_t tid, enum proc_file file);
/* Appends the file to `out`, with a NUL after it. Reading maps can block on the task. */
MUST_CHECK int proc_read(int32_t tid, enum proc_file file, size_t limit, struct buffer *out);
MUST_CHECK int proc_read_status(int32_t tid, struct proc_status *status);
MUST_CHECK int proc_read_stat(int32_t tid, struct proc_stat *stat);
/* The same from an open stat file, which stays with its task whoever gets the pid next. */
MUST_CHECK int proc_reread_stat(int fd, struct proc_stat *stat);
/* False also if that cannot be seen, as under hidepid or without CONFIG_PROC_CHILDREN. */
bool proc_is_childless(int32_t tid);
/* These append. A listing can miss tasks if others exit while it is made. */
MUST_CHECK int proc_list_threads(int32_t pid, struct pid_list *tids);
MUST_CHECK int proc_list_processes(struct pid_list *pids);
