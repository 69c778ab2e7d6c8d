/* ReadCounts for a sampling session: the stored samples, counted by event and aggr_id. */
#include "daemon/worker/record/sampling.h"
#include "lib/profile/row.h"
#include "lib/profile/table_entry.h"

struct sample_counter {
    const struct sampling *sampling;
    struct count_table *rows;
    struct buffer block;
    ARRAY(struct task_identity) tasks; /* of the generation being read */
};

static void sample_counter_deinit(struct sample_counter *counter) {
    buffer_deinit(&counter->block);
    array_deinit(&counter->tasks);
}

static int sample_counter_add_tasks(struct sample_counter *counter) {
    struct cursor in = cursor_over(counter->block.data, counter->block.size);

    for (struct table_entry item; table_entry_read(&in, &item);)
        if (item.kind == ENTRY_TASK && array_push(&counter->tasks, item.identity) < 0)
            return -ENOMEM;
    return in.failed ? -EBADMSG : 0;
}

/* Finds a row, in which an event without samples has a count of 0 rather than none. */
static int sample_counter_find(const struct sample_counter *counter, const struct aggr_id *id,
                               struct scaled_count **counts) {
    int r = count_table_find(counter->rows, id, counts);

    if (r < 0 || (*counts)->present || (*counts)->unsupported)
        return r;
    for (size_t i = 0; i < counter->sampling->events.count; i++) {
        (*counts)[i].present = counter->sampling->events.items[i].supported;
        (*counts)[i].unsupported = !(*counts)[i].present;
    }
    return 0;
}

static int sample_counter_add_rows(const struct sample_counter *counter) {
    struct cursor in = cursor_over(counter->block.data, counter->block.size);
    struct cursor detail;

    for (struct sample row = {0}; row_read(&in, &row, &detail);) {
        struct scaled_count *counts;

        if (sample_kind_is_switch(row.kind))
            continue;
        if (!row.task || row.task > counter->tasks.count ||
            row.event >= counter->sampling->events.count)
            return -EBADMSG;

        const struct task_identity *task = &counter->tasks.items[row.task - 1];
        struct aggr_id id = {row.cpu, task->pid, task->tid, task->comm, .cgroup = task->cgroup};

        if (id.cgroup >= (int64_t)counter->sampling->ctx->target.cgroups.count)
            return -EBADMSG;

        int r = sample_counter_find(counter, &id, &counts);

        if (r < 0)
            return r;
        counts[row.event].value += row.count;
        counts[row.event].raw += row.count;
        counts[row.event].period += row.period;
    }
    return in.failed ? -EBADMSG : 0;
}

static int sampling_check_aggr_mode(const struct sampling *sampling, enum aggr_mode mode,
                                    struct error *error) {
    if (mode == AGGR_CGROUP && sampling->ctx->target.kind != TARGET_CGROUPS)
        return error_set(error, ERROR_CANNOT_SPLIT, "Start a session with -G or --unit.",
                         "These samples cannot be split by cgroup, as the target is no cgroup.");
    if (sampling->options.retention.aggregate && mode != AGGR_GLOBAL && mode != AGGR_CGROUP)
        return error_set(error, ERROR_CANNOT_SPLIT, "Start a session without --aggregate.",
                         "An aggregating session keeps neither CPUs nor threads to split by.");
    return 0;
}

int sampling_count_samples(struct sampling *sampling, struct count_table *rows,
                           struct error *error) {
    CLEANUP(sample_counter_deinit)
    struct sample_counter counter = {.sampling = sampling, .rows = rows};
    struct store_cursor cursor = {0};
    struct scaled_count *total;
    int r = sampling_check_aggr_mode(sampling, rows->mode, error);

    if (r < 0)
        return r;
    r = store_cursor_parse(sampling->store, NULL, &cursor, error);
    if (r < 0)
        return r;
    r = rows->mode == AGGR_GLOBAL
            ? sample_counter_find(&counter, &(struct aggr_id){-1, -1, -1, .cgroup = -1}, &total)
            : 0;
    if (r < 0)
        return r;
    /* What is stored from here on is left out, or a busy session would never be read to its end. */
    for (uint64_t end = store_rows_end(sampling->store); cursor.rows < end;) {
        r = store_read(sampling->store, &cursor, &counter.block, error);
        if (r == STORE_NEW_GENERATION)
            counter.tasks.count = 0;
        else if (r == STORE_ENTRIES)
            r = sample_counter_add_tasks(&counter);
        else if (r == STORE_ROWS)
            r = sample_counter_add_rows(&counter);
        if (r < 0)
            return r;
    }
    return 0;
}
