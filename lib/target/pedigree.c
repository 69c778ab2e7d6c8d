#include "lib/target/pedigree.h"

#include "lib/target/census.h"

#include <signal.h>

/* Adds a process to the digest. False if it may have left an orphan. */
static bool pedigree_add(struct pedigree *pedigree, const struct target *target, int32_t pid,
                         uint64_t horizon) {
    struct proc_status status;
    struct proc_stat stat;

    if (proc_read_stat(pid, &stat) < 0 || proc_read_status(pid, &status) < 0 || stat.exiting ||
        status.ignored_signals >> (SIGCHLD - 1) & 1 ||
        observer_check(target->observer, pid, target->any_process, NULL) < 0)
        return false;
    if (stat.start_time > horizon)
        return !stat.reaped_faults;

    const uint64_t facts[] = {(uint64_t)pid,  stat.start_time, stat.reaped_faults,
                              status.uids[1], status.gids[1],  status.capabilities};

    pedigree->digest += hash_bytes(0, facts, sizeof(facts));
    pedigree->newest = MAX(pedigree->newest, stat.start_time);
    return true;
}

static bool pedigree_survey(struct pedigree *pedigree, const struct target *target,
                            uint64_t horizon) {
    CLEANUP(target_deinit) struct target whole = {.kind = TARGET_TASKS, .parents = target->parents};
    CLEANUP(census_deinit) struct census census = {.target = &whole};
    bool has_threads = false;

    *pedigree = (struct pedigree){0};
    ARRAY_FOREACH (task, &target->tasks) {
        struct proc_stat process;

        has_threads |= task->tid != 0;
        if (proc_read_stat(task->pid, &process) < 0 ||
            array_push(&whole.tasks, (struct target_task){task->pid, 0, process.start_time}) < 0)
            return false;
    }
    if (census_take(&census) < 0)
        return false;
    ARRAY_FOREACH (pid, &census.processes)
        if (!pedigree_add(pedigree, target, *pid, horizon))
            return false;
    /* A thread's heirs are covered by old events and not by new ones, so there must be none. */
    ARRAY_FOREACH (thread, &census.threads)
        pedigree->digest += has_threads ? hash_bytes(0, &thread->tid, sizeof(thread->tid)) : 0;
    return true;
}

bool pedigree_take(struct pedigree *pedigree, const struct target *target) {
    return pedigree_survey(pedigree, target, UINT64_MAX);
}

bool pedigree_holds(const struct pedigree *pedigree, const struct target *target) {
    struct pedigree now;

    return pedigree_survey(&now, target, pedigree->newest) && now.digest == pedigree->digest;
}
