#include "client/kperfctl/profile/wait_stats.h"

void wait_stats_deinit(struct wait_stats *stats) {
    array_deinit(&stats->rows);
    table_deinit(&stats->row_of_node);
    intern_deinit(&stats->paths);
    array_deinit(&stats->path);
    array_deinit(&stats->latest);
    table_deinit(&stats->latest_of_thread);
    *stats = (struct wait_stats){0};
}

/* From 1; 0 if out of memory. */
static uint32_t wait_stats_row(struct wait_stats *stats, const struct profile *profile,
                               uint32_t node, enum activity activity) {
    uint32_t row = (uint32_t)table_get(&stats->row_of_node, id_pair(node, activity));

    if (row)
        return row;
    stats->path.count = 0;
    if (array_push(&stats->path, activity) < 0 || array_reserve(&stats->rows, 1) < 0)
        return 0;
    for (uint32_t at = node; at; at = profile_node(profile, at)->caller)
        if (array_push(&stats->path, profile_node_function(profile, at)) < 0)
            return 0;
    row = intern_add(&stats->paths, stats->path.items, stats->path.count * sizeof(uint32_t));
    if (row > stats->rows.count)
        stats->rows.items[stats->rows.count++] =
            (struct wait_row){.node = node, .activity = activity};
    return row && table_add(&stats->row_of_node, id_pair(node, activity), row) == 0 ? row : 0;
}

static void wait_stats_count(struct wait_stats *stats, const struct latest_wait *wait) {
    if (wait->row)
        histogram_add_coarsely(&stats->rows.items[wait->row - 1].durations,
                               wait->end - wait->start);
}

int wait_stats_add(struct wait_stats *stats, const struct profile *profile,
                   const struct kperf_sample *sample) {
    if (!sample_kind_is_wait(sample->kind) || !sample->stack || profile->info->aggregate)
        return 0;

    uint32_t row = wait_stats_row(stats, profile, profile->entries.items[profile->last_entry].node,
                                  sample->kind == KPERF_SAMPLE_BLOCKED ? ACTIVITY_BLOCKED
                                                                       : ACTIVITY_PREEMPTED);
    uint64_t number = table_get(&stats->latest_of_thread, (uint32_t)sample->tid);

    if (!row || (!number && (array_push(&stats->latest, (struct latest_wait){0}) < 0 ||
                             table_add(&stats->latest_of_thread, (uint32_t)sample->tid,
                                       stats->latest.count) < 0)))
        return -ENOMEM;

    struct latest_wait *latest = &stats->latest.items[(number ?: stats->latest.count) - 1];

    if (latest->row != row || latest->end != sample->time) {
        wait_stats_count(stats, latest);
        *latest = (struct latest_wait){.row = row, .start = sample->time};
    }
    latest->end = sample->time + sample->period;
    return 0;
}

static int compare_rows(const void *left, const void *right) {
    const struct wait_row *a = left, *b = right;

    return descending(a->durations.total_ns, b->durations.total_ns) ?: descending(b->node, a->node);
}

void wait_stats_finish(struct wait_stats *stats) {
    ARRAY_FOREACH (wait, &stats->latest)
        wait_stats_count(stats, wait);
    stats->latest.count = 0;
    array_sort(&stats->rows, compare_rows);
}
