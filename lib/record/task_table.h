/*
 * The threads and processes of a session as of the record being read: their names, their maps and
 * whether the client may sample them. Records keep this current; /proc fills in what came before
 * them. For one thread at a time.
 */
#pragma once

#include "lib/record/raw_sample.h"
#include "lib/record/sampler_config.h"

struct sampled_process {
    int32_t pid, parent;
    int32_t client_pid; /* in the client's pid namespace */
    unsigned task_count;
    uint64_t generation;
    struct maps *maps;
    struct maps *maps_before_exec; /* for samples that arrive late */
    uint64_t exec_time;
    uint64_t image; /* changes whenever the maps are begun anew; never reused */
    struct dso *jit;
    uint64_t checked_in_round;
    bool denied;
    bool lacks_maps; /* one thread's maps were unreadable, so another's are to be read */
};

struct sampled_task {
    int32_t tid;
    struct sampled_process *process;
    struct task_identity identity;
    uint64_t generation;
    uint64_t exited_at;      /* when the exit was seen; or 0 */
    struct raw_sample *wait; /* how it left the CPU, while it is off it: a copy in `wait_memory` */
    struct buffer wait_memory;
    uint64_t running_since; /* its time on the CPU is accounted for up to here; 0 while off it */
    uint64_t unsampled_ns;  /* on the CPU, and in no sample's period yet */
    bool maps_unreadable;
};

struct task_table {
    const struct target *target; /* without creds, /proc is not read, as in a replay */
    struct resolver *resolver;
    struct warnings *warnings;
    struct charge charge;

    struct table by_tid, by_pid;
    struct sampled_task *recent;
    uint64_t generation; /* entries loaded in an earlier one may be stale */
    uint64_t round;
    bool short_of_memory;
    ARRAY(int32_t) exited;
    size_t living_at_scan;
};

void task_table_init(struct task_table *tasks, const struct sampler_config *config);
void task_table_deinit(struct task_table *tasks);
/* Never reads /proc. */
static inline struct sampled_task *task_table_find(const struct task_table *tasks, int32_t tid) {
    return table_pointer(table_get(&tasks->by_tid, (uint32_t)tid));
}

static inline bool task_needs_maps(const struct task_table *tasks,
                                   const struct sampled_task *task) {
    return task->process->generation <= tasks->generation ||
           (task->process->lacks_maps && !task->maps_unreadable);
}

/* Reads /proc if need be. NULL if out of memory. Valid until the next call that is not const. */
struct sampled_task *task_table_lookup(struct task_table *tasks, int32_t pid, int32_t tid);

/* The same, but quicker for the task of the record before. */
static inline struct sampled_task *task_table_get(struct task_table *tasks, int32_t pid,
                                                  int32_t tid) {
    struct sampled_task *task = tasks->recent;

    return task && task->tid == tid && task->process->pid == pid
               ? task
               : task_table_lookup(tasks, pid, tid);
}

/* Whether task_table_get would read nothing. If so, that call then takes its quick way. */
static inline bool task_table_has_loaded(struct task_table *tasks, int32_t pid, int32_t tid) {
    struct sampled_task *task = tasks->recent;

    if (task && task->tid == tid && task->process->pid == pid)
        return true;
    task = task_table_find(tasks, tid);
    if (!task || task->process->pid != pid || task->generation <= tasks->generation ||
        task_needs_maps(tasks, task))
        return false;
    tasks->recent = task;
    return true;
}

/*
 * Whether `tid` is still a thread of `pid` that the client may access. Ask after reading anything
 * of it from /proc, since the tid may have been reused by another user's task.
 */
bool task_table_recheck(const struct task_table *tasks, int32_t pid, int32_t tid);

/* Applies a FORK, EXIT, COMM, MMAP or MMAP2 record. */
void task_table_apply(struct task_table *tasks, const struct perf_event_header *header,
                      const struct record_sideband *record);
/* Records have been missed: everything is read from /proc again before its next use. */
void task_table_invalidate(struct task_table *tasks);
/* Frees the tasks that exited a while ago. Call it every second or so. */
void task_table_sweep(struct task_table *tasks, uint64_t now);
/* Forgets a task's wait, if it has one. */
void task_end_wait(struct sampled_task *task);

/* Begins a round of records that have all been written already. */
static inline void task_table_begin_round(struct task_table *tasks) {
    tasks->round++;
}

void task_table_check_access(struct task_table *tasks, struct sampled_task *task);

/* Whether the client may have this round's samples of a task. */
static inline bool task_table_is_allowed(struct task_table *tasks, struct sampled_task *task) {
    if (task->process->checked_in_round != tasks->round)
        task_table_check_access(tasks, task);
    return !task->process->denied;
}
