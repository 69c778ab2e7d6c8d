/* Timed collection. No lock is held during the wait, so other threads can read, stop or close. */
#include "client/libkperf-pmu/internal.h"
#include "lib/base/clock.h"

#include <poll.h>
#include <sys/eventfd.h>

#define INTERVAL_MIN_MS 100

struct member {
    struct task *task;
    struct kperf_watch *watch;
    bool joined, enabled;
};

struct collect {
    struct member *members;
    struct pollfd *fds; /* a member's is -1 once its targets have exited; then comes `wake_fd` */
    size_t count;
    int wake_fd;
};

static void collect_deinit(struct collect *collect) {
    for (size_t i = 0; collect->members && i < collect->count && collect->members[i].task; i++) {
        struct member *member = &collect->members[i];

        pthread_mutex_lock(&member->task->lock);
        kperf_watch_free(member->watch);
        if (member->joined)
            member->task->wake_fd = -1;
        pthread_mutex_unlock(&member->task->lock);
        task_unref(member->task);
    }
    closep(&collect->wake_fd);
    free(collect->members);
    free(collect->fds);
}

static int join(struct collect *collect, size_t index, int pd) {
    struct member *member = &collect->members[index];
    struct task *task = member->task = registry_find(pd, false);

    if (!task)
        return -1;

    LOCK_SCOPE(&task->lock);
    if (task->closed)
        return fail(LIBPERF_ERR_INVALID_PD, "Descriptor %d has just been closed.", pd);
    if (task->wake_fd >= 0)
        return fail(LIBPERF_ERR_DEVICE_BUSY, "Descriptor %d is already in a collect.", pd);
    member->joined = true;
    task->wake_fd = collect->wake_fd;

    int r = kperf_watch_new(&task->session, 1, &member->watch);
    if (r < 0)
        return fail_client(task->client, r, UNKNOWN_ERROR);
    collect->fds[index] = (struct pollfd){.fd = kperf_watch_fd(member->watch), .events = POLLIN};
    return 0;
}

static int set_enabled(struct member *member, bool enabled) {
    LOCK_SCOPE(&member->task->lock);
    int r = enabled ? task_enable(member->task) : task_disable(member->task);

    member->enabled = enabled && r == 0;
    return r;
}

/* 1 if the member's targets have exited. */
static int has_ended(struct member *member) {
    LOCK_SCOPE(&member->task->lock);

    for (;;) {
        enum kperf_state state;
        size_t index;
        int r = kperf_watch_next(member->watch, 0, &index, &state);

        if (r < 0)
            return r == -EAGAIN ? 0 : fail_client(member->task->client, r, UNKNOWN_ERROR);
        if (state == KPERF_STATE_FINISHED || state == KPERF_STATE_REVOKED)
            return 1;
    }
}

static int wait_for_end(struct collect *collect, int milliseconds) {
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
            int ended = collect->fds[i].revents ? has_ended(&collect->members[i]) : 0;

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

    CLEANUP(collect_deinit) struct collect collect = {.count = len};
    collect.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (collect.wake_fd < 0)
        return fail_client(NULL, negative_errno(), UNKNOWN_ERROR);
    collect.members = calloc(len, sizeof(*collect.members));
    collect.fds = calloc((size_t)len + 1, sizeof(*collect.fds));
    if (!collect.members || !collect.fds)
        return fail_memory();
    collect.fds[len] = (struct pollfd){.fd = collect.wake_fd, .events = POLLIN};

    int r = 0;
    for (size_t i = 0; r == 0 && i < len; i++)
        r = join(&collect, i, pd[i]);
    for (size_t i = 0; r == 0 && i < len; i++)
        r = set_enabled(&collect.members[i], true);
    if (r == 0)
        r = wait_for_end(&collect, milliseconds);
    for (size_t i = 0; i < len; i++)
        if (collect.members[i].enabled && set_enabled(&collect.members[i], false) < 0)
            r = -1;
    return r;
}

int(PmuCollect)(int pd, int milliseconds, unsigned interval) {
    if (interval < INTERVAL_MIN_MS)
        return fail(LIBPERF_ERR_INVALID_TIME, "The interval is %u ms, and the least is %d.",
                    interval, INTERVAL_MIN_MS);
    return PmuCollectV(&pd, 1, milliseconds);
}
