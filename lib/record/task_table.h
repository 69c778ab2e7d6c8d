/*
 * The threads and processes of a session as of the record being read: their names, mappings and
 * standing with the observer. Records keep this current; /proc fills in what came before them.
 * For one thread at a time.
 */
#pragma once

#include "lib/base/warnings.h"
#include "lib/profile/store.h"
#include "lib/record/raw_sample.h"
#include "lib/target/target.h"

struct process {
    int32_t pid, parent;
    int32_t visible_pid; /* the observer's number for it */
    unsigned task_count;
    uint64_t era;
    struct maps *maps;
    struct maps *maps_before_exec; /* for samples that arrive late */
    uint64_t exec_time;
    struct dso *jit;
    uint64_t checked_in_round;
    bool withheld;
    bool lacks_maps; /* the thread that was asked had gone, so another is to be */
};

struct task {
    int32_t tid;
    struct process *process;
    struct task_identity identity;
    uint64_t era;
    uint64_t exited_at;      /* when that was learnt; or 0 */
    struct raw_sample *wait; /* how it left the CPU, while it is off it: a copy in `wait_memory` */
    struct buffer wait_memory;
    bool gave_no_maps;
};

/* Set the first three members and charge.meter, and zero the rest. */
struct tasks {
    const struct target *target; /* with no observer, /proc is left alone, as in a replay */
    struct resolver *resolver;
    struct warnings *warnings;
    struct charge charge;

    struct table by_tid, by_pid;
    struct task *recent;
    uint64_t era; /* what was learnt in an earlier one may have changed unseen */
    uint64_t round;
    bool short_of_memory;
    ARRAY(int32_t) exited;
    size_t living_at_audit;
};

void tasks_deinit(struct tasks *tasks);
/* Never reads /proc. */
static inline struct task *tasks_find(const struct tasks *tasks, int32_t tid) {
    return table_pointer(table_get(&tasks->by_tid, (uint32_t)tid));
}

/* Reads /proc if need be. NULL if out of memory. Valid until the next call that is not const. */
struct task *tasks_look_up(struct tasks *tasks, int32_t pid, int32_t tid);

/* The same, but quicker for the task of the record before. */
static inline struct task *tasks_get(struct tasks *tasks, int32_t pid, int32_t tid) {
    struct task *task = tasks->recent;

    return task && task->tid == tid && task->process->pid == pid ? task
                                                                 : tasks_look_up(tasks, pid, tid);
}

/*
 * Whether `tid` is still a thread of `pid` that the observer may watch. Ask after reading anything
 * of it from /proc, since its number may have gone to a stranger.
 */
bool tasks_vouch(const struct tasks *tasks, int32_t pid, int32_t tid);

/* Follows a FORK, EXIT, COMM, MMAP or MMAP2 record. */
void tasks_apply(struct tasks *tasks, const struct perf_event_header *header,
                 const struct record_sideband *record);
/* Records have been missed: everything is read from /proc again before its next use. */
void tasks_distrust(struct tasks *tasks);
/* Frees the tasks that exited a while ago. Call it every second or so. */
void tasks_sweep(struct tasks *tasks, uint64_t now);
/* Forgets a task's wait, if it has one. */
void task_end_wait(struct task *task);

/* Begins a round of records that have all been written already. */
static inline void tasks_begin_round(struct tasks *tasks) {
    tasks->round++;
}

void tasks_check(struct tasks *tasks, struct task *task);

/* Whether the observer may have this round's samples of a task. */
static inline bool tasks_permit(struct tasks *tasks, struct task *task) {
    if (task->process->checked_in_round != tasks->round)
        tasks_check(tasks, task);
    return !task->process->withheld;
}
