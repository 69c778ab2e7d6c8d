/* Timed collection. No lock is held during the wait, so other threads can read, stop or close. */
#include "client/libkperf-pmu/internal.h"
#include "lib/base/clock.h"

#include <poll.h>
#include <sys/eventfd.h>

#define INTERVAL_MIN_MS 100

struct collect_task {
    struct pmu_task *task;
    struct kperf_watch *watch;
    bool joined;
};

struct pmu_collect {
    struct collect_task *tasks;
    struct pollfd *fds; /* a task's is -1 once its targets have exited; then comes `wake_fd` */
    size_t count;
    int wake_fd;
};

static void collect_deinit(struct pmu_collect *collect) {
    for (size_t i = 0; collect->tasks && i < collect->count && collect->tasks[i].task; i++) {
        struct collect_task *task_ref = &collect->tasks[i];

        pthread_mutex_lock(&task_ref->task->lock);
        kperf_watch_free(task_ref->watch);
        if (task_ref->joined)
            task_ref->task->wake_fd = -1;
        pthread_mutex_unlock(&task_ref->task->lock);
        task_unref(task_ref->task);
    }
    closep(&collect->wake_fd);
    free(collect->tasks);
    free(collect->fds);
}

static int join(struct pmu_collect *collect, size_t index, int pd) {
    struct collect_task *task_ref = &collect->tasks[index];
    struct pmu_task *task = task_ref->task = registry_find(pd, false);

    if (!task)
        return -1;

    LOCK_SCOPE(&task->lock);
    if (task->closed)
        return fail(LIBPERF_ERR_INVALID_PD, "Descriptor %d has just been closed.", pd);
    if (task->wake_fd >= 0)
        return fail(LIBPERF_ERR_DEVICE_BUSY, "Descriptor %d is already in a collect.", pd);
    task_ref->joined = true;
    task->wake_fd = collect->wake_fd;
    collect->fds[index].fd = -1;
    if (task->user_access.self)
        return 0;

    int r = kperf_watch_new(&task->session, 1, &task_ref->watch);
    if (r < 0)
        return fail_client(task->client, r, UNKNOWN_ERROR);
    collect->fds[index] = (struct pollfd){.fd = kperf_watch_fd(task_ref->watch), .events = POLLIN};
    return 0;
}

static int set_enabled(struct collect_task *task_ref, bool enabled) {
    LOCK_SCOPE(&task_ref->task->lock);
    return enabled ? task_enable(task_ref->task) : task_disable(task_ref->task);
}

/* 1 if the task's targets have exited. */
static int has_ended(struct collect_task *task_ref) {
    LOCK_SCOPE(&task_ref->task->lock);

    for (;;) {
        enum kperf_state state;
        size_t index;
        int r = kperf_watch_next(task_ref->watch, 0, &index, &state);

        if (r < 0)
            return r == -EAGAIN ? 0 : fail_client(task_ref->task->client, r, UNKNOWN_ERROR);
        if (state == KPERF_STATE_FINISHED || state == KPERF_STATE_REVOKED)
            return 1;
    }
}

static int wait_for_end(struct pmu_collect *collect, int milliseconds) {
    uint64_t deadline = clock_now_ns() + (uint64_t)milliseconds * NS_PER_MS;

    for (size_t left = collect->count; left;) {
        uint64_t now = clock_now_ns();
        struct timespec span = clock_timespec(deadline - MIN(now, deadline));
        int ready = ppoll(collect->fds, collect->count + 1, milliseconds < 0 ? NULL : &span, NULL);

        if (ready < 0 && errno != EINTR)
            return fail_memory();
        if (ready == 0 || (ready > 0 && collect->fds[collect->count].revents))
            break;
        for (size_t i = 0; ready > 0 && i < collect->count; i++) {
            int ended = collect->fds[i].revents ? has_ended(&collect->tasks[i]) : 0;

            if (ended < 0)
                return -1;
            if (ended) {
                collect->fds[i].fd = -1;
                left--;
            }
        }
    }
    return 0;
}

int PmuCollectV(int *pd, unsigned len, int milliseconds) {
    status_clear();
    if (!pd || len == 0)
        return fail(LIBPERF_ERR_INVALID_PD, "There is no descriptor to collect on.");
    if (milliseconds < -1)
        return fail(LIBPERF_ERR_INVALID_TIME, "%d ms is no time to collect for; -1 is no limit.",
                    milliseconds);

    CLEANUP(collect_deinit) struct pmu_collect collect = {.count = len};
    collect.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (collect.wake_fd < 0)
        return fail_client(NULL, negative_errno(), UNKNOWN_ERROR);
    collect.tasks = calloc(len, sizeof(*collect.tasks));
    collect.fds = calloc((size_t)len + 1, sizeof(*collect.fds));
    if (!collect.tasks || !collect.fds)
        return fail_memory();
    collect.fds[len] = (struct pollfd){.fd = collect.wake_fd, .events = POLLIN};

    for (size_t i = 0; i < len; i++)
        if (join(&collect, i, pd[i]) < 0)
            return -1;

    size_t enabled = 0;
    while (enabled < len && set_enabled(&collect.tasks[enabled], true) == 0)
        enabled++;

    int r = enabled < len ? -1 : wait_for_end(&collect, milliseconds);
    for (size_t i = 0; i < enabled; i++)
        if (set_enabled(&collect.tasks[i], false) < 0)
            r = -1;
    return r;
}

int(PmuCollect)(int pd, int milliseconds, unsigned interval) {
    if (interval < INTERVAL_MIN_MS)
        return fail(LIBPERF_ERR_INVALID_TIME, "The interval is %u ms, and the least is %d.",
                    interval, INTERVAL_MIN_MS);
    return PmuCollectV(&pd, 1, milliseconds);
}
