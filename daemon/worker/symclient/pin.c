#include "daemon/worker/symclient/pin.h"

#include "lib/base/clock.h"
#include "lib/proc/proc.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define STALL_MIN_NS (2 * NS_PER_S)
#define STALLS_MAX 1024
#define REMEMBERED_ROOTS 4
#define XINO_BITS 8 /* at most, at the top of an inode number: overlayfs's number for the layer */

/* Keeps apart the keys of the things that can hang. */
enum stall_kind {
    STALL_PROCESS = 1,
    STALL_LOOKUP,
    STALL_OPEN,
};

void pins_deinit(struct pins *pins) {
    array_deinit(&pins->roots);
    table_deinit(&pins->stalls);
}

static int64_t timestamp_ns(struct statx_timestamp time) {
    return (int64_t)((uint64_t)time.tv_sec * NS_PER_S + time.tv_nsec);
}

int identity_read(int fd, struct identity *identity) {
    struct statx status;

    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
              STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID, &status) < 0)
        return negative_errno();
    *identity = (struct identity){
        .device = makedev(status.stx_dev_major, status.stx_dev_minor),
        .inode = status.stx_ino,
        .size = status.stx_size,
        .modified = timestamp_ns(status.stx_mtime),
        .changed = timestamp_ns(status.stx_ctime),
        .born = status.stx_mask & STATX_BTIME ? timestamp_ns(status.stx_btime) : 0,
        .mount = status.stx_mnt_id,
        .links = status.stx_nlink,
        .owner = status.stx_uid,
        .group = status.stx_gid,
        .mode = status.stx_mode,
    };
    return 0;
}

static int64_t read_clock(clockid_t clock) {
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * (int64_t)NS_PER_S + now.tv_nsec;
}

int64_t wall_time(clockid_t clock, uint64_t ns) {
    int64_t offset = INT64_MAX;

    /* Being preempted between the two reads makes a difference too large, and never too small. */
    for (int i = 0; i < 2; i++) {
        int64_t now = read_clock(clock);
        int64_t difference = read_clock(CLOCK_REALTIME) - now;

        offset = MIN(offset, difference);
    }
    return offset + (int64_t)ns;
}

const char *pinned_path(int fd, char *path, size_t size) {
    char link[32];

    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);

    ssize_t length = readlink(link, path, size - 1);

    path[MAX(length, 0)] = 0;
    return path;
}

struct root *root_get(struct pins *pins, int32_t pid) {
    CLEANUP(closep) int fd = pid ? proc_open(pid, PROC_ROOT) : open("/", O_PATH | O_CLOEXEC);
    struct identity identity;

    if (fd < 0 || identity_read(fd, &identity) < 0)
        return NULL;

    uint64_t key = hash_bytes(identity.mount, &identity, offsetof(struct identity, size));

    LOCK_SCOPE(&pins->lock);
    ARRAY_FOREACH (known, &pins->roots) {
        if ((*known)->key == key) {
            (*known)->references++;
            return *known;
        }
    }

    CLEANUP(freep) struct root *root = malloc(sizeof(*root));

    if (!root || array_reserve(&pins->roots, 1) < 0)
        return NULL;
    *root = (struct root){.key = key, .references = 1, .charge.quota = pins->fds};
    if (charge_set(&root->charge, 1, NULL) < 0)
        return NULL;
    root->fd = TAKE_FD(fd);
    return pins->roots.items[pins->roots.count++] = TAKE_PTR(root);
}

void root_put(struct pins *pins, struct root *root) {
    LOCK_SCOPE(&pins->lock);
    if (!root || --root->references)
        return;
    for (size_t i = 0; i < pins->roots.count; i++)
        if (pins->roots.items[i] == root)
            array_swap_remove(&pins->roots, i);
    charge_deinit(&root->charge);
    close(root->fd);
    free(root);
}

/* A reference to one of the roots that are held already, newest first; or NULL. */
static struct root *root_remembered(struct pins *pins, size_t age) {
    LOCK_SCOPE(&pins->lock);
    if (age >= pins->roots.count)
        return NULL;

    struct root *root = pins->roots.items[pins->roots.count - 1 - age];

    root->references++;
    return root;
}

static bool is_stalled(struct pins *pins, enum stall_kind kind, uint64_t which) {
    LOCK_SCOPE(&pins->lock);
    /* On an overloaded machine a call can be late without hanging; that must not last. */
    if (pins->stalls.count && clock_now_ns() - pins->stalled_at > STALL_MIN_NS &&
        !opener_is_stuck(pins->uid))
        table_clear(&pins->stalls);
    return table_get(&pins->stalls, which << 2 | kind);
}

/* Passes on the opener's result, and remembers if that was a hang. */
static int watch(struct pins *pins, enum stall_kind kind, uint64_t which, int r) {
    if (r != -ETIMEDOUT)
        return r == -EBUSY ? -ETIMEDOUT : r;

    LOCK_SCOPE(&pins->lock);
    if (pins->stalls.count >= STALLS_MAX)
        table_clear(&pins->stalls);
    pins->stalled_at = clock_now_ns();
    return table_put(&pins->stalls, which << 2 | kind, 1) < 0 ? -ENOMEM : r;
}

int pin_path(struct pins *pins, uint64_t group, int timeout_ms, int root, const char *path,
             bool as_anyone) {
    struct opener_timeout patience = {pins->uid, timeout_ms};

    if (is_stalled(pins, STALL_LOOKUP, group))
        return -ETIMEDOUT;
    return watch(pins, STALL_LOOKUP, group, opener_pin_path(patience, root, path, as_anyone));
}

/* Whether every user can read the file, and reach it by this path. */
static bool is_public(struct pins *pins, uint64_t group, int timeout_ms, int root, const char *path,
                      const struct identity *identity) {
    struct identity reached;

    if ((identity->mode & 0444) != 0444)
        return false;

    CLEANUP(closep) int fd = pin_path(pins, group, timeout_ms, root, path, true);

    return fd >= 0 && identity_read(fd, &reached) >= 0 && reached.device == identity->device &&
           reached.inode == identity->inode;
}

int pin_readable(struct pins *pins, uint64_t group, int timeout_ms, int root, const char *path,
                 uid_t owner, struct identity *identity) {
    CLEANUP(closep) int fd = pin_path(pins, group, timeout_ms, root, path, false);
    int r = fd < 0 ? fd : identity_read(fd, identity);

    if (r < 0)
        return r;
    if (!S_ISREG(identity->mode) || (identity->owner != pins->uid && identity->owner != owner &&
                                     !is_public(pins, group, timeout_ms, root, path, identity)))
        return -EACCES;
    return TAKE_FD(fd);
}

int pin_deliver(struct pins *pins, int fd, const struct identity *identity) {
    /* A disk can be slow for a moment, and its other files should not pay for that. */
    uint64_t which = major(identity->device) ? hash_bytes(identity->device, &identity->inode, 8)
                                             : identity->device;
    int ends[2];

    if (is_stalled(pins, STALL_OPEN, which))
        return -ETIMEDOUT;
    /* A delivery that was given up on may yet arrive, so each has its own socket. */
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return negative_errno();

    int r = opener_deliver((struct opener_timeout){pins->uid, FETCH_TIMEOUT_MS}, fd, ends[0]);

    close(ends[0]);
    if (r < 0)
        close(ends[1]);
    return r < 0 ? watch(pins, STALL_OPEN, which, r) : ends[1];
}

void pinned_deinit(struct pins *pins, struct pinned *pinned) {
    closep(&pinned->fd);
    root_put(pins, TAKE_PTR(pinned->root));
}

static uint64_t event_device(const struct mapping_event *event) {
    return makedev(event->major, event->minor);
}

static bool is_same_inode(const struct mapping_event *event, const struct identity *identity) {
    if (identity->device == event_device(event))
        return identity->inode == event->inode;
    /* btrfs and overlayfs give stat devices of their own, which records do not show. */
    return major(identity->device) == 0 && (identity->inode ^ event->inode) << XINO_BITS == 0;
}

/* Folders are left out, since the target and the daemon may have different roots. */
static bool has_moved(int fd, const struct mapping_event *event, const struct identity *identity) {
    char path[PATH_MAX];
    const char *now = strrchr(pinned_path(fd, path, sizeof(path)), '/');
    const char *then = event->path ? strrchr(event->path, '/') : NULL;

    return !identity->links || (now && then && strcmp(now, then) != 0);
}

/*
 * Whether the content is that which was mapped. Anyone can set mtime back, so ctime decides, unless
 * the file is still in use and was renamed or deleted, which changes ctime too.
 */
static bool is_unwritten(int fd, const struct mapping_event *event, const struct identity *identity,
                         bool in_use) {
    int64_t mapped = wall_time(CLOCK_MONOTONIC, event->time);

    if (identity->changed <= mapped)
        return true;
    /* A ctime yet to come is from a file server's clock, and says nothing. */
    return in_use && (identity->changed > read_clock(CLOCK_REALTIME) ||
                      (identity->modified <= mapped && identity->born <= mapped &&
                       has_moved(fd, event, identity)));
}

/* Takes `fd`, which may be an error, and keeps it in `pinned` if it is the mapped file. */
static int consider(int fd, const struct mapping_event *event, bool in_use, struct pinned *pinned) {
    CLEANUP(closep) int held = fd;

    if (fd == -ETIMEDOUT)
        return fd;
    if (fd < 0 || identity_read(fd, &pinned->identity) < 0 || !S_ISREG(pinned->identity.mode) ||
        !is_same_inode(event, &pinned->identity))
        return -ENOENT;
    if (!is_unwritten(fd, event, &pinned->identity, in_use))
        return -ESTALE;
    pinned->fd = TAKE_FD(held);
    return 0;
}

/* An inode number can be arranged, so without the device it must not lead to somebody's secret. */
static bool must_be_public(const struct pins *pins, const struct mapping_event *event,
                           const struct identity *identity) {
    return identity->device != event_device(event) && pins->uid != 0 &&
           identity->owner != pins->uid;
}

static int pin_in_use(struct pins *pins, const struct mapping_event *event, struct pinned *pinned) {
    struct opener_timeout patience = {pins->uid, PIN_TIMEOUT_MS};
    uint64_t process = (uint64_t)event->pid;
    int r = -ENOENT;

    if (!is_stalled(pins, STALL_PROCESS, process)) {
        int fd = opener_pin_mapped(patience, event->pid, event->start, event->end);

        r = consider(watch(pins, STALL_PROCESS, process, fd), event, true, pinned);
    }
    /* A daemon without privilege has no map_files, but may follow this link. */
    if (r == -ENOENT || r == -ETIMEDOUT)
        r = consider(proc_open(event->pid, PROC_EXE), event, true, pinned);
    if (r < 0 || !must_be_public(pins, event, &pinned->identity) || pinned->identity.mode & S_IROTH)
        return r;
    closep(&pinned->fd);
    return -ENOENT;
}

/* Takes the reference to `root`, which may be NULL. */
static int pin_under(struct pins *pins, const struct mapping_event *event, const char *path,
                     struct root *root, struct pinned *pinned) {
    uint64_t device = event_device(event);

    if (!root)
        return -ENOENT;

    int fd = pin_path(pins, device, PIN_TIMEOUT_MS, root->fd, path, false);
    int r = consider(fd, event, false, pinned);

    if (r >= 0 && must_be_public(pins, event, &pinned->identity) &&
        !is_public(pins, device, PIN_TIMEOUT_MS, root->fd, path, &pinned->identity)) {
        closep(&pinned->fd);
        r = -ENOENT;
    }
    if (r >= 0)
        pinned->root = root;
    else
        root_put(pins, root);
    return r;
}

int pin_mapping(struct pins *pins, const struct mapping_event *event, const char *path,
                struct pinned *pinned) {
    int r = pin_in_use(pins, event, pinned);

    if (r >= 0)
        pinned->root = root_get(pins, event->pid);
    if (r != -ENOENT || path[0] != '/')
        return r;
    /* The process may be gone. Any root will do, since what is found there is checked. */
    r = pin_under(pins, event, path, root_get(pins, event->pid), pinned);
    if (r == -ENOENT && event->parent > 0)
        r = pin_under(pins, event, path, root_get(pins, event->parent), pinned);
    for (size_t age = 0; r == -ENOENT && age < REMEMBERED_ROOTS; age++)
        r = pin_under(pins, event, path, root_remembered(pins, age), pinned);
    return r == -ENOENT ? pin_under(pins, event, path, root_get(pins, 0), pinned) : r;
}
