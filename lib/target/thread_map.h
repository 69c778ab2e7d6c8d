/* The threads that a target has at one moment, those of its descendants included. */
#pragma once

#include "lib/base/table.h"
#include "lib/proc/proc.h"
#include "lib/target/target.h"

struct thread_map_thread {
    int32_t pid, tid;
    bool named; /* its process, or it, is one that the target names */
};

/* All zeros is empty. */
struct thread_map {
    ARRAY(struct thread_map_thread) threads;
    struct pid_list processes; /* those taken whole, parents before their children */
    struct table parents;      /* by pid, plus 1; unless the target has such a table */
    struct table left_out;     /* pids to skip, with their descendants */
};

void thread_map_deinit(struct thread_map *thread_map);
/* Replaces `threads` and `processes`. Tasks that have exited are simply absent. */
MUST_CHECK int thread_map_take(struct thread_map *thread_map, const struct target *target);
