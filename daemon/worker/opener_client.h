/*
 * The server's side of the opener. Besides these it provides lib/privileged.h.
 *
 * Each call in progress has a channel, and a thread in the opener, to itself: one that hangs holds
 * up nobody else. Safe from any thread. Results are fds that the caller owns, or negative errnos.
 *
 * Closing a file on a hung file system hangs too, so the server only ever holds O_PATH fds to
 * users' files, and examines them with AT_STATX_DONT_SYNC.
 */
#pragma once

#include "lib/base/quota.h"

#include <sys/types.h>

/* Takes over the control socket of a new opener, or -1. */
void opener_connect(int control);
/* No call may be in progress. */
void opener_disconnect(void);

/*
 * Bounds a call that a user's file system can hang. At the timeout it gives -ETIMEDOUT and is left
 * behind. While OPENER_STUCK_MAX calls of one uid are still hanging, its next gives -EBUSY at once.
 */
struct opener_timeout {
    uid_t uid;
    int timeout_ms;
};

#define OPENER_STUCK_MAX 8

/* Whether a call of `uid` that was left behind has still not returned. */
bool opener_is_stuck(uid_t uid);

/* O_PATH: the file that is mapped at exactly this range. */
int opener_lookup_mapping(struct opener_timeout patience, int32_t pid, uint64_t start,
                          uint64_t end);
/*
 * O_PATH: `path` with `root_fd` as its root, which no symlink can leave. With `as_anyone` the
 * lookup has no privilege, so it finds only what every user can reach.
 */
int opener_lookup_path(struct opener_timeout patience, int root_fd, const char *path,
                       bool as_anyone);
/*
 * Opens a pinned regular file for reading, and sends it on `socket` with one zero byte. The caller
 * answers for the user's right to its content. Returns 0. Refuses /proc, /sys and their like.
 */
int opener_send_file(struct opener_timeout patience, int path_fd, int socket);
/* /proc/kallsyms, with addresses. */
int opener_kallsyms(void);
