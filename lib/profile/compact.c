/* Sums the rows of an aggregating session that differ only in count and period. */
#include "lib/base/intern.h"
#include "lib/profile/block_log.h"
#include "lib/profile/row.h"

#define COMPACTED_BLOCK_BYTES (32 * KIB)

struct compaction_key {
    uint32_t generation, task, stack, event, kind, truncated;
};

struct compaction_sum {
    uint64_t count, period;
};

struct compaction {
    struct intern keys; /* in order of first appearance, and so of generation */
    ARRAY(struct compaction_sum) sums;
    struct buffer bytes;
};

static void compaction_deinit(struct compaction *compaction) {
    intern_deinit(&compaction->keys);
    array_deinit(&compaction->sums);
    buffer_deinit(&compaction->bytes);
}

static int compaction_add(struct compaction *compaction, int fd, const struct log_block *block) {
    int r = block_log_read(fd, block, &compaction->bytes);
    struct cursor in = cursor_over(compaction->bytes.data, compaction->bytes.size);
    struct sample row = {0};
    struct cursor detail;

    if (r < 0)
        return r;
    while (row_read(&in, &row, &detail)) {
        struct compaction_key key = {block->generation, row.task, row.stack,
                                     row.event,         row.kind, row.truncated};
        uint32_t id = intern_add(&compaction->keys, &key, sizeof(key));

        if (!id || (id > compaction->sums.count &&
                    array_push(&compaction->sums, (struct compaction_sum){0}) < 0))
            return -ENOMEM;
        compaction->sums.items[id - 1].count += row.count;
        compaction->sums.items[id - 1].period += row.period;
    }
    return in.failed ? -EBADMSG : 0;
}

static const struct compaction_key *compaction_key(const struct compaction *compaction,
                                                   size_t index) {
    return (const struct compaction_key *)intern_get(&compaction->keys, (uint32_t)index + 1)->bytes;
}

/* Appends one block of the sums from *next on. */
static int compaction_emit(struct compaction *compaction, size_t *next, struct block_log *log,
                           int fd) {
    struct log_block block = {.generation = compaction_key(compaction, *next)->generation};
    struct sample before = {0};

    buffer_clear(&compaction->bytes);
    for (; *next < compaction->sums.count && compaction->bytes.size < COMPACTED_BLOCK_BYTES;
         ++*next) {
        const struct compaction_key *key = compaction_key(compaction, *next);
        struct sample row = {
            .kind = (enum kperf_sample_kind)key->kind,
            .truncated = key->truncated,
            .task = key->task,
            .stack = key->stack,
            .cpu = -1,
            .event = key->event,
            .count = compaction->sums.items[*next].count,
            .period = compaction->sums.items[*next].period,
        };

        if (key->generation != block.generation)
            break;
        row_write(&compaction->bytes, &before, &row, NULL, 0);
        block.samples += row.count;
    }
    block.size = (uint32_t)compaction->bytes.size;
    return compaction->bytes.failed ? -ENOMEM
                                    : block_log_append(log, fd, block, compaction->bytes.data);
}

static int compaction_append_sums(struct compaction *compaction, struct block_log *log, int fd) {
    for (uint64_t number = log->bounds.first; number < block_log_next(log); number++) {
        int r = compaction_add(compaction, fd, block_log_get(log, number));

        if (r < 0)
            return r;
    }
    for (size_t next = 0; next < compaction->sums.count;) {
        int r = compaction_emit(compaction, &next, log, fd);

        if (r < 0)
            return r;
    }
    return 0;
}

int block_log_compact(struct block_log *log, int fd) {
    CLEANUP(compaction_deinit) struct compaction compaction = {0};
    uint64_t old_next = block_log_next(log);
    uint64_t old_end = log->bounds.end;
    size_t old_count = log->index.count;
    int r = compaction_append_sums(&compaction, log, fd);

    if (r < 0) {
        log->bounds.end = old_end;
        log->index.count = old_count;
        return r;
    }
    while (log->bounds.first < old_next)
        block_log_discard(log);
    return 0;
}
