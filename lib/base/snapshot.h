/*
 * What a session leaves behind to outlast the server: bytes, and the fds that they refer to.
 * Each object appends its own part, and reads it back in the same order.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/buffer.h"

struct snapshot {
    struct buffer bytes;
    ARRAY(int) fds; /* borrowed */
};

struct snapshot_reader {
    struct cursor bytes;
    int *fds; /* owned until taken */
    size_t fd_count;
    uint32_t version; /* of the format that was saved */
};

/* Records an fd, or that there is none. Failure shows in bytes.failed. */
static inline void snapshot_put_fd(struct snapshot *snapshot, int fd) {
    if (fd >= 0 && array_push(&snapshot->fds, fd) < 0)
        snapshot->bytes.failed = true;
    buffer_varint(&snapshot->bytes, fd >= 0 ? snapshot->fds.count : 0);
}

/* The caller now owns the fd; -1 if there was none. Damage shows in bytes.failed. */
static inline int snapshot_take_fd(struct snapshot_reader *reader) {
    uint64_t number = cursor_varint(&reader->bytes);
    if (number > reader->fd_count)
        reader->bytes.failed = true;
    return number && !reader->bytes.failed ? TAKE_FD(reader->fds[number - 1]) : -1;
}
