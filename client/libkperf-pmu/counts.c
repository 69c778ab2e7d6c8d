/* libkperf's counts are differences between reads, and the daemon's are totals. */
#include "client/libkperf-pmu/internal.h"
#include "lib/base/clock.h"
#include "lib/base/scale.h"

#include <string.h>

typedef ARRAY(struct kperf_count) count_list;

static void counts_freep(const struct kperf_counts **counts) {
    kperf_result_free(*counts);
}

static int fetch(struct pmu_task *task, const struct kperf_counts **counts) {
    int r = kperf_session_counts(task->session, KPERF_PER_DEFAULT, counts);

    return r < 0 ? fail_client(task->client, r, UNKNOWN_ERROR) : 0;
}

int counts_save_threads(struct pmu_task *task) {
    CLEANUP(counts_freep) const struct kperf_counts *counts = NULL;

    if (fetch(task, &counts) < 0)
        return -1;
    for (size_t i = 0; i < counts->count; i++) {
        const struct kperf_count *count = counts->counts[i];

        if (count->tid > 0 && table_put(&task->first_threads, (uint64_t)count->tid, 1) < 0)
            return fail_memory();
    }
    return 0;
}

static uint64_t event_key(uint32_t event, int32_t id) {
    return (uint64_t)event << 32 | (uint32_t)id;
}

static bool is_late(const struct pmu_task *task, const struct kperf_count *count) {
    return task->first_threads.count && !table_get(&task->first_threads, (uint64_t)count->tid);
}

static bool has_own_row(const struct pmu_task *task, const struct kperf_count *count) {
    return task->new_threads || !is_late(task, count);
}

static void add_to_row(struct kperf_count *row, const struct kperf_count *count) {
    row->raw += count->raw;
    row->enabled_ns += count->enabled_ns;
    row->running_ns += count->running_ns;
    row->partial |= count->partial;
    if (count->status == KPERF_STATUS_SCALED ||
        (row->status == KPERF_STATUS_NOT_COUNTED && count->status == KPERF_STATUS_EXACT))
        row->status = count->status;
}

/* Adds threads born later to the first row of their process, or else of their event. */
static int fold_threads(const struct pmu_task *task, const struct kperf_counts *counts,
                        count_list *rows) {
    CLEANUP(table_deinit) struct table first_rows = {0};

    for (size_t i = 0; i < counts->count; i++) {
        const struct kperf_count *count = counts->counts[i];
        const uint64_t keys[] = {event_key(count->event_index, count->pid),
                                 event_key(count->event_index, -1)};

        if (!has_own_row(task, count))
            continue;
        if (array_push(rows, *count) < 0)
            return -ENOMEM;
        for (size_t k = 0; k < COUNT_OF(keys); k++)
            if (!table_get(&first_rows, keys[k]) &&
                table_put(&first_rows, keys[k], rows->count) < 0)
                return -ENOMEM;
    }
    for (size_t i = 0; i < counts->count; i++) {
        const struct kperf_count *count = counts->counts[i];
        uint64_t first_row = table_get(&first_rows, event_key(count->event_index, count->pid))
                                 ?: table_get(&first_rows, event_key(count->event_index, -1));

        if (has_own_row(task, count))
            continue;
        if (first_row)
            add_to_row(&rows->items[first_row - 1], count);
        else if (array_push(rows, *count) < 0)
            return -ENOMEM;
    }
    return 0;
}

static uint64_t row_key(const struct kperf_count *count) {
    uint64_t key = event_key(count->event_index, count->tid >= 0 ? count->tid : count->cpu);

    if (count->reuse)
        return hash_bytes(key, &count->reuse, sizeof(count->reuse));
    return count->cgroup ? hash_bytes(key, count->cgroup, strlen(count->cgroup)) : key;
}

void last_counts_deinit(struct last_counts *last_counts) {
    table_deinit(&last_counts->index);
    array_deinit(&last_counts->rows);
    free(TAKE_PTR(last_counts->surplus));
}

/*
 * Lines the previous read's rows up with these. The daemon moves counts between the rows of late
 * threads as it learns whose they were, so a row can shrink or go. What it loses has been reported
 * already: that is the surplus, which the rows that gain it must not report again.
 */
static int last_counts_match(const struct pmu_task *task, const count_list *rows,
                             struct last_counts *next) {
    const struct last_counts *last = &task->last_counts;

    next->surplus = calloc(task->events.count, sizeof(*next->surplus));
    if (!next->surplus)
        return -ENOMEM;
    if (last->surplus)
        memcpy(next->surplus, last->surplus, task->events.count * sizeof(*next->surplus));
    ARRAY_FOREACH (row, &last->rows)
        next->surplus[row->event] += row->raw;
    ARRAY_FOREACH (count, rows) {
        uint64_t index = table_get(&last->index, row_key(count));
        struct last_count row = index ? last->rows.items[index - 1] : (struct last_count){0};

        row.event = count->event_index;
        row.raw = MIN(row.raw, count->raw);
        if (row.event >= task->events.count || array_push(&next->rows, row) < 0 ||
            table_put(&next->index, row_key(count), next->rows.count) < 0)
            return -ENOMEM;
        next->surplus[row.event] -= row.raw;
    }
    return 0;
}

static void skip_surplus(struct last_count *reported, uint64_t total, uint64_t *surplus) {
    uint64_t amount = MIN(*surplus, total - reported->raw);

    reported->raw += amount;
    *surplus -= amount;
}

static uint64_t advance(uint64_t *reported, uint64_t total) {
    uint64_t change = total - MIN(*reported, total);

    *reported = total;
    return change;
}

/* False if the count is not exact. */
static bool fill_count(struct PmuData *row, const struct kperf_count *count,
                       struct last_count *reported) {
    uint64_t raw = advance(&reported->raw, count->raw);
    uint64_t enabled = advance(&reported->enabled_ns, count->enabled_ns);
    uint64_t running = advance(&reported->running_ns, count->running_ns);
    bool missed = count->status != KPERF_STATUS_EXACT && running < enabled;

    row->count = raw;
    if (missed && running && !count->partial)
        row->count = scale_count(raw, enabled, running);
    row->countPercent = !row->count ? -1 : missed ? (double)running / (double)enabled : 1;
    return !missed && !count->partial;
}

int counts_read(struct pmu_task *task, struct row_builder *builder) {
    CLEANUP(counts_freep) const struct kperf_counts *counts = NULL;
    CLEANUP(array_cleanup) count_list rows = {0};
    CLEANUP(last_counts_deinit) struct last_counts next = {0};
    int64_t now = (int64_t)clock_now_ns();
    size_t inexact = 0;

    if (fetch(task, &counts) < 0)
        return -1;
    if (fold_threads(task, counts, &rows) < 0 || last_counts_match(task, &rows, &next) < 0)
        return fail_memory();
    ARRAY_FOREACH (count, &rows) {
        struct last_count *reported = &next.rows.items[count - rows.items];
        struct PmuData *row = row_builder_add(builder, count->event_index, count->cpu);

        if (!row)
            return fail_memory();
        row->ts = now;
        row->pid = count->pid;
        row->tid = count->tid;
        row->comm = row_builder_text(builder, count->comm ? count->comm : "");
        row->cgroupName = row_builder_text(builder, count->cgroup);
        if (!task->new_threads || is_late(task, count))
            skip_surplus(reported, count->raw, &next.surplus[count->event_index]);
        inexact += !fill_count(row, count, reported);
    }
    last_counts_deinit(&task->last_counts);
    task->last_counts = next;
    next = (struct last_counts){0};
    if (inexact)
        add_warning(
            KPERF_WARN_INEXACT,
            "%zu of %zu counts missed part of the time; countPercent says how much they ran.",
            inexact, rows.count);
    add_warnings(counts->warnings, counts->warning_count);
    return 0;
}
