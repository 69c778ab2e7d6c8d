/*
 * Keeps a session's snapshot in the service manager's fd store, as a single entry.
 *
 * The entry is a socket with the snapshot queued on it, unread: a memfd with the bytes, and further
 * sockets on which the perf fds are in flight. So a session with 100,000 fds costs the
 * manager one, their order is kept, replacing a snapshot is atomic, and the slow last close of an
 * event never falls to the manager. Reading peeks, and leaves the entry whole for the next worker.
 */
#pragma once

#include "lib/base/snapshot.h"

#define SNAPSHOT_VERSION 1

struct fdstore_entry {
    int fd; /* -1 if nothing is stored */
    uint32_t id;
    uint64_t serial; /* a crash can leave two entries for one id; the higher is the truth */
};

#define FDSTORE_ENTRY_NONE ((struct fdstore_entry){.fd = -1})

/* What was read from an entry. */
struct fdstore_content {
    struct snapshot_reader reader;
    struct buffer bytes;
    ARRAY(int) fds;
};

/* Whether there is a service manager to store with. */
bool fdstore_available(void);
/* Replaces what is stored, and waits until the manager has it. On failure the old entry stays. */
MUST_CHECK int fdstore_store(struct fdstore_entry *stored, uint32_t id,
                             const struct snapshot *snapshot);
/* Takes the entry out of the store, and lets go of its fds. */
void fdstore_discard(struct fdstore_entry *stored);
/* Leaves the entry in the store. */
void fdstore_deinit(struct fdstore_entry *stored);

/* Takes over an fd that the manager passed. False if its name is not a session's. */
bool fdstore_adopt(struct fdstore_entry *stored, int fd, const char *name);
/* -EPROTONOSUPPORT if a later release wrote it. */
MUST_CHECK int fdstore_read(const struct fdstore_entry *stored, struct fdstore_content *content);
void fdstore_content_deinit(struct fdstore_content *content);
