/*
 * Keeps a session's snapshot with the broker, which keeps it in the service manager's fd store.
 *
 * The snapshot is queued, unread, on a socket: a memfd with the bytes, and further sockets on which
 * the perf fds are in flight. So a session with 100,000 fds costs the others one, their order is
 * kept, replacing a snapshot is atomic, and the slow last close of an event falls to the worker.
 * Reading peeks, and leaves the snapshot whole for the next worker.
 */
#pragma once

#include "lib/base/snapshot.h"

#define SNAPSHOT_VERSION 2

struct fdstore_entry {
    int fd;      /* -1 if nothing is stored */
    uint32_t id; /* the session's */
};

#define FDSTORE_ENTRY_NONE ((struct fdstore_entry){.fd = -1})

/* What was read from an entry. */
struct fdstore_content {
    struct snapshot_reader reader;
    struct buffer bytes;
    ARRAY(int) fds;
};

/*
 * Replaces what is stored, and waits until the manager has it. On failure nothing is stored, or
 * with `keep_old` what was.
 */
MUST_CHECK int fdstore_store(struct fdstore_entry *stored, const struct snapshot *snapshot,
                             bool keep_old);
/* Takes the entry out of the store, and lets go of its fds. */
void fdstore_discard(struct fdstore_entry *stored);
/* Leaves the entry in the store. */
void fdstore_deinit(struct fdstore_entry *stored);

/* -EPROTONOSUPPORT if a later release wrote it. */
MUST_CHECK int fdstore_read(const struct fdstore_entry *stored, struct fdstore_content *content);
void fdstore_content_deinit(struct fdstore_content *content);
