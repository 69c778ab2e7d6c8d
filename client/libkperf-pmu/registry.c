/*
 * Descriptors. Each task has a connection of its own, so that no task waits for another, and a
 * descriptor's number is never used again, so that a closed one cannot name a newer task.
 */
#include "client/libkperf-pmu/internal.h"

#include <limits.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct table tasks; /* by descriptor */
static int last_descriptor;
static int last_inherited; /* descriptors up to this are the parent's */

static void before_fork(void) {
    pthread_mutex_lock(&lock);
}

static void after_fork(void) {
    pthread_mutex_unlock(&lock);
}

/*
 * The child closes its copies of the connections, which would keep the parent's sessions alive. A
 * task that another thread was using may be half changed, and is left until exec or exit.
 */
static void after_fork_in_child(void) {
    TABLE_FOREACH (slot, &tasks) {
        struct pmu_task *task = table_pointer(slot->value);

        if (slot->key > (uint64_t)last_inherited && task->references == 1)
            task_free(task);
    }
    last_inherited = last_descriptor;
    after_fork();
}

static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

pthread_mutex_t *registry_lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    return &lock;
}

int connect_client(struct kperf **client) {
    int r = kperf_new(client);

    if (r < 0)
        return fail_client(NULL, r, UNKNOWN_ERROR);
    r = kperf_connect(*client, NULL);
    return r < 0 ? fail_client(*client, r, UNKNOWN_ERROR) : 0;
}

int registry_add(struct pmu_task *task) {
    LOCK_SCOPE(registry_lock());

    if (last_descriptor == INT_MAX)
        return fail(LIBPERF_ERR_NO_AVAIL_PD, "This program has used every descriptor.");
    if (table_put(&tasks, (uint64_t)last_descriptor + 1, (uintptr_t)task) < 0)
        return fail_memory();
    return ++last_descriptor;
}

struct pmu_task *registry_find(int pd, bool remove) {
    LOCK_SCOPE(registry_lock());
    struct pmu_task *task =
        pd > last_inherited ? table_pointer(table_get(&tasks, (uint64_t)pd)) : NULL;

    if (!task)
        fail(LIBPERF_ERR_INVALID_PD, "%d is not a descriptor that this process has open.", pd);
    else if (remove)
        table_remove(&tasks, (uint64_t)pd, 0);
    else
        task->references++;
    return task;
}

void task_unref(struct pmu_task *task) {
    pthread_mutex_lock(registry_lock());
    bool last = --task->references == 0;
    pthread_mutex_unlock(&lock);

    if (last) {
        /* An explicit Close, so that the quota is free again when PmuClose returns. */
        kperf_reader_free(TAKE_PTR(task->reader));
        kperf_session_close(TAKE_PTR(task->session));
        task_free(task);
    }
}
