#include "lib/target/thread_map.h"

void thread_map_deinit(struct thread_map *thread_map) {
    array_deinit(&thread_map->threads);
    array_deinit(&thread_map->processes);
    table_deinit(&thread_map->parents);
    table_deinit(&thread_map->left_out);
}

static struct table *thread_map_parents(struct thread_map *thread_map) {
    return thread_map->target->parents ?: &thread_map->parents;
}

static int thread_map_learn_parents(struct thread_map *thread_map, struct pid_list *everyone) {
    int r = proc_list_processes(everyone);

    if (r < 0)
        return r;
    ARRAY_FOREACH (pid, everyone) {
        struct proc_stat stat;

        if (table_get(thread_map_parents(thread_map), (uint32_t)*pid))
            continue;
        r = proc_read_stat(*pid, &stat);
        if (r == 0)
            r = table_put(thread_map_parents(thread_map), (uint32_t)*pid,
                          (uint64_t)stat.parent + 1);
        if (r < 0 && r != -ESRCH && r != -EACCES && r != -EPERM)
            return r;
    }
    return 0;
}

static int thread_map_add_process(struct thread_map *thread_map, struct table *members, int32_t pid,
                                  bool named) {
    CLEANUP(array_cleanup) struct pid_list tids = {0};
    int r = proc_list_threads(pid, &tids);

    if (r < 0 && r != -ESRCH)
        return r;
    if (table_put(members, (uint32_t)pid, 1) < 0 || array_push(&thread_map->processes, pid) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (tid, &tids)
        if (array_push(&thread_map->threads, (struct thread_map_thread){pid, *tid, named}) < 0)
            return -ENOMEM;
    return 0;
}

static int thread_map_add_descendants(struct thread_map *thread_map, struct table *members) {
    CLEANUP(array_cleanup) struct pid_list everyone = {0};
    int r = thread_map_learn_parents(thread_map, &everyone);

    /* A child's pid is mostly above its parent's, so this seldom takes more than two passes. */
    for (size_t known = 0; r == 0 && known < members->count;) {
        known = members->count;
        ARRAY_FOREACH (pid, &everyone) {
            uint64_t parent = table_get(thread_map_parents(thread_map), (uint32_t)*pid);

            if (r == 0 && parent && table_get(members, parent - 1) &&
                !table_get(members, (uint32_t)*pid) &&
                !table_get(&thread_map->left_out, (uint32_t)*pid))
                r = thread_map_add_process(thread_map, members, *pid, false);
        }
    }
    return r;
}

/* 1 if the task is still the one that was named, and not another with its number. */
static int task_lives(const struct target_task *task) {
    struct proc_stat stat;
    int r = proc_read_stat(task->tid ?: task->pid, &stat);

    if (r < 0)
        return r == -ESRCH ? 0 : r;
    return stat.start_time == task->start_time;
}

int thread_map_take(struct thread_map *thread_map) {
    CLEANUP(table_deinit) struct table members = {0};
    const struct target *target = thread_map->target;

    thread_map->threads.count = 0;
    thread_map->processes.count = 0;
    ARRAY_FOREACH (task, &target->tasks) {
        int r = task_lives(task);

        if (r > 0 && task->tid)
            r = array_push(&thread_map->threads,
                           (struct thread_map_thread){task->pid, task->tid, true});
        else if (r > 0)
            r = thread_map_add_process(thread_map, &members, task->pid, true);
        if (r < 0)
            return r;
    }
    return members.count && !target->awaits_exec ? thread_map_add_descendants(thread_map, &members)
                                                 : 0;
}
