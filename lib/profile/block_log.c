#include "lib/profile/block_log.h"

#include "lib/base/file.h"

#include <fcntl.h>

static uint64_t block_end(const struct log_block *block) {
    return block->offset + sizeof(*block) + block->size;
}

static uint64_t page_floor(uint64_t offset) {
    return offset & ~((uint64_t)sysconf(_SC_PAGESIZE) - 1);
}

int block_log_init(struct block_log *log, int fd, struct log_bounds bounds) {
    struct log_block block;

    *log = (struct block_log){.bounds = bounds, .reclaimed_to = page_floor(bounds.start)};
    for (uint64_t at = bounds.start; at < bounds.end; at = block_end(&block)) {
        if (file_pread_all(fd, &block, sizeof(block), at) < 0 || block.offset != at ||
            block_end(&block) > bounds.end)
            return -EBADMSG;
        if (array_push(&log->index, block) < 0)
            return -ENOMEM;
    }
    return 0;
}

void block_log_deinit(struct block_log *log) {
    array_deinit(&log->index);
}

int block_log_append(struct block_log *log, int fd, struct log_block block, const void *bytes) {
    if (array_reserve(&log->index, 1) < 0)
        return -ENOMEM;
    block.offset = log->bounds.end;

    int r = file_pwrite_all(fd, &block, sizeof(block), block.offset);
    if (r < 0)
        return r;
    r = file_pwrite_all(fd, bytes, block.size, block.offset + sizeof(block));
    if (r < 0)
        return r;
    log->index.items[log->index.count++] = block;
    log->bounds.end = block_end(&block);
    return 0;
}

int block_log_read(int fd, const struct log_block *block, struct buffer *out) {
    buffer_clear(out);

    uint8_t *bytes = buffer_reserve(out, block->size);

    if (!bytes)
        return -ENOMEM;
    out->size = block->size;
    return file_pread_all(fd, bytes, block->size, block->offset + sizeof(*block));
}

void block_log_discard(struct block_log *log) {
    log->bounds.start = block_end(block_log_oldest(log));
    log->bounds.first++;
    if (++log->discarded < log->index.count / 2)
        return;
    log->index.count -= log->discarded;
    memmove(log->index.items, log->index.items + log->discarded,
            log->index.count * sizeof(struct log_block));
    log->discarded = 0;
}

void block_log_reclaim(struct block_log *log, int fd) {
    uint64_t end = page_floor(log->bounds.start);

    if (end > log->reclaimed_to &&
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)log->reclaimed_to,
                  (off_t)(end - log->reclaimed_to)) == 0)
        log->reclaimed_to = end;
}
