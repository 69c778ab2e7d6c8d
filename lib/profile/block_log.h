/*
 * A sequence of blocks in one region of a sparse file. Blocks are added at the back, discarded at
 * the front, and never renumbered, so that a reader's position is a number that is easy to check.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/buffer.h"

/* Precedes each block's bytes in the file. */
struct log_block {
    uint64_t offset;
    uint64_t time; /* when it was complete */
    uint64_t samples;
    uint32_t size;
    uint32_t generation;
};

/* All that is needed to find a log again. */
struct log_bounds {
    uint64_t first; /* the number of the oldest block held */
    uint64_t start, end;
};

struct block_log {
    struct log_bounds bounds;
    uint64_t reclaimed_to;
    ARRAY(struct log_block) index;
    size_t discarded; /* entries at the front of the index that no longer count */
};

/* Opens the log within `bounds`, which may be empty. -EBADMSG if the file does not match them. */
MUST_CHECK int block_log_init(struct block_log *log, int fd, struct log_bounds bounds);
void block_log_deinit(struct block_log *log);
/* Sets the block's offset. On failure the log is as it was. */
MUST_CHECK int block_log_append(struct block_log *log, int fd, struct log_block block,
                                const void *bytes);
/* Replaces the content of `out` with the block's bytes. */
MUST_CHECK int block_log_read(int fd, const struct log_block *block, struct buffer *out);
/* Forgets the oldest block. Its bytes stay in the file until block_log_reclaim. */
void block_log_discard(struct block_log *log);
void block_log_reclaim(struct block_log *log, int fd);
/*
 * Replaces the blocks of `log` with ones that have each distinct row once in each generation.
 * On failure the log is as it was.
 */
MUST_CHECK int block_log_compact(struct block_log *log, int fd);

/* The number that the next block will get. */
static inline uint64_t block_log_next(const struct block_log *log) {
    return log->bounds.first + log->index.count - log->discarded;
}

/* NULL unless the block is held. Valid until the log changes. */
static inline const struct log_block *block_log_get(const struct block_log *log, uint64_t number) {
    if (number < log->bounds.first || number >= block_log_next(log))
        return NULL;
    return &log->index.items[log->discarded + (number - log->bounds.first)];
}

static inline const struct log_block *block_log_oldest(const struct block_log *log) {
    return block_log_get(log, log->bounds.first);
}

static inline uint64_t block_log_bytes(const struct block_log *log) {
    return log->bounds.end - log->bounds.start;
}
