/*
 * The worker's side of the opener. Besides these it provides lib/privileged.h.
 *
 * Each call in progress has a channel, and a thread in the opener, to itself: one that hangs holds
 * up nobody else. One that loses its opener is made again on the next, and gives -ETIME if none
 * answers in time. Safe from any thread. Results are negative errnos, or as stated.
 *
 * Closing a file on a hung file system hangs too, so the worker only ever holds O_PATH fds to
 * users' files, and examines them with AT_STATX_DONT_SYNC.
 */
#pragma once

#include "lib/base/macro.h"
#include "lib/record/probe_tag.h"

#include <sys/types.h>

/* Takes over the control socket of a new opener, or -1. Never blocks. */
void opener_connect(int control);
/* No call may be in progress. */
void opener_disconnect(void);

/*
 * `timeout_ms` bounds a call that a user's file system can hang. It then gives -ETIMEDOUT and is
 * left behind. While OPENER_STUCK_MAX are still hanging, the next gives -EBUSY at once.
 */
#define OPENER_STUCK_MAX 8

/* Whether a call that was left behind has still not returned. */
bool opener_is_stuck(void);

/* A regular file that the opener holds. A handle from an opener that was replaced gives -EBADF. */
struct opener_file {
    int fd; /* O_PATH; or why there is none */
    uint64_t handle;
};

/* Never blocks. Takes 0. */
void opener_release(uint64_t handle);

static inline void opener_file_deinit(struct opener_file *file) {
    closep(&file->fd);
    opener_release(file->handle);
    file->handle = 0;
}

static inline struct opener_file opener_file_take(struct opener_file *file) {
    struct opener_file taken = *file;

    *file = (struct opener_file){.fd = -1};
    return taken;
}

/* A task's root directory. Roots with one `identity` are alike; 0 is the daemon's, with handle 0.
 */
MUST_CHECK int opener_find_root(int timeout_ms, int32_t pid, uint64_t *handle, uint64_t *identity);
MUST_CHECK int opener_find_tmp(int timeout_ms, int32_t pid, uint64_t *handle);
/* The file that is mapped at exactly this range; with an `end` of 0, the process's program. */
struct opener_file opener_find_mapped(int timeout_ms, int32_t pid, uint64_t start, uint64_t end);
/* `path` under a root, which no symlink can leave; -EACCES unless the user may read it. */
struct opener_file opener_find_path(int timeout_ms, uint64_t root, const char *path);
struct opener_file opener_find_jit_map(int timeout_ms, uint64_t tmp, int32_t own_pid);
/* Opens the file for reading, and sends it on `socket` with one zero byte. Returns 0. */
int opener_send_file(int timeout_ms, uint64_t handle, int socket);
/* Sends the symbolizer a task's memory. -EPERM if the policy has `runtime-frames = no`. */
int opener_send_memory(int timeout_ms, int32_t tid, int symbolizer);

/*
 * Defines a probe at an offset in a file, and returns its tracepoint's id. -ENODEV if the daemon
 * cannot write to uprobe_events; -EMEDIUMTYPE for a file on FUSE.
 */
int opener_define_probe(uint64_t handle, uint64_t offset, uint64_t semaphore, struct probe_tag tag,
                        uint64_t *key);
/* -EBUSY while any event is open on it. */
int opener_remove_probe(uint64_t key);

/* An fd of /proc/kallsyms, with addresses. */
int opener_kallsyms(void);
/* 0 if the daemon can read them, whatever the user's rights. -ENODATA if addresses are hidden. */
int opener_try_kallsyms(void);
int opener_try_tracefs(void);
