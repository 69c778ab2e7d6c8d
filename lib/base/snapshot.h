/*
 * A session as saved across a restart of the daemon: bytes, and the fds that they refer to. Each
 * object appends its own part, and reads it back in the same order.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/buffer.h"
#include "lib/base/table.h"

struct snapshot {
    struct buffer bytes;
    ARRAY(int) fds; /* borrowed */
};

struct snapshot_reader {
    struct cursor bytes;
    int *fds; /* owned until taken */
    size_t fd_count;
    uint32_t version;     /* of the format that was saved */
    bool shares_counters; /* with sessions that other processes restore, so none may be disabled */
    size_t cgroup_count;  /* set with the target; the parts after it refer to its cgroups */
};

/* The hash under which version 1 saves a process's credentials. Frozen, and for nothing else. */
static inline uint64_t snapshot_v1_hash(const uint64_t *words, size_t count) {
    uint64_t hash = hash_mix(8 * count + 1, UINT64_C(0x9e3779b97f4a7c15));

    for (size_t i = 0; i <= count; i++)
        hash = hash_mix(hash ^ (i < count ? words[i] : 0), UINT64_C(0xd6e8feb86659fd93));
    return hash;
}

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
