#include "daemon/worker/record/sampling.h"
#include "lib/profile/row.h"
#include "lib/profile/table_entry.h"

struct reading {
    const struct sampling *sampling;
    struct count_table *rows;
    struct buffer block;
    ARRAY(struct task_identity) tasks; /* of the generation being read */
};

static void reading_deinit(struct reading *reading) {
    buffer_deinit(&reading->block);
    array_deinit(&reading->tasks);
}

static int reading_add_tasks(struct reading *reading) {
    struct cursor in = cursor_over(reading->block.data, reading->block.size);

    for (struct table_entry item; table_entry_read(&in, &item);)
        if (item.kind == ENTRY_TASK && array_push(&reading->tasks, item.identity) < 0)
            return -ENOMEM;
    return in.failed ? -EBADMSG : 0;
}

/* Finds a row, in which an event without samples has a count of 0 rather than none. */
static int reading_find(const struct reading *reading, const struct aggr_id *origin,
                        struct scaled_count **tallies) {
    int r = count_table_find(reading->rows, origin, tallies);

    if (r < 0 || (*tallies)->present || (*tallies)->unsupported)
        return r;
    for (size_t i = 0; i < reading->sampling->events.count; i++) {
        (*tallies)[i].present = reading->sampling->events.items[i].supported;
        (*tallies)[i].unsupported = !(*tallies)[i].present;
    }
    return 0;
}

static int reading_add_rows(const struct reading *reading) {
    struct cursor in = cursor_over(reading->block.data, reading->block.size);
    struct cursor detail;

    for (struct sample row = {0}; row_read(&in, &row, &detail);) {
        struct scaled_count *tallies;

        if (sample_kind_is_switch(row.kind))
            continue;
        if (!row.task || row.task > reading->tasks.count ||
            row.event >= reading->sampling->events.count)
            return -EBADMSG;

        const struct task_identity *who = &reading->tasks.items[row.task - 1];
        struct aggr_id origin = {row.cpu, who->pid, who->tid, who->comm, who->cgroup};
        int r = reading_find(reading, &origin, &tallies);

        if (r < 0)
            return r;
        tallies[row.event].value += row.count;
        tallies[row.event].raw += row.count;
        tallies[row.event].period += row.period;
    }
    return in.failed ? -EBADMSG : 0;
}

static int sampling_check_split(const struct sampling *sampling, enum aggr_mode split,
                                struct error *error) {
    if (split == AGGR_CGROUP && sampling->ctx->target.kind != TARGET_CGROUPS)
        return error_set(error, ERROR_CANNOT_SPLIT, "Start a session with -G or --unit.",
                         "These samples cannot be split by cgroup, as the target is no cgroup.");
    if (sampling->options.retention.aggregate && split != AGGR_GLOBAL && split != AGGR_CGROUP)
        return error_set(error, ERROR_CANNOT_SPLIT, "Start a session without --aggregate.",
                         "An aggregating session keeps neither CPUs nor threads to split by.");
    return 0;
}

int sampling_tally(struct sampling *sampling, struct count_table *rows, struct error *error) {
    CLEANUP(reading_deinit) struct reading reading = {.sampling = sampling, .rows = rows};
    struct store_cursor cursor = {0};
    struct scaled_count *total;
    int r = sampling_check_split(sampling, rows->split, error);

    if (r >= 0)
        r = store_cursor_parse(sampling->store, NULL, &cursor, error);
    if (r >= 0 && rows->split == AGGR_GLOBAL)
        r = reading_find(&reading, &(struct aggr_id){-1, -1, -1, NULL, -1}, &total);
    /* What is stored from here on is left out, or a busy session would never be read to its end. */
    for (uint64_t end = store_rows_end(sampling->store); r >= 0 && cursor.rows < end;) {
        r = store_read(sampling->store, &cursor, &reading.block, error);
        if (r == STORE_NEW_GENERATION)
            reading.tasks.count = 0;
        else if (r == STORE_DEFINITIONS)
            r = reading_add_tasks(&reading);
        else if (r == STORE_ROWS)
            r = reading_add_rows(&reading);
    }
    return MIN(r, 0);
}
