#include "daemon/worker/stat/counts_pages.h"

#include "proto/varlink.h"

#define PAGE_BYTES (PROTO_REPLY_MAX / 2)
#define COUNT_FIXED_BYTES 400
#define ESCAPED_BYTE_MAX 6

static const enum kperf_per per_by_mode[] = {
    [AGGR_GLOBAL] = KPERF_PER_SYSTEM,   [AGGR_CPU] = KPERF_PER_CPU,
    [AGGR_CORE] = KPERF_PER_CORE,       [AGGR_NODE] = KPERF_PER_NUMA,
    [AGGR_SOCKET] = KPERF_PER_SOCKET,   [AGGR_THREAD] = KPERF_PER_THREAD,
    [AGGR_PROCESS] = KPERF_PER_PROCESS, [AGGR_CGROUP] = KPERF_PER_CGROUP,
};

enum aggr_mode aggr_mode_for(enum kperf_per per) {
    for (enum aggr_mode mode = 0; mode < COUNT_OF(per_by_mode); mode++)
        if (per_by_mode[mode] == per)
            return mode;
    return AGGR_GLOBAL;
}

const char *aggr_mode_name(enum aggr_mode mode) {
    return enum_name(&per_names, per_by_mode[mode]);
}

void counts_pages_deinit(struct counts_pages *pages) {
    arena_deinit(&pages->arena);
    charge_deinit(&pages->charge);
    pages->counts = (struct kperf_counts){0};
}

static void count_from_scaled(struct kperf_count *count, const struct scaled_count *scaled,
                              bool partial) {
    count->raw = scaled->raw;
    count->enabled_ns = scaled->enabled_ns;
    count->running_ns = scaled->running_ns;
    count->period = scaled->period;
    if (scaled->unsupported) {
        count->status = KPERF_STATUS_UNSUPPORTED;
    } else if (scaled->enabled_ns && !scaled->running_ns) {
        count->status = KPERF_STATUS_NOT_COUNTED;
    } else {
        count->value = scaled->value;
        count->partial = scaled->partial || partial;
        count->status = scaled->scaled || count->partial ? KPERF_STATUS_SCALED : KPERF_STATUS_EXACT;
    }
}

/* The pages outlive the job that read them, so they copy every name. */
int counts_pages_fill(struct counts_pages *pages, const struct session_ctx *ctx,
                      struct count_table *table, bool partial, struct error *error) {
    size_t max_count = table->rows.count * table->event_count;
    int r = max_count > PROTO_COUNTS_PAGE
                ? charge_set(&pages->charge, max_count * sizeof(struct kperf_count), error)
                : 0;

    if (r < 0)
        return r;

    const struct kperf_count **list =
        arena_alloc(&pages->arena, max_count, sizeof(const struct kperf_count *));
    struct kperf_count *counts = arena_alloc(&pages->arena, max_count, sizeof(*counts));
    const char **names = arena_alloc(&pages->arena, table->event_count, sizeof(*names));
    size_t used = 0;

    if (!list || !counts || !names)
        return -ENOMEM;
    for (size_t i = 0; i < table->event_count; i++)
        if (arena_strdup_to(&pages->arena, ctx->events.events.items[i].name, &names[i]) < 0)
            return -ENOMEM;
    count_table_sort(table);
    ARRAY_FOREACH (row, &table->rows) {
        struct kperf_count key = {.cpu = row->cpu,
                                  .core = row->core,
                                  .numa = row->numa,
                                  .socket = row->socket,
                                  .pid = row->pid,
                                  .tid = row->tid,
                                  .reuse = (uint32_t)row->reuse};

        if (arena_strdup_to(&pages->arena, row->comm, &key.comm) < 0 ||
            arena_strdup_to(&pages->arena,
                            row->cgroup < 0 ? NULL : ctx->target.cgroups.items[row->cgroup].name,
                            &key.cgroup) < 0)
            return -ENOMEM;
        for (uint32_t i = 0; i < table->event_count; i++) {
            if (!row->counts[i].present)
                continue;
            counts[used] = key;
            counts[used].event = names[i];
            counts[used].event_index = i;
            counts[used].snapshot = ctx->events.events.items[i].snapshot;
            count_from_scaled(&counts[used], &row->counts[i], partial);
            list[used] = &counts[used];
            used++;
        }
    }
    pages->counts.counts = list;
    pages->counts.count = used;
    return 0;
}

int counts_pages_reply(struct counts_pages *pages, uint64_t first, bool packed, struct buffer *out,
                       struct error *error) {
    struct counts_reply reply = {.counts = pages->counts};
    size_t end = first;

    if (first && first >= pages->counts.count)
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Pass the 'next' of the previous reply, on the same connection.",
                         "There is no such page of counts.");
    for (size_t size = 0;
         end < pages->counts.count && end - first < PROTO_COUNTS_PAGE && size < PAGE_BYTES; end++) {
        const struct kperf_count *count = pages->counts.counts[end];

        size += COUNT_FIXED_BYTES +
                ESCAPED_BYTE_MAX * (strlen(count->event) + strlen(count->cgroup ?: ""));
    }
    reply.counts.counts += first;
    reply.counts.count = end - first;
    reply.next = end < pages->counts.count ? end : 0;
    if (packed)
        varlink_encode_packed_counts(out, &reply);
    else
        varlink_encode_reply(out, METHOD_READ_COUNTS, &reply, false);
    if (!reply.next)
        counts_pages_deinit(pages);
    return 0;
}
