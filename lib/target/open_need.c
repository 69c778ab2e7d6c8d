#include "lib/target/open_need.h"

#include "lib/perf/ring.h"
#include "lib/target/thread_map.h"

static bool quota_refuses(struct quota *quota, uint64_t amount, struct error *error) {
    CLEANUP(charge_deinit) struct charge trial = {.quota = quota};

    return charge_set(&trial, amount, error) < 0;
}

void open_need_explain(const struct open_need *need, const struct target *target,
                       const struct quotas *quotas, struct error *error) {
    CLEANUP(thread_map_deinit) struct thread_map map = {0};
    bool tasks = target->kind == TARGET_TASKS;

    if (!need->known || (tasks && thread_map_take(&map, target) < 0))
        return;

    uint64_t points = tasks ? map.threads.count : MAX(target->cgroups.count, 1);
    uint64_t processes = map.processes.count;

    ARRAY_FOREACH (task, &target->tasks)
        processes += task->tid != 0;

    /* The monitor has an event on each thread, a mapped one on each process, and an epoll fd. */
    uint64_t fds = need->fds + points * (need->fds_per_point + tasks) + processes + tasks;
    /* An attach maps a second one on each process, to watch for an exec. */
    uint64_t ring_bytes =
        need->ring_bytes + (target->any_process ? 1 : 2) * processes * RING_CHARGE_MIN;

    if (!quota_refuses(quotas->fds, fds, error))
        quota_refuses(quotas->ring_bytes, ring_bytes, error);
}
