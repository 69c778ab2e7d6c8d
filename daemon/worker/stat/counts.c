#include "daemon/worker/stat/counts.h"

#include "proto/varlink.h"

#define PAGE_BYTES (PROTO_REPLY_MAX / 2)
#define COUNT_FIXED_BYTES 400
#define ESCAPED_BYTE_MAX 6

enum aggr_mode aggr_mode_for(enum kperf_per per) {
    static const enum aggr_mode splits[] = {
        [KPERF_PER_DEFAULT] = AGGR_GLOBAL, [KPERF_PER_SYSTEM] = AGGR_GLOBAL,
        [KPERF_PER_CPU] = AGGR_CPU,        [KPERF_PER_CORE] = AGGR_CORE,
        [KPERF_PER_NUMA] = AGGR_NODE,      [KPERF_PER_SOCKET] = AGGR_SOCKET,
        [KPERF_PER_THREAD] = AGGR_THREAD,  [KPERF_PER_PROCESS] = AGGR_PROCESS,
        [KPERF_PER_CGROUP] = AGGR_CGROUP,
    };

    return (size_t)per < COUNT_OF(splits) ? splits[per] : AGGR_GLOBAL;
}

void counts_pages_deinit(struct counts_pages *pages) {
    arena_deinit(&pages->arena);
    charge_deinit(&pages->charge);
    pages->counts = (struct kperf_counts){0};
}

static void count_take_tally(struct kperf_count *count, const struct scaled_count *tally,
                             bool cut_short) {
    count->raw = tally->raw;
    count->enabled_ns = tally->enabled_ns;
    count->running_ns = tally->running_ns;
    count->period = tally->period;
    if (tally->unsupported) {
        count->status = KPERF_STATUS_UNSUPPORTED;
    } else if (tally->enabled_ns && !tally->running_ns) {
        count->status = KPERF_STATUS_NOT_COUNTED;
    } else {
        count->value = tally->value;
        count->partial = tally->partial || cut_short;
        count->status = tally->scaled || count->partial ? KPERF_STATUS_SCALED : KPERF_STATUS_EXACT;
    }
}

/* The pages outlive the session's turn, so they copy every name. False if out of memory. */
static bool copy_name(struct arena *arena, const char *name, const char **copy) {
    *copy = name ? arena_strdup(arena, name) : NULL;
    return *copy || !name;
}

int counts_pages_fill(struct counts_pages *pages, const struct session_ctx *ctx,
                      struct count_table *rows, bool cut_short, struct error *error) {
    size_t most = rows->list.count * rows->event_count;
    int r = most > PROTO_COUNTS_PAGE
                ? charge_set(&pages->charge, most * sizeof(struct kperf_count), error)
                : 0;

    if (r < 0)
        return r;

    const struct kperf_count **list =
        arena_alloc(&pages->arena, most, sizeof(const struct kperf_count *));
    struct kperf_count *counts = arena_alloc(&pages->arena, most, sizeof(*counts));
    const char **names = arena_alloc(&pages->arena, rows->event_count, sizeof(*names));
    size_t used = 0;

    if (!list || !counts || !names)
        return -ENOMEM;
    for (size_t i = 0; i < rows->event_count; i++)
        if (!copy_name(&pages->arena, ctx->events.events.items[i].name, &names[i]))
            return -ENOMEM;
    count_table_sort(rows);
    ARRAY_FOREACH (row, &rows->list) {
        struct kperf_count key = {.cpu = row->cpu,
                                  .core = row->core,
                                  .numa = row->numa,
                                  .socket = row->socket,
                                  .pid = row->pid,
                                  .tid = row->tid};

        if (!copy_name(&pages->arena, row->comm, &key.comm) ||
            !copy_name(&pages->arena,
                       row->cgroup < 0 ? NULL : ctx->target.cgroups.items[row->cgroup].name,
                       &key.cgroup))
            return -ENOMEM;
        for (uint32_t i = 0; i < rows->event_count; i++) {
            if (!row->tallies[i].present)
                continue;
            counts[used] = key;
            counts[used].event = names[i];
            counts[used].event_index = i;
            count_take_tally(&counts[used], &row->tallies[i], cut_short);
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
