/* Tasks with enableUserAccess. Their group always counts, so enabling is only a new baseline. */
#include "client/libkperf-pmu/internal.h"
#include "lib/base/clock.h"

int user_access_check(const struct PmuAttr *attr, enum PmuTaskType type) {
    const char *problem = NULL;

    if (type != COUNTING)
        problem = "a COUNTING task";
    else if (attr->numPid != 1 || !attr->pidList || attr->pidList[0] != 0)
        problem = "a pidList of {0}, the calling thread";
    else if (attr->numCpu != 1 || !attr->cpuList || attr->cpuList[0] != -1)
        problem = "a cpuList of {-1}, any CPU";
    else if (attr->evtAttr || attr->numCgroup || attr->enableOnExec)
        problem = "a task with no evtAttr, cgroupNameList or enableOnExec";
    return problem ? fail(LIBPERF_ERR_CHECK_USER_ACCESS, "enableUserAccess needs %s.", problem) : 0;
}

int user_access_open(struct pmu_task *task, const char *events) {
    struct user_access *access = &task->user_access;
    int r = kperf_self_open(task->client, events, &access->self);

    if (r < 0)
        return fail_client(task->client, r,
                           r == -EOPNOTSUPP ? LIBPERF_ERR_INVALID_EVENT : UNKNOWN_ERROR);

    const struct kperf_session_info *info = kperf_self_info(access->self);

    if (info->event_count != task->events.count)
        return fail(LIBPERF_ERR_INVALID_EVTLIST,
                    "With enableUserAccess, each entry of evtList must name one event.");
    add_warnings(info->warnings, info->warning_count);
    access->last = arena_alloc(&task->arena, info->event_count, sizeof(*access->last));
    return access->last ? 0 : fail_memory();
}

int user_access_enable(struct pmu_task *task) {
    struct user_access *access = &task->user_access;

    if (access->enabled)
        return 0;
    memset(access->last, 0, task->events.count * sizeof(*access->last));

    int r = kperf_self_begin(access->self);

    access->enabled = r >= 0;
    return r < 0 ? fail_client(task->client, r, LIBPERF_ERR_FAILED_PMU_ENABLE) : 0;
}

static int update_counts(struct pmu_task *task, int code) {
    struct user_access *access = &task->user_access;
    int r = access->enabled ? kperf_self_end(access->self, &access->counts) : 0;

    return r < 0 ? fail_client(task->client, r, code) : 0;
}

int user_access_disable(struct pmu_task *task) {
    if (update_counts(task, LIBPERF_ERR_FAILED_PMU_DISABLE) < 0)
        return -1;
    task->user_access.enabled = false;
    return 0;
}

/* As in libkperf, a count is never scaled. False if it missed part of the time. */
static bool fill_row(struct PmuData *row, const struct kperf_count *count,
                     struct last_count *last) {
    uint64_t running = count->running_ns - MIN(count->running_ns, last->running_ns);
    uint64_t missed =
        (count->enabled_ns - count->running_ns) - (last->enabled_ns - last->running_ns);

    row->pid = count->pid;
    row->tid = count->tid;
    row->count = count->raw - last->raw;
    row->countPercent = !row->count ? -1
                        : missed    ? (double)running / (double)(running + missed)
                                    : 1;
    *last =
        (struct last_count){count->event_index, count->raw, count->enabled_ns, count->running_ns};
    return !missed;
}

int user_access_read(struct pmu_task *task, struct row_builder *builder) {
    struct user_access *access = &task->user_access;
    bool exact = true;

    if (update_counts(task, UNKNOWN_ERROR) < 0)
        return -1;
    if (!access->counts)
        return 0;
    for (uint32_t i = 0; i < task->events.count; i++) {
        struct PmuData *row = row_builder_add(builder, i, -1);

        if (!row)
            return fail_memory();
        row->ts = (int64_t)clock_now_ns();
        row->comm = "";
        exact &= fill_row(row, access->counts->counts[i], &access->last[i]);
    }
    if (!exact)
        add_warning(KPERF_WARN_INEXACT, "The counters missed part of the time, and the counts are "
                                        "not scaled; countPercent says how much they ran.");
    add_warnings(access->counts->warnings, access->counts->warning_count);
    return 0;
}
