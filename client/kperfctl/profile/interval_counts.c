#include "client/kperfctl/profile/interval_counts.h"

#include "lib/base/scale.h"
#include "lib/base/table.h"

#include <string.h>

size_t row_keys(enum kperf_per per, const struct kperf_count *row,
                struct row_key keys[ROW_KEYS_MAX]) {
    static const struct kperf_count blank;
    size_t count = 0;

    row = row ?: &blank;
    if (per == KPERF_PER_CPU)
        keys[count++] = (struct row_key){"cpu", "CPU", row->cpu, NULL};
    if (per == KPERF_PER_SOCKET || per == KPERF_PER_CORE)
        keys[count++] = (struct row_key){"socket", "Socket", row->socket, NULL};
    if (per == KPERF_PER_CORE)
        keys[count++] = (struct row_key){"core", "Core", row->core, NULL};
    if (per == KPERF_PER_NUMA)
        keys[count++] = (struct row_key){"numa", "Node", row->numa, NULL};
    if (per == KPERF_PER_PROCESS || per == KPERF_PER_THREAD)
        keys[count++] = (struct row_key){"pid", "PID", row->pid, NULL};
    if (per == KPERF_PER_THREAD)
        keys[count++] = (struct row_key){"tid", "TID", row->tid, NULL};
    if (per == KPERF_PER_PROCESS || per == KPERF_PER_THREAD)
        keys[count++] = (struct row_key){"comm", "Command", 0, row->comm ?: ""};
    if (per == KPERF_PER_CGROUP)
        keys[count++] = (struct row_key){"cgroup", "Cgroup", 0, row->cgroup ?: ""};
    return count;
}

/* Not by comm, which a thread may change. */
bool rows_share_key(const struct kperf_count *a, const struct kperf_count *b) {
    return a->cpu == b->cpu && a->core == b->core && a->numa == b->numa && a->socket == b->socket &&
           a->pid == b->pid && a->tid == b->tid && a->reuse == b->reuse &&
           strcmp(a->cgroup ?: "", b->cgroup ?: "") == 0;
}

static uint64_t row_hash(const struct kperf_count *row) {
    int32_t numbers[] = {row->cpu, row->core, row->numa,          row->socket,
                         row->pid, row->tid,  (int32_t)row->reuse};
    const char *cgroup = row->cgroup ?: "";

    return hash_bytes(hash_bytes(row->event_index, numbers, sizeof(numbers)), cgroup,
                      strlen(cgroup));
}

static bool row_matches(uint64_t value, const void *context) {
    const struct kperf_count *a = table_pointer(value), *b = context;

    return a->event_index == b->event_index && rows_share_key(a, b);
}

static uint64_t growth(uint64_t now, uint64_t before) {
    return now - MIN(now, before);
}

/* The status of a total says little about one interval, so it is worked out afresh. */
static void interval_count_subtract(struct interval_count *counted,
                                    const struct kperf_count *before) {
    bool shrank = counted->raw < before->raw;

    counted->value = counted->raw = growth(counted->raw, before->raw);
    counted->enabled_ns = growth(counted->enabled_ns, before->enabled_ns);
    counted->running_ns = growth(counted->running_ns, before->running_ns);
    counted->partial |= shrank;
    if (!interval_count_has_value(counted) || (counted->status == KPERF_STATUS_EXACT && !shrank))
        return;
    if (counted->running_ns >= counted->enabled_ns) {
        counted->status = counted->partial ? KPERF_STATUS_SCALED : KPERF_STATUS_EXACT;
    } else if (!counted->running_ns) {
        counted->status = KPERF_STATUS_NOT_COUNTED;
        counted->partial = false;
    } else {
        counted->status = KPERF_STATUS_SCALED;
        counted->value = scale_count(counted->raw, counted->enabled_ns, counted->running_ns);
    }
}

int interval_counts_build(struct interval_counts *interval, const struct kperf_counts *counts,
                          const struct kperf_counts *earlier) {
    CLEANUP(table_deinit) struct table index = {0};

    interval->counts = counts;
    interval->span_ns = growth(counts->elapsed_ns, earlier ? earlier->elapsed_ns : 0);
    for (size_t i = 0; earlier && i < earlier->count; i++)
        if (table_add(&index, row_hash(earlier->counts[i]), (uintptr_t)earlier->counts[i]) < 0)
            return -ENOMEM;
    for (size_t i = 0; i < counts->count; i++) {
        const struct kperf_count *row = counts->counts[i];
        uint64_t before = table_find(&index, row_hash(row), row_matches, row);
        struct interval_count counted = {row,      row->status,     row->partial,    row->value,
                                         row->raw, row->enabled_ns, row->running_ns, NULL};

        if (before && !row->snapshot)
            interval_count_subtract(&counted, table_pointer(before));
        if (array_push(&interval->rows, counted) < 0)
            return -ENOMEM;
    }
    return 0;
}

static bool interval_count_matches(uint64_t value, const void *row) {
    const struct interval_count *counted = table_pointer(value);

    return row_matches((uintptr_t)counted->row, row);
}

static void interval_count_add(struct interval_count *counted, const struct interval_count *more) {
    bool one_missed = interval_count_has_value(counted) != interval_count_has_value(more);

    counted->value += more->value;
    counted->raw += more->raw;
    counted->enabled_ns += more->enabled_ns;
    counted->running_ns += more->running_ns;
    counted->partial |= more->partial || one_missed;
    if (one_missed || more->status == KPERF_STATUS_SCALED)
        counted->status = KPERF_STATUS_SCALED;
}

int interval_counts_carry(struct interval_counts *interval, const struct interval_counts *earlier) {
    CLEANUP(table_deinit) struct table index = {0};

    ARRAY_FOREACH (counted, &earlier->rows)
        if (table_add(&index, row_hash(counted->row), (uintptr_t)counted) < 0)
            return -ENOMEM;
    ARRAY_FOREACH (counted, &interval->rows) {
        uint64_t before =
            table_find(&index, row_hash(counted->row), interval_count_matches, counted->row);

        if (before && !counted->row->snapshot)
            interval_count_add(counted, table_pointer(before));
    }
    return 0;
}

void interval_counts_deinit(struct interval_counts *interval) {
    array_deinit(&interval->rows);
}
