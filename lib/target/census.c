#include "lib/target/census.h"

void census_deinit(struct census *census) {
    array_deinit(&census->threads);
    array_deinit(&census->processes);
    table_deinit(&census->parents);
    table_deinit(&census->left_out);
}

static struct table *census_parents(struct census *census) {
    return census->target->parents ?: &census->parents;
}

static int census_learn_parents(struct census *census, struct pid_list *everyone) {
    int r = proc_list_processes(everyone);

    if (r < 0)
        return r;
    ARRAY_FOREACH (pid, everyone) {
        struct proc_stat stat;

        if (table_get(census_parents(census), (uint32_t)*pid))
            continue;
        r = proc_read_stat(*pid, &stat);
        if (r == 0)
            r = table_put(census_parents(census), (uint32_t)*pid, (uint64_t)stat.parent + 1);
        if (r < 0 && r != -ESRCH && r != -EACCES && r != -EPERM)
            return r;
    }
    return 0;
}

static int census_add_process(struct census *census, struct table *members, int32_t pid,
                              bool named) {
    CLEANUP(array_cleanup) struct pid_list tids = {0};
    int r = proc_list_threads(pid, &tids);

    if (r < 0 && r != -ESRCH)
        return r;
    if (table_put(members, (uint32_t)pid, 1) < 0 || array_push(&census->processes, pid) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (tid, &tids)
        if (array_push(&census->threads, (struct census_thread){pid, *tid, named}) < 0)
            return -ENOMEM;
    return 0;
}

static int census_add_descendants(struct census *census, struct table *members) {
    CLEANUP(array_cleanup) struct pid_list everyone = {0};
    int r = census_learn_parents(census, &everyone);

    /* A child's pid is mostly above its parent's, so this seldom takes more than two passes. */
    for (size_t known = 0; r == 0 && known < members->count;) {
        known = members->count;
        ARRAY_FOREACH (pid, &everyone) {
            uint64_t parent = table_get(census_parents(census), (uint32_t)*pid);

            if (r == 0 && parent && table_get(members, parent - 1) &&
                !table_get(members, (uint32_t)*pid) &&
                !table_get(&census->left_out, (uint32_t)*pid))
                r = census_add_process(census, members, *pid, false);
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

int census_take(struct census *census) {
    CLEANUP(table_deinit) struct table members = {0};
    const struct target *target = census->target;

    census->threads.count = 0;
    census->processes.count = 0;
    ARRAY_FOREACH (task, &target->tasks) {
        int r = task_lives(task);

        if (r > 0 && task->tid)
            r = array_push(&census->threads, (struct census_thread){task->pid, task->tid, true});
        else if (r > 0)
            r = census_add_process(census, &members, task->pid, true);
        if (r < 0)
            return r;
    }
    return members.count && !target->awaits_exec ? census_add_descendants(census, &members) : 0;
}
