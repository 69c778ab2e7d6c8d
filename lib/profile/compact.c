#include "lib/profile/compact.h"

#include "lib/base/intern.h"
#include "lib/profile/row.h"

#define FOLDED_BLOCK_BYTES (32 * KIB)

struct fold_key {
    uint32_t generation, task, stack, event, kind, truncated;
};

struct fold_sum {
    uint64_t count, period;
};

struct fold {
    struct intern keys; /* in order of first appearance, and so of generation */
    ARRAY(struct fold_sum) sums;
    struct buffer bytes;
};

static void fold_deinit(struct fold *fold) {
    intern_deinit(&fold->keys);
    array_deinit(&fold->sums);
    buffer_deinit(&fold->bytes);
}

static int fold_add(struct fold *fold, int fd, const struct log_block *block) {
    int r = block_log_read(fd, block, &fold->bytes);
    struct cursor in = cursor_over(fold->bytes.data, fold->bytes.size);
    struct sample row = {0};
    struct cursor detail;

    if (r < 0)
        return r;
    while (row_read(&in, &row, &detail)) {
        struct fold_key key = {block->generation, row.task, row.stack,
                               row.event,         row.kind, row.truncated};
        uint32_t id = intern_add(&fold->keys, &key, sizeof(key));

        if (!id || (id > fold->sums.count && array_push(&fold->sums, (struct fold_sum){0}) < 0))
            return -ENOMEM;
        fold->sums.items[id - 1].count += row.count;
        fold->sums.items[id - 1].period += row.period;
    }
    return in.failed ? -EBADMSG : 0;
}

static const struct fold_key *fold_key(const struct fold *fold, size_t index) {
    return (const struct fold_key *)intern_get(&fold->keys, (uint32_t)index + 1)->bytes;
}

/* Appends one block of the sums from *next on. */
static int fold_emit(struct fold *fold, size_t *next, struct block_log *log, int fd) {
    struct log_block block = {.generation = fold_key(fold, *next)->generation};
    struct sample before = {0};

    buffer_clear(&fold->bytes);
    for (; *next < fold->sums.count && fold->bytes.size < FOLDED_BLOCK_BYTES; ++*next) {
        const struct fold_key *key = fold_key(fold, *next);
        struct sample row = {
            .kind = (enum kperf_sample_kind)key->kind,
            .truncated = key->truncated,
            .task = key->task,
            .stack = key->stack,
            .cpu = -1,
            .event = key->event,
            .count = fold->sums.items[*next].count,
            .period = fold->sums.items[*next].period,
        };

        if (key->generation != block.generation)
            break;
        row_write(&fold->bytes, &before, &row, (struct cursor){0});
        block.samples += row.count;
    }
    block.size = (uint32_t)fold->bytes.size;
    return fold->bytes.failed ? -ENOMEM : block_log_append(log, fd, block, fold->bytes.data);
}

int block_log_compact(struct block_log *log, int fd) {
    CLEANUP(fold_deinit) struct fold fold = {0};
    uint64_t old_next = block_log_next(log);
    uint64_t old_end = log->bounds.end;
    size_t old_count = log->index.count;
    int r = 0;

    for (uint64_t number = log->bounds.first; r >= 0 && number < old_next; number++)
        r = fold_add(&fold, fd, block_log_get(log, number));
    for (size_t next = 0; r >= 0 && next < fold.sums.count;)
        r = fold_emit(&fold, &next, log, fd);
    if (r < 0) {
        log->bounds.end = old_end;
        log->index.count = old_count;
        return r;
    }
    while (log->bounds.first < old_next)
        block_log_discard(log);
    return 0;
}
