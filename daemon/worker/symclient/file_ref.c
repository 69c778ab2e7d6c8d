#include "daemon/worker/symclient/file_ref.h"

#include "lib/base/clock.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define STALL_MIN_NS (2 * NS_PER_S)
#define STALLS_MAX 1024
#define CACHED_ROOTS_TRIED 4
#define XINO_BITS 8 /* at most, at the top of an inode number: overlayfs's number for the layer */

/* The low bits of a key in `stalls`. */
enum stall_kind {
    STALL_PROCESS = 1,
    STALL_LOOKUP,
    STALL_OPEN,
};

void file_lookups_deinit(struct file_lookups *lookups) {
    array_deinit(&lookups->roots);
    table_deinit(&lookups->stalls);
}

static int64_t timestamp_ns(struct statx_timestamp time) {
    return (int64_t)((uint64_t)time.tv_sec * NS_PER_S + time.tv_nsec);
}

int file_stat_read(int fd, struct file_stat *st) {
    struct statx status;

    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS | STATX_BTIME,
              &status) < 0)
        return negative_errno();
    *st = (struct file_stat){
        .device = makedev(status.stx_dev_major, status.stx_dev_minor),
        .inode = status.stx_ino,
        .size = status.stx_size,
        .mtime = timestamp_ns(status.stx_mtime),
        .ctime = timestamp_ns(status.stx_ctime),
        .btime = status.stx_mask & STATX_BTIME ? timestamp_ns(status.stx_btime) : 0,
        .nlink = status.stx_nlink,
        .uid = status.stx_uid,
        .gid = status.stx_gid,
        .mode = status.stx_mode,
    };
    return 0;
}

static int64_t read_clock(clockid_t clock) {
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * (int64_t)NS_PER_S + now.tv_nsec;
}

int64_t clock_to_realtime(clockid_t clock, uint64_t ns) {
    int64_t offset = INT64_MAX;

    /* Being preempted between the two reads makes a difference too large, and never too small. */
    for (int i = 0; i < 2; i++) {
        int64_t now = read_clock(clock);
        int64_t difference = read_clock(CLOCK_REALTIME) - now;

        offset = MIN(offset, difference);
    }
    return offset + (int64_t)ns;
}

int64_t start_time_to_realtime(uint64_t ticks) {
    return clock_to_realtime(CLOCK_BOOTTIME, ticks * (NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK)));
}

const char *fd_current_path(int fd, char *path, size_t size) {
    char proc[32];

    snprintf(proc, sizeof(proc), "/proc/self/fd/%d", fd);

    ssize_t length = readlink(proc, path, size - 1);

    path[MAX(length, 0)] = 0;
    return path;
}

static void handle_releasep(const uint64_t *handle) {
    opener_release(*handle);
}

struct root_dir *root_get(struct file_lookups *lookups, int32_t pid) {
    CLEANUP(handle_releasep) uint64_t handle = 0;
    uint64_t identity = 0;

    if (pid && opener_find_root(LOOKUP_TIMEOUT_MS, pid, &handle, &identity) < 0)
        return NULL;

    LOCK_SCOPE(&lookups->lock);
    ARRAY_FOREACH (known, &lookups->roots) {
        if ((*known)->identity == identity) {
            (*known)->references++;
            return *known;
        }
    }

    CLEANUP(freep) struct root_dir *root = malloc(sizeof(*root));

    if (!root || array_reserve(&lookups->roots, 1) < 0)
        return NULL;
    *root = (struct root_dir){.identity = identity, .references = 1, .charge.quota = lookups->fds};
    if (charge_set(&root->charge, 1, NULL) < 0)
        return NULL;
    SWAP(root->handle, handle);
    return lookups->roots.items[lookups->roots.count++] = TAKE_PTR(root);
}

void root_put(struct file_lookups *lookups, struct root_dir *root) {
    LOCK_SCOPE(&lookups->lock);
    if (!root || --root->references)
        return;
    for (size_t i = 0; i < lookups->roots.count; i++)
        if (lookups->roots.items[i] == root)
            array_swap_remove(&lookups->roots, i);
    charge_deinit(&root->charge);
    opener_release(root->handle);
    free(root);
}

/* A reference to one of the roots that are held already, newest first; or NULL. */
static struct root_dir *root_get_cached(struct file_lookups *lookups, size_t age) {
    LOCK_SCOPE(&lookups->lock);
    if (age >= lookups->roots.count)
        return NULL;

    struct root_dir *root = lookups->roots.items[lookups->roots.count - 1 - age];

    root->references++;
    return root;
}

static bool is_stalled(struct file_lookups *lookups, enum stall_kind kind, uint64_t which) {
    LOCK_SCOPE(&lookups->lock);
    /* Under load a call can time out without hanging, so entries expire. */
    if (lookups->stalls.count && clock_now_ns() - lookups->stalled_at > STALL_MIN_NS &&
        !opener_is_stuck())
        table_clear(&lookups->stalls);
    return table_get(&lookups->stalls, which << 2 | kind);
}

/* Returns the opener's result, and records a timeout in `stalls`. */
static int record_stall(struct file_lookups *lookups, enum stall_kind kind, uint64_t which, int r) {
    if (r != -ETIMEDOUT)
        return r == -EBUSY ? -ETIMEDOUT : r;

    LOCK_SCOPE(&lookups->lock);
    if (lookups->stalls.count >= STALLS_MAX)
        table_clear(&lookups->stalls);
    lookups->stalled_at = clock_now_ns();
    return table_put(&lookups->stalls, which << 2 | kind, 1) < 0 ? -ENOMEM : r;
}

struct opener_file file_lookup_path(struct file_lookups *lookups, uint64_t stall_key,
                                    int timeout_ms, uint64_t root, const char *path) {
    if (is_stalled(lookups, STALL_LOOKUP, stall_key))
        return (struct opener_file){.fd = -ETIMEDOUT};

    struct opener_file file = opener_find_path(timeout_ms, root, path);

    file.fd = record_stall(lookups, STALL_LOOKUP, stall_key, file.fd);
    return file;
}

struct opener_file file_lookup_jit_map(struct file_lookups *lookups, uint64_t stall_key,
                                       int timeout_ms, uint64_t tmp, int32_t own_pid) {
    if (is_stalled(lookups, STALL_LOOKUP, stall_key))
        return (struct opener_file){.fd = -ETIMEDOUT};

    struct opener_file file = opener_find_jit_map(timeout_ms, tmp, own_pid);

    file.fd = record_stall(lookups, STALL_LOOKUP, stall_key, file.fd);
    return file;
}

int file_lookup_tmp(struct file_lookups *lookups, uint64_t stall_key, int32_t pid, uint64_t *tmp) {
    if (is_stalled(lookups, STALL_LOOKUP, stall_key))
        return -ETIMEDOUT;
    return record_stall(lookups, STALL_LOOKUP, stall_key,
                        opener_find_tmp(LOOKUP_TIMEOUT_MS, pid, tmp));
}

int file_send(struct file_lookups *lookups, uint64_t handle, const struct file_stat *st) {
    /* A disk can be slow for a moment, so a timeout there blocks only that inode. */
    uint64_t which = major(st->device) ? hash_bytes(st->device, &st->inode, 8) : st->device;
    int ends[2];

    if (is_stalled(lookups, STALL_OPEN, which))
        return -ETIMEDOUT;
    /* An fd can still arrive after a timeout, so each has its own socket. */
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return negative_errno();

    int r = opener_send_file(OPEN_TIMEOUT_MS, handle, ends[0]);

    close(ends[0]);
    if (r < 0)
        close(ends[1]);
    return r < 0 ? record_stall(lookups, STALL_OPEN, which, r) : ends[1];
}

/* Takes `found`, and its handle for `ref` if it is the same file. */
static bool renew_handle(struct file_ref *ref, struct opener_file found,
                         const struct file_stat *st) {
    struct file_stat now;
    bool same = found.fd >= 0 && file_stat_read(found.fd, &now) >= 0 && now.device == st->device &&
                now.inode == st->inode;

    if (same)
        SWAP(ref->held.handle, found.handle);
    opener_file_deinit(&found);
    return same;
}

int file_ref_send(struct file_lookups *lookups, struct file_ref *ref, const char *path,
                  const struct file_stat *st) {
    int r = file_send(lookups, ref->held.handle, st);

    if (r != -EBADF)
        return r;
    if (renew_handle(ref, opener_find_mapped(LOOKUP_TIMEOUT_MS, ref->pid, ref->start, ref->end),
                     st) ||
        renew_handle(ref, opener_find_mapped(LOOKUP_TIMEOUT_MS, ref->pid, 0, 0), st) ||
        renew_handle(ref, file_lookup_path(lookups, st->device, LOOKUP_TIMEOUT_MS, 0, path), st))
        return file_send(lookups, ref->held.handle, st);
    return -ENOENT;
}

void file_ref_deinit(struct file_lookups *lookups, struct file_ref *ref) {
    opener_file_deinit(&ref->held);
    root_put(lookups, TAKE_PTR(ref->root));
}

static uint64_t event_device(const struct mapping_event *event) {
    return makedev(event->major, event->minor);
}

static bool is_same_inode(const struct mapping_event *event, const struct file_stat *st) {
    if (st->device == event_device(event))
        return st->inode == event->inode;
    /* On btrfs and overlayfs, st_dev differs from the device in PERF_RECORD_MMAP2. */
    return major(st->device) == 0 && (st->inode ^ event->inode) << XINO_BITS == 0;
}

/* Compares only base names, since the target and the daemon may have different roots. */
static bool has_moved(int fd, const struct mapping_event *event, const struct file_stat *st) {
    char path[PATH_MAX];
    const char *now = strrchr(fd_current_path(fd, path, sizeof(path)), '/');
    const char *then = event->path ? strrchr(event->path, '/') : NULL;

    return !st->nlink || (now && then && strcmp(now, then) != 0);
}

/*
 * Whether the content is that which was mapped. Anyone can set mtime back, so ctime decides, unless
 * the file is still in use and was renamed or deleted, which changes ctime too.
 */
static bool is_unwritten(int fd, const struct mapping_event *event, const struct file_stat *st,
                         bool in_use) {
    int64_t mapped = clock_to_realtime(CLOCK_MONOTONIC, event->time);

    if (st->ctime <= mapped)
        return true;
    /* A ctime in the future is from a file server's clock, and says nothing. */
    return in_use && (st->ctime > read_clock(CLOCK_REALTIME) ||
                      (st->mtime <= mapped && st->btime <= mapped && has_moved(fd, event, st)));
}

/* Takes `found`, which may be an error, and keeps it in `ref` if it is the mapped file. */
static int keep_if_mapped(struct opener_file found, const struct mapping_event *event, bool in_use,
                          struct file_ref *ref) {
    CLEANUP(opener_file_deinit) struct opener_file file = found;

    if (file.fd == -ETIMEDOUT)
        return file.fd;
    if (file.fd < 0 || file_stat_read(file.fd, &ref->st) < 0 || !S_ISREG(ref->st.mode) ||
        !is_same_inode(event, &ref->st))
        return -ENOENT;
    if (!is_unwritten(file.fd, event, &ref->st, in_use))
        return -ESTALE;
    ref->held = opener_file_take(&file);
    return 0;
}

static int lookup_via_proc(struct file_lookups *lookups, const struct mapping_event *event,
                           uint64_t start, uint64_t end, struct file_ref *ref) {
    uint64_t process = (uint64_t)event->pid << 1 | !end;

    if (is_stalled(lookups, STALL_PROCESS, process))
        return -ENOENT;

    struct opener_file file = opener_find_mapped(LOOKUP_TIMEOUT_MS, event->pid, start, end);

    file.fd = record_stall(lookups, STALL_PROCESS, process, file.fd);
    return keep_if_mapped(file, event, true, ref);
}

/* Takes the reference to `root`, which may be NULL. */
static int lookup_under_root(struct file_lookups *lookups, const struct mapping_event *event,
                             const char *path, struct root_dir *root, struct file_ref *ref) {
    uint64_t device = event_device(event);

    if (!root)
        return -ENOENT;

    int r = keep_if_mapped(file_lookup_path(lookups, device, LOOKUP_TIMEOUT_MS, root->handle, path),
                           event, false, ref);

    if (r < 0)
        root_put(lookups, root);
    else
        ref->root = root;
    return r;
}

static int lookup_in_task(struct file_lookups *lookups, const struct mapping_event *event,
                          const char *path, struct file_ref *ref) {
    int r = lookup_via_proc(lookups, event, event->start, event->end, ref);

    ref->pid = event->pid;
    ref->start = event->start;
    ref->end = event->end;
    /* A daemon without privilege cannot follow map_files, but can follow /proc/PID/exe. */
    if (r == -ENOENT || r == -ETIMEDOUT)
        r = lookup_via_proc(lookups, event, 0, 0, ref);
    if (r >= 0)
        ref->root = root_get(lookups, event->pid);
    if (r != -ENOENT || path[0] != '/')
        return r;
    return lookup_under_root(lookups, event, path, root_get(lookups, event->pid), ref);
}

int file_ref_from_mapping(struct file_lookups *lookups, const struct mapping_event *event,
                          const char *path, struct file_ref *ref) {
    struct mapping_event in_thread = *event;
    int r = lookup_in_task(lookups, event, path, ref);

    /* A leader that has exited has neither mappings nor a root. */
    in_thread.pid = event->tid;
    if (r == -ENOENT && event->tid > 0 && event->tid != event->pid)
        r = lookup_in_task(lookups, &in_thread, path, ref);
    if (r != -ENOENT || path[0] != '/')
        return r;
    /* The process may have exited. Any root is safe to try, since the inode is checked. */
    if (r == -ENOENT && event->parent > 0)
        r = lookup_under_root(lookups, event, path, root_get(lookups, event->parent), ref);
    for (size_t age = 0; r == -ENOENT && age < CACHED_ROOTS_TRIED; age++)
        r = lookup_under_root(lookups, event, path, root_get_cached(lookups, age), ref);
    return r == -ENOENT ? lookup_under_root(lookups, event, path, root_get(lookups, 0), ref) : r;
}

struct opener_file file_lookup_growing(struct file_lookups *lookups,
                                       const struct mapping_event *event) {
    uint64_t process = (uint64_t)event->pid << 1;
    struct file_stat st;

    if (is_stalled(lookups, STALL_PROCESS, process))
        return (struct opener_file){.fd = -ETIMEDOUT};

    CLEANUP(opener_file_deinit)
    struct opener_file file =
        opener_find_mapped(LOOKUP_TIMEOUT_MS, event->pid, event->start, event->end);

    if (record_stall(lookups, STALL_PROCESS, process, file.fd) < 0 ||
        file_stat_read(file.fd, &st) < 0 || !is_same_inode(event, &st))
        return (struct opener_file){.fd = -ENOENT};
    return opener_file_take(&file);
}
