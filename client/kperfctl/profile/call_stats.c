#include "client/kperfctl/profile/call_stats.h"

void call_stats_deinit(struct call_stats *stats) {
    ARRAY_FOREACH (row, &stats->rows) {
        if (*row)
            histogram_deinit(&(*row)->durations);
        free(*row);
    }
    free((void *)stats->rows.items);
    array_deinit(&stats->slow);
    intern_deinit(&stats->texts);
    buffer_deinit(&stats->scratch);
}

static int compare_by_duration(const void *left, const void *right) {
    const struct slow_call *a = left, *b = right;

    return descending(a->duration_ns, b->duration_ns) ?: descending(b->time, a->time);
}

static int compare_by_time(const void *left, const void *right) {
    const struct slow_call *a = left, *b = right;

    return descending(b->time, a->time) ?: descending(a->duration_ns, b->duration_ns);
}

static void call_stats_keep_slowest(struct call_stats *stats, size_t count) {
    array_sort(&stats->slow, compare_by_duration);
    stats->slow.count = MIN(stats->slow.count, count);
}

static int call_stats_add_slow(struct call_stats *stats, const struct kperf_sample *sample) {
    struct buffer *names = &stats->scratch;
    const char *comm = sample->comm ?: "";
    bool has_errno = sample->kind == KPERF_SAMPLE_FAILED_CALL && sample->field_count;

    buffer_clear(names);
    for (const struct kperf_stack *at = sample->stack; at; at = at->caller)
        for (const struct kperf_frame *frame = at->frame; frame; frame = frame->inlined_in)
            buffer_append(names, frame->name, strlen(frame->name) + 1);

    struct slow_call call = {
        .time = sample->time,
        .duration_ns = sample->period,
        .event = sample->event_index,
        .pid = sample->pid,
        .tid = sample->tid,
        .error = has_errno ? (uint32_t)sample->fields[0]->number : 0,
        .comm = intern_add(&stats->texts, comm, strlen(comm)),
        .stack = names->size ? intern_add(&stats->texts, names->data, names->size) : 0,
        .cut = sample->cut,
    };

    if (names->failed || !call.comm || (names->size && !call.stack))
        return -ENOMEM;
    if (stats->slow.count == 2 * (size_t)SLOW_CALLS_MAX)
        call_stats_keep_slowest(stats, SLOW_CALLS_MAX);
    stats->slow_count++;
    return array_push(&stats->slow, call);
}

int call_stats_add(struct call_stats *stats, const struct kperf_sample *sample,
                   uint64_t slower_than_ns) {
    if (!sample->event)
        return 0;
    if (array_reach(&stats->rows, sample->event_index) < 0)
        return -ENOMEM;

    struct call_row **slot = &stats->rows.items[sample->event_index];
    struct call_row *row = *slot ?: (*slot = calloc(1, sizeof(*row)));

    if (!row)
        return -ENOMEM;
    row->event = sample->event_index;
    if (sample_is_unpaired(sample)) {
        row->unpaired++;
        stats->unpaired++;
        return 0;
    }
    if (!sample_kind_is_call(sample->kind)) {
        row->hits++;
        stats->hits++;
        return 0;
    }
    stats->count++;
    row->errors += sample->kind == KPERF_SAMPLE_FAILED_CALL;
    stats->errors += sample->kind == KPERF_SAMPLE_FAILED_CALL;
    if (histogram_add(&row->durations, sample->period) < 0)
        return -ENOMEM;
    return slower_than_ns && sample->period >= slower_than_ns ? call_stats_add_slow(stats, sample)
                                                              : 0;
}

static int compare_rows(const void *left, const void *right) {
    const struct call_row *a = *(struct call_row *const *)left;
    const struct call_row *b = *(struct call_row *const *)right;

    return descending(a->durations.total_ns, b->durations.total_ns)
               ?: descending(call_row_count(a), call_row_count(b))
                      ?: descending(b->event, a->event);
}

void call_stats_sort(struct call_stats *stats, size_t limit) {
    size_t kept = 0;

    ARRAY_FOREACH (row, &stats->rows)
        if (*row)
            stats->rows.items[kept++] = *row;
    stats->rows.count = kept;
    array_sort(&stats->rows, compare_rows);
    call_stats_keep_slowest(stats, MIN(limit, SLOW_CALLS_MAX));
    array_sort(&stats->slow, compare_by_time);
}
