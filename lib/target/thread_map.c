#include "lib/target/thread_map.h"

#define CHILDLESS_THREADS_MAX 256 /* asking more of them would take longer than it spares */

void thread_map_deinit(struct thread_map *thread_map) {
    array_deinit(&thread_map->threads);
    array_deinit(&thread_map->processes);
    table_deinit(&thread_map->parents);
    table_deinit(&thread_map->left_out);
}

/* Lists all processes, and adds the parent of each to the cache. */
static int read_parents(struct table *parents, struct pid_list *all_pids) {
    int r = proc_list_processes(all_pids);

    if (r < 0)
        return r;
    ARRAY_FOREACH (pid, all_pids) {
        struct proc_stat stat;

        if (table_get(parents, (uint32_t)*pid))
            continue;
        r = proc_read_stat(*pid, &stat);
        if (r == -ESRCH || r == -EACCES || r == -EPERM)
            continue;
        if (r < 0)
            return r;
        if (table_put(parents, (uint32_t)*pid, (uint64_t)stat.parent + 1) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int thread_map_add_process(struct thread_map *thread_map, struct table *added_pids,
                                  int32_t pid, bool named) {
    CLEANUP(array_cleanup) struct pid_list tids = {0};
    int r = proc_list_threads(pid, &tids);

    if (r < 0 && r != -ESRCH)
        return r;
    if (table_put(added_pids, (uint32_t)pid, 1) < 0 || array_push(&thread_map->processes, pid) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (tid, &tids)
        if (array_push(&thread_map->threads, (struct thread_map_thread){pid, *tid, named}) < 0)
            return -ENOMEM;
    return 0;
}

static int thread_map_add_descendants(struct thread_map *thread_map, struct table *added_pids,
                                      struct table *parents) {
    CLEANUP(array_cleanup) struct pid_list all_pids = {0};
    int r = read_parents(parents, &all_pids);

    if (r < 0)
        return r;
    /* A child's pid is mostly above its parent's, so this seldom takes more than two passes. */
    for (size_t known = 0; known < added_pids->count;) {
        known = added_pids->count;
        ARRAY_FOREACH (pid, &all_pids) {
            uint64_t parent = table_get(parents, (uint32_t)*pid);

            if (!parent || !table_get(added_pids, parent - 1) ||
                table_get(added_pids, (uint32_t)*pid) ||
                table_get(&thread_map->left_out, (uint32_t)*pid))
                continue;
            r = thread_map_add_process(thread_map, added_pids, *pid, false);
            if (r < 0)
                return r;
        }
    }
    return 0;
}

/*
 * Spares reading the parent of every process on the host. A list of children can miss some, but is
 * never empty in error. A thread that exits leaves its own to the leader, so that is read last.
 */
static bool thread_map_is_childless(const struct thread_map *thread_map) {
    struct proc_stat stat;

    if (thread_map->threads.count > CHILDLESS_THREADS_MAX)
        return false;
    for (size_t i = thread_map->threads.count; i-- > 0;)
        if (!proc_is_childless(thread_map->threads.items[i].tid))
            return false;
    ARRAY_FOREACH (pid, &thread_map->processes)
        if (proc_read_stat(*pid, &stat) < 0 || stat.exiting)
            return false;
    return true;
}

/* 1 if the task is still the one that was named, and not another with its number. */
static int task_exists(const struct target_task *task) {
    struct proc_stat stat;
    int r = proc_read_stat(task->tid ?: task->pid, &stat);

    if (r < 0)
        return r == -ESRCH ? 0 : r;
    return stat.start_time == task->start_time;
}

int thread_map_take(struct thread_map *thread_map, const struct target *target) {
    CLEANUP(table_deinit) struct table added_pids = {0};

    thread_map->threads.count = 0;
    thread_map->processes.count = 0;
    ARRAY_FOREACH (task, &target->tasks) {
        int r = task_exists(task);

        if (r > 0 && task->tid)
            r = array_push(&thread_map->threads,
                           (struct thread_map_thread){task->pid, task->tid, true});
        else if (r > 0)
            r = thread_map_add_process(thread_map, &added_pids, task->pid, true);
        if (r < 0)
            return r;
    }
    if (!added_pids.count || target->awaits_exec || thread_map_is_childless(thread_map))
        return 0;
    return thread_map_add_descendants(thread_map, &added_pids,
                                      target->parents ?: &thread_map->parents);
}
