/*
 * O_PATH references to users' files. Nothing here waits for a file system, except through the
 * opener and with a timeout. Safe from any thread.
 */
#pragma once

#include "daemon/worker/opener_client.h"
#include "lib/base/array.h"
#include "lib/base/quota.h"
#include "lib/base/table.h"
#include "lib/base/thread.h"
#include "lib/privileged.h"
#include "lib/record/resolver.h"

#define LOOKUP_TIMEOUT_MS 400
#define OPEN_TIMEOUT_MS 3000

/* From statx. Times are nanoseconds of CLOCK_REALTIME. */
struct file_stat {
    uint64_t device, inode, size;
    int64_t mtime, ctime, btime; /* `btime` is 0 where the file system has none */
    uint32_t nlink, uid, gid, mode;
};

/* A process's root directory, shared by the DSOs that were found through it. */
struct root_dir {
    uint64_t handle, identity; /* from opener_find_root */
    unsigned references;
    struct charge charge;
};

/* The state of one user's lookups. */
struct file_lookups {
    uid_t uid;
    struct quota *fds;
    pthread_mutex_t lock;
    ARRAY(struct root_dir *) roots;
    struct table stalls; /* the set of operations that have timed out */
    uint64_t stalled_at; /* when that last grew */
};

/* A mapped file. */
struct file_ref {
    struct opener_file held;
    struct file_stat st;
    struct root_dir *root; /* or NULL */
    int32_t pid;           /* and the range: where it was first seen */
    uint64_t start, end;
};

void file_lookups_deinit(struct file_lookups *lookups);

/* A reference to the root of `pid`, or for 0 the daemon's. NULL if it cannot be had. */
struct root_dir *root_get(struct file_lookups *lookups, int32_t pid);
/* Takes NULL. */
void root_put(struct file_lookups *lookups, struct root_dir *root);

MUST_CHECK int file_stat_read(int fd, struct file_stat *st);
/* Converts a time on `clock` to CLOCK_REALTIME. */
int64_t clock_to_realtime(clockid_t clock, uint64_t ns);
/* The same for a task's start time, which /proc rounds down to a tick. */
int64_t start_time_to_realtime(uint64_t ticks);
/* The current path of an fd, from /proc/self/fd. "" if that is not known. */
const char *fd_current_path(int fd, char *path, size_t size);

/* Each as opener_find_*. -ETIMEDOUT if it hangs, or while one with the same `stall_key` does. */
struct opener_file file_lookup_path(struct file_lookups *lookups, uint64_t stall_key,
                                    int timeout_ms, uint64_t root, const char *path);
struct opener_file file_lookup_jit_map(struct file_lookups *lookups, uint64_t stall_key,
                                       int timeout_ms, uint64_t tmp, int32_t own_pid);
MUST_CHECK int file_lookup_tmp(struct file_lookups *lookups, uint64_t stall_key, int32_t pid,
                               uint64_t *tmp);
/* Has the opener reopen a file and send it on a new socket. Returns the other end. */
int file_send(struct file_lookups *lookups, uint64_t handle, const struct file_stat *st);
/* The same, and finds the file again if its opener has been replaced. For one thread at a time. */
int file_ref_send(struct file_lookups *lookups, struct file_ref *ref, const char *path,
                  const struct file_stat *st);

/*
 * Finds the inode that was mapped. -ESTALE if it has been written since, -ETIMEDOUT if its file
 * system hangs, -ENOENT if it cannot be reached.
 */
MUST_CHECK int file_ref_from_mapping(struct file_lookups *lookups,
                                     const struct mapping_event *event, const char *path,
                                     struct file_ref *ref);
/* The same for a file that is still being written, and only while it is mapped. */
struct opener_file file_lookup_growing(struct file_lookups *lookups,
                                       const struct mapping_event *event);
void file_ref_deinit(struct file_lookups *lookups, struct file_ref *ref);
