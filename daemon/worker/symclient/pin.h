/*
 * Taking hold of users' files without opening them. Nothing here waits for a file system, except
 * through the opener and for a bounded time. Safe from any thread.
 */
#pragma once

#include "daemon/worker/opener_client.h"
#include "lib/base/array.h"
#include "lib/base/quota.h"
#include "lib/base/table.h"
#include "lib/base/thread.h"
#include "lib/privileged.h"
#include "lib/record/resolver.h"

#define PIN_TIMEOUT_MS 400
#define FETCH_TIMEOUT_MS 3000

/* What tells one version of a file from another. Times are on the wall clock. */
struct identity {
    uint64_t device, inode, size;
    int64_t modified, changed, born; /* `born` is 0 where the file system does not say */
    uint64_t mount;
    uint32_t links, owner, group, mode;
};

/* A process's root directory, shared by the modules that were found through it. */
struct root {
    int fd;
    uint64_t key;
    unsigned references;
    struct charge charge;
};

/* One user's. */
struct pins {
    uid_t uid;
    struct quota *fds;
    pthread_mutex_t lock;
    ARRAY(struct root *) roots;
    struct table stalls; /* the set of what has hung */
    uint64_t stalled_at; /* when that last grew */
};

/* A mapped file. */
struct pinned {
    int fd; /* O_PATH */
    struct identity identity;
    struct root *root; /* or NULL */
};

void pins_deinit(struct pins *pins);

/* A reference to the root of `pid`, or for 0 the daemon's. NULL if it cannot be had. */
struct root *root_get(struct pins *pins, int32_t pid);
/* Takes NULL. */
void root_put(struct pins *pins, struct root *root);

MUST_CHECK int identity_read(int fd, struct identity *identity);
/* A time on `clock`, as the wall clock showed it. */
int64_t wall_time(clockid_t clock, uint64_t ns);
/* Where a pinned file is now, as far as the daemon can see. "" if that is not known. */
const char *pinned_path(int fd, char *path, size_t size);

/*
 * opener_pin_path, unless a look-up of the same `group` is hanging: then, and when this one
 * hangs, -ETIMEDOUT.
 */
int pin_path(struct pins *pins, uint64_t group, int timeout_ms, int root, const char *path,
             bool as_anyone);
/* Pins a regular file that the user or `owner` owns, or that every user can read; else -EACCES. */
int pin_readable(struct pins *pins, uint64_t group, int timeout_ms, int root, const char *path,
                 uid_t owner, struct identity *identity);
/* Has the opener put the open file on a new socket, and returns the other end. */
int pin_deliver(struct pins *pins, int fd, const struct identity *identity);

/*
 * Finds the very file that was mapped. -ESTALE if it has been written since, -ETIMEDOUT if its file
 * system hangs, -ENOENT if it is out of reach.
 */
MUST_CHECK int pin_mapping(struct pins *pins, const struct mapping_event *event, const char *path,
                           struct pinned *pinned);
void pinned_deinit(struct pins *pins, struct pinned *pinned);
