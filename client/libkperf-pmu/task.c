#include "client/libkperf-pmu/internal.h"

#include <sys/eventfd.h>

DEFINE_CLEANUP(struct kperf_config, kperf_config_free)

void task_free(struct pmu_task *task) {
    kperf_reader_free(task->reader);
    kperf_self_close(task->user_access.self);
    kperf_session_free(task->session);
    kperf_result_free(task->host);
    kperf_free(task->client);
    arena_deinit(&task->arena);
    array_deinit(&task->events);
    table_deinit(&task->first_threads);
    table_deinit(&task->trace_cpus);
    last_counts_deinit(&task->last_counts);
    pthread_mutex_destroy(&task->lock);
    free(task);
}

/* Where globs or defaults made other events than were listed, rows get the daemon's names. */
static int adopt_events(struct pmu_task *task, const struct PmuAttr *attr) {
    const struct kperf_session_info *info = kperf_session_info(task->session);

    for (size_t i = 0; i < info->event_count; i++)
        if (!info->events[i]->supported)
            return fail(
                LIBPERF_ERR_INVALID_EVENT,
                "This machine cannot count '%s'. 'kperfctl events' lists those that it can.",
                info->events[i]->name);
    /* Off-CPU time is an event of its own, after those listed. */
    if (info->event_count != task->events.count + (task->type == SAMPLING && attr->blockedSample))
        task->events.count = 0;
    for (size_t i = task->events.count; i < info->event_count; i++) {
        struct pmu_task_event event = {.name = arena_strdup(&task->arena, info->events[i]->name),
                                       .group = info->events[i]->group};

        if (!event.name || array_push(&task->events, event) < 0)
            return fail_memory();
    }
    return 0;
}

static int unsupported_code(const struct pmu_task *task, const struct PmuAttr *attr) {
    if (task->type == SPE_SAMPLING)
        return LIBPERF_ERR_SPE_UNAVAIL;
    return task->type == SAMPLING && attr->branchSampleFilter ? LIBPERF_ERR_KERNEL_NOT_SUPPORT
                                                              : LIBPERF_ERR_INVALID_EVENT;
}

static int task_open_in_process(struct pmu_task *task, const struct PmuAttr *attr) {
    CLEANUP(buffer_deinit) struct buffer events = {0};

    if (user_access_check(attr, task->type) < 0 || attr_list_events(attr, task, &events) < 0)
        return -1;
    return user_access_open(task, buffer_cstring(&events));
}

static int task_open(struct pmu_task *task, const struct PmuAttr *attr) {
    CLEANUP(kperf_config_freep) struct kperf_config *config = NULL;

    if (kperf_config_new(&config) < 0)
        return fail_memory();
    if (connect_client(&task->client) < 0)
        return -1;

    int r = kperf_describe_host(task->client, false, &task->host);
    if (r < 0)
        return fail_client(task->client, r, UNKNOWN_ERROR);
    if (attr->enableUserAccess)
        return task_open_in_process(task, attr);
    if (attr_translate(attr, task, config) < 0)
        return -1;
    r = kperf_session_open(task->client, config, &task->session);
    if (r < 0)
        return fail_client(task->client, r,
                           r == -EOPNOTSUPP ? unsupported_code(task, attr) : UNKNOWN_ERROR);

    const struct kperf_session_info *info = kperf_session_info(task->session);
    add_warnings(info->warnings, info->warning_count);
    /* Of a sampled clock, the daemon warns only once it has measured what is missed. */
    for (size_t i = 0; i < info->event_count && GetWarn() != KPERF_WARN_NARROWED; i++)
        if (info->events[i]->narrowed && info->events[i]->supported)
            add_warning(
                KPERF_WARN_NARROWED,
                "'%s' leaves out what happened in the kernel, which needs the right 'kernel'.",
                info->events[i]->name);
    if (adopt_events(task, attr) < 0)
        return -1;
    return task->type == COUNTING && attr->numPid ? counts_save_threads(task) : 0;
}

struct pmu_task *task_new(enum PmuTaskType type) {
    struct pmu_task *task = malloc(sizeof(*task));

    if (task)
        *task = (struct pmu_task){
            .references = 1, .lock = PTHREAD_MUTEX_INITIALIZER, .type = type, .wake_fd = -1};
    else
        fail_memory();
    return task;
}

int task_register(struct pmu_task *task, int r) {
    int pd = r < 0 ? -1 : registry_add(task);

    if (pd < 0)
        task_unref(task);
    return pd;
}

int task_add(enum PmuTaskType type, const struct PmuAttr *attr, bool is_0_1) {
    struct pmu_task *task = task_new(type);
    if (!task)
        return -1;
    task->is_0_1 = is_0_1;
    return task_register(task, task_open(task, attr));
}

int pmu_open(enum PmuTaskType type, const struct PmuAttr *attr, bool is_0_1) {
    status_clear();
    warning_clear();
    if ((unsigned)type >= MAX_TASK_TYPE)
        return fail(LIBPERF_ERR_INVALID_TASK_TYPE, "%d is no PmuTaskType.", (int)type);
    if (!attr)
        return fail(LIBPERF_ERR_INVALID_EVTLIST, "The PmuAttr is NULL.");
    return attr_check_modes(attr, type) < 0 ? -1 : task_add(type, attr, is_0_1);
}

int PmuOpen(enum PmuTaskType collectType, struct PmuAttr *attr) {
    return pmu_open(collectType, attr, false);
}

int task_enable(struct pmu_task *task) {
    if (task->user_access.self)
        return user_access_enable(task);

    int r = kperf_session_refresh(task->session);
    enum kperf_state state = kperf_session_info(task->session)->state;

    if (r < 0)
        return fail_client(task->client, r, LIBPERF_ERR_FAILED_PMU_ENABLE);
    if (state == KPERF_STATE_REVOKED)
        return fail(LIBPERF_ERR_FAILED_PMU_ENABLE,
                    "This task has ended, as you may no longer observe its target.");
    if (state != KPERF_STATE_STOPPED)
        return 0;
    kperf_reader_free(TAKE_PTR(task->reader));
    r = kperf_session_reset(task->session);
    if (r < 0)
        return fail_client(task->client, r, LIBPERF_ERR_FAILED_PMU_ENABLE);
    last_counts_deinit(&task->last_counts);
    task->missed = task->throttled = 0;
    r = kperf_session_start(task->session);
    return r < 0 ? fail_client(task->client, r, LIBPERF_ERR_FAILED_PMU_ENABLE) : 0;
}

int task_disable(struct pmu_task *task) {
    if (task->user_access.self)
        return user_access_disable(task);

    int r = kperf_session_stop(task->session);

    return r < 0 ? fail_client(task->client, r, LIBPERF_ERR_FAILED_PMU_DISABLE) : 0;
}

static int task_wake(struct pmu_task *task) {
    return task->wake_fd >= 0 ? eventfd_write(task->wake_fd, 1) : 0;
}

static int with_task(int pd, bool remove, int (*action)(struct pmu_task *)) {
    status_clear();

    CLEANUP(task_unrefp) struct pmu_task *task = registry_find(pd, remove);
    if (!task)
        return -1;

    LOCK_SCOPE(&task->lock);
    task->closed |= remove;
    return action(task);
}

int PmuEnable(int pd) {
    return with_task(pd, false, task_enable);
}

int PmuDisable(int pd) {
    return with_task(pd, false, task_disable);
}

void PmuStop(int pd) {
    with_task(pd, false, task_wake);
}

void PmuClose(int pd) {
    with_task(pd, true, task_wake);
}

void PmuExit(int pd) {
    status_clear();

    struct pmu_task *task = registry_find(pd, false);

    if (task)
        task_unref(task);
}

int PmuRead(int pd, struct PmuData **pmuData) {
    status_clear();
    warning_clear();
    if (!pmuData)
        return fail(LIBPERF_ERR_INVALID_PMU_DATA, "PmuRead was given nowhere to put the data.");
    *pmuData = NULL;

    CLEANUP(task_unrefp) struct pmu_task *task = registry_find(pd, false);
    if (!task)
        return -1;
    if (task->traced)
        return fail(LIBPERF_ERR_INVALID_PD, "%d is a trace, for PmuTraceRead or UTraceRead.", pd);

    LOCK_SCOPE(&task->lock);
    CLEANUP(row_builder_deinit) struct row_builder builder = {.task = task};
    if ((task->user_access.self   ? user_access_read
         : task->type == COUNTING ? counts_read
                                  : samples_read)(task, &builder) < 0)
        return -1;
    return row_builder_publish(&builder, pmuData);
}
