/*
 * Keeps detached sessions through the death of a worker, and in the service manager's fd store
 * through that of the broker.
 *
 * An entry is a socket with one message queued on it, unread: who owns the session, and the socket
 * on which the worker has queued its snapshot. Only the broker ever holds the entry, so a worker
 * cannot change whose session it is, and the broker never reads a worker's snapshot.
 */
#pragma once

#include "daemon/broker/peer.h"

struct store_entry {
    int fd; /* -1 if there is none */
    uint32_t id;
    uint64_t revision; /* a crash can leave two entries for one id; the higher is the truth */
};

#define STORE_ENTRY_NONE ((struct store_entry){.fd = -1})

/* What an entry says. */
struct store_owner {
    struct peer_identity peer; /* its grant has the rights of the time */
    uint64_t serial;
    bool shares_counters;
    int snapshot_fd;
};

void store_owner_deinit(struct store_owner *owner);

/* Makes the socket of an entry that has its id and revision. `owner` is borrowed. */
MUST_CHECK int store_entry_init(struct store_entry *entry, const struct store_owner *owner);
/* Gives it to the service manager, if there is one. */
MUST_CHECK int store_entry_publish(const struct store_entry *entry);
/*
 * The service manager ignores a message whose sender has since died. This pipe gets POLLHUP once it
 * has taken all that was sent.
 */
int store_barrier(void);
/* Takes over an fd that the manager passed. False if its name is not an entry's. */
bool store_entry_adopt(struct store_entry *entry, int fd, const char *name);
/*
 * Returns 1 if the first release wrote it: the entry is then the snapshot itself, and must be
 * wrapped before a worker gets that. -ENODATA if it is empty; -EPROTONOSUPPORT if a later release
 * wrote it. Deinit `owner` in every case.
 */
int store_entry_read(const struct store_entry *entry, struct store_owner *owner);
/* Takes the entry out of the manager's store, and closes it. */
void store_entry_remove(struct store_entry *entry);
/*
 * The same, after emptying its snapshot. Closing what a worker left there can take any time, so a
 * thread does that, and neither the broker's loop nor the service manager waits.
 */
void store_entry_discard(struct store_entry *entry, uid_t uid);
/* Whether so many of a user's entries are still being emptied that no more should be made. */
bool store_is_backed_up(uid_t uid);
