/* PmuTraceData and UTraceData. As with PmuData, a foreign pointer is never followed. */
#include "client/libkperf-pmu/internal.h"

#include <inttypes.h>

struct trace_dataset {
    int pd;
    void *rows;
    struct arena arena;
};

static ARRAY(struct trace_dataset) datasets; /* under the registry's lock */

static int compare_records(const void *left, const void *right) {
    const struct UTraceData *a = left, *b = right;

    if (a->timestamp != b->timestamp)
        return a->timestamp < b->timestamp ? -1 : 1;
    return (int)a->isRet - (int)b->isRet;
}

static void *build_syscalls(struct row_builder *builder) {
    struct PmuTraceData *rows = row_builder_alloc(builder, builder->calls.count, sizeof(*rows));

    for (size_t i = 0; rows && i < builder->calls.count; i++)
        rows[i] = builder->calls.items[i].data;
    return rows;
}

static void *build_records(struct row_builder *builder) {
    const struct kperf_session_info *info = kperf_session_info(builder->task->session);
    struct UTraceData *rows = row_builder_alloc(builder, 2 * builder->calls.count, sizeof(*rows));

    if (!rows)
        return NULL;
    table_clear(&builder->texts);
    for (size_t i = 0; i < builder->calls.count; i++) {
        const struct traced_call *call = &builder->calls.items[i];

        rows[2 * i + 1] = rows[2 * i] = (struct UTraceData){
            .addr = call->event < info->event_count ? info->events[call->event]->config : 0,
            .comm = call->data.comm,
            .tid = call->data.tid,
            .cpu = call->data.cpu,
            .timestamp = call->data.startTs,
            .gPtr = call->goroutine,
            .module = row_builder_text(builder, builder->task->events.items[call->event].module),
            .func = call->data.funcs,
        };
        rows[2 * i + 1].timestamp += (int64_t)call->duration_ns;
        rows[2 * i + 1].isRet = 1;
    }
    qsort(rows, 2 * builder->calls.count, sizeof(*rows), compare_records);
    return rows;
}

static int publish(struct row_builder *builder, int pd, void *rows) {
    LOCK_SCOPE(registry_lock());
    if (builder->failed ||
        array_push(&datasets, (struct trace_dataset){pd, rows, builder->storage.arena}) < 0)
        return fail_memory();
    builder->storage.arena = (struct arena){0};
    return 0;
}

/* Returns the number of calls. */
static int trace_read(int pd, enum pmu_traced traced, void *(*build)(struct row_builder *),
                      void **rows) {
    CLEANUP(task_unrefp) struct pmu_task *task = registry_find(pd, false);

    if (!task)
        return -1;
    if (task->traced != traced)
        return fail(LIBPERF_ERR_INVALID_PD, "%d is not from %s.", pd,
                    traced == TRACED_SYSCALLS ? "PmuTraceOpen" : "UTraceOpen");

    LOCK_SCOPE(&task->lock);
    CLEANUP(row_builder_deinit) struct row_builder builder = {.task = task};

    if (samples_read(task, &builder) < 0)
        return -1;
    if (builder.unpaired)
        add_warning(KPERF_WARN_UNPAIRED,
                    "%" PRIu64 " calls are left out, as only their entry or their return was seen.",
                    builder.unpaired);
    if (!builder.calls.count)
        return builder.failed ? fail_memory() : 0;

    void *built = build(&builder);

    if (publish(&builder, pd, built) < 0)
        return -1;
    *rows = built;
    return (int)builder.calls.count;
}

int PmuTraceRead(int pd, struct PmuTraceData **pmuData) {
    void *rows = NULL;

    status_clear();
    warning_clear();
    if (!pmuData)
        return fail(LIBPERF_ERR_NULL_POINTER, "PmuTraceRead was given nowhere to put the data.");

    int count = trace_read(pd, TRACED_SYSCALLS, build_syscalls, &rows);

    *pmuData = rows;
    return count;
}

int UTraceRead(int pd, struct UTraceData **traceData) {
    void *rows = NULL;

    status_clear();
    warning_clear();
    if (!traceData)
        return fail(LIBPERF_ERR_NULL_POINTER, "UTraceRead was given nowhere to put the data.");

    int count = trace_read(pd, TRACED_FUNCTIONS, build_records, &rows);

    *traceData = rows;
    return count < 0 ? -1 : 2 * count;
}

/* Frees those with these rows, or of this descriptor. */
static void free_datasets(const void *rows, int pd) {
    LOCK_SCOPE(registry_lock());
    for (size_t i = datasets.count; i-- > 0;) {
        if (datasets.items[i].rows == rows || datasets.items[i].pd == pd) {
            arena_deinit(&datasets.items[i].arena);
            array_swap_remove(&datasets, i);
        }
    }
}

void PmuTraceDataFree(struct PmuTraceData *pmuTraceData) {
    status_clear();
    free_datasets(pmuTraceData, -1);
}

void UTraceDataFree(struct UTraceData *traceData) {
    status_clear();
    free_datasets(traceData, -1);
}

void PmuTraceClose(int pd) {
    PmuClose(pd);
    free_datasets(NULL, pd);
}
