#include "lib/target/process_tree_hash.h"

#include "lib/target/thread_map.h"

#include <signal.h>

/* Adds a process to the hash. False if it may have left an orphan. */
static bool hash_process(uint64_t *hash, const struct target *target, int32_t pid) {
    struct proc_status status;
    struct proc_stat stat;

    if (proc_read_stat(pid, &stat) < 0 || proc_read_status(pid, &status) < 0 || stat.exiting ||
        status.ignored_signals >> (SIGCHLD - 1) & 1 ||
        may_access_task(target->creds, pid, target->any_process, NULL) < 0)
        return false;

    const uint64_t facts[] = {(uint64_t)pid,  stat.start_time, stat.reaped_faults,
                              status.uids[1], status.gids[1],  status.capabilities};

    *hash += hash_bytes(0, facts, sizeof(facts));
    return true;
}

bool process_tree_hash(uint64_t *hash, const struct target *target) {
    CLEANUP(target_deinit) struct target whole = {.kind = TARGET_TASKS, .parents = target->parents};
    CLEANUP(thread_map_deinit) struct thread_map thread_map = {0};
    bool has_threads = false;

    *hash = 0;
    ARRAY_FOREACH (task, &target->tasks) {
        struct proc_stat process;

        has_threads |= task->tid != 0;
        if (proc_read_stat(task->pid, &process) < 0 ||
            array_push(&whole.tasks, (struct target_task){task->pid, 0, process.start_time}) < 0)
            return false;
    }
    if (thread_map_take(&thread_map, &whole) < 0)
        return false;
    ARRAY_FOREACH (pid, &thread_map.processes)
        if (!hash_process(hash, target, *pid))
            return false;
    /* Old events cover a thread's children and new ones would not, so there must be none. */
    ARRAY_FOREACH (thread, &thread_map.threads)
        *hash += has_threads ? hash_bytes(0, &thread->tid, sizeof(thread->tid)) : 0;
    return true;
}
