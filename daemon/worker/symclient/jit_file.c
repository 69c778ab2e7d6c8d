#include "daemon/worker/symclient/jit_file.h"

#include "lib/base/clock.h"
#include "lib/proc/proc.h"

#include <limits.h>
#include <stdio.h>

/* Start times and file times both move in ticks. */
#define CLOCK_SLACK_NS (20 * (int64_t)NS_PER_MS)

static int64_t start_on_wall_clock(uint64_t ticks) {
    return wall_time(CLOCK_BOOTTIME, ticks * (NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK)));
}

/* Returns the process whose root holds the map: the parent stands in for one that has gone. */
static int32_t identify(struct jit_file *file, const struct mapping_event *event) {
    struct proc_status status;
    struct proc_stat stat;

    if (proc_read_status(event->pid, &status) >= 0 && status.has_memory && status.levels &&
        proc_read_stat(event->pid, &stat) >= 0) {
        file->own_pid = status.tids[status.levels - 1];
        file->owner = status.uids[1];
        file->started = stat.start_time;
        file->earliest = start_on_wall_clock(stat.start_time) - CLOCK_SLACK_NS;
        return event->pid;
    }
    if (event->parent <= 0 || proc_read_status(event->parent, &status) < 0 || status.levels != 1)
        return -1;
    file->own_pid = event->pid;
    file->earliest = wall_time(CLOCK_MONOTONIC, event->time) - CLOCK_SLACK_NS;
    return event->parent;
}

void jit_file_init(struct jit_file *file, struct pins *pins, const struct mapping_event *event) {
    *file = (struct jit_file){
        .pid = event->pid, .owner = pins->uid, .directory = -ENOENT, .fd = -ENOENT};

    int32_t pid = identify(file, event);
    struct root *root = pid > 0 ? root_get(pins, pid) : NULL;

    if (!root)
        return;
    /* Holding the root would not do: a container's mounts come apart when it ends. */
    file->group = root->key;
    file->directory = pin_path(pins, file->group, PIN_TIMEOUT_MS, root->fd, "/tmp", true);
    root_put(pins, root);
    if (file->directory == -ETIMEDOUT)
        file->fd = -ETIMEDOUT;
    jit_file_refresh(file, pins, PIN_TIMEOUT_MS);
}

void jit_file_deinit(struct jit_file *file) {
    closep(&file->directory);
    closep(&file->fd);
}

static void end_at(struct jit_file *file, int64_t time) {
    if (!file->latest || time < file->latest)
        file->latest = time;
}

void jit_file_succeed(struct jit_file *file, const struct jit_file *other) {
    if (file->pid == other->pid && other->started > file->started)
        end_at(file, other->earliest + CLOCK_SLACK_NS / 2);
}

static void check_process(struct jit_file *file) {
    struct proc_stat stat;
    int r = proc_read_stat(file->pid, &stat);

    if (r == -ESRCH)
        end_at(file, wall_time(CLOCK_MONOTONIC, clock_now_ns()));
    else if (r >= 0 && file->started && stat.start_time != file->started)
        end_at(file, start_on_wall_clock(stat.start_time) - CLOCK_SLACK_NS / 2);
}

static bool was_written_by(const struct jit_file *file, const struct identity *identity) {
    return identity->modified >= file->earliest &&
           (!file->latest || identity->modified <= file->latest);
}

bool jit_file_is_own(struct jit_file *file) {
    struct identity now;

    check_process(file);
    return identity_read(file->fd, &now) >= 0 && was_written_by(file, &now);
}

static int pin_map(struct jit_file *file, struct pins *pins, int timeout_ms) {
    char name[32];
    char path[PATH_MAX];
    struct identity identity;

    snprintf(name, sizeof(name), "/perf-%d.map", file->own_pid);

    CLEANUP(closep)
    int fd =
        pin_readable(pins, file->group, timeout_ms, file->directory, name, file->owner, &identity);

    if (fd < 0)
        return fd;

    const char *found = strrchr(pinned_path(fd, path, sizeof(path)), '/');

    /* Anyone can leave a file or a link in /tmp. */
    if (!found || strcmp(found, name) != 0 ||
        (identity.owner != file->owner && identity.owner != 0))
        return -EACCES;
    return was_written_by(file, &identity) ? TAKE_FD(fd) : -ESTALE;
}

bool jit_file_refresh(struct jit_file *file, struct pins *pins, int timeout_ms) {
    struct identity now = {0};

    if (file->directory < 0)
        return false;
    if (!file->latest)
        check_process(file);
    if (file->fd < 0 || identity_read(file->fd, &now) < 0 || !now.links) {
        int fd = pin_map(file, pins, timeout_ms);

        /* A map that was deleted still serves until another takes its place. */
        if (fd >= 0 || file->fd < 0) {
            closep(&file->fd);
            file->fd = fd;
        }
    }
    if (file->fd < 0 || identity_read(file->fd, &now) < 0 || !was_written_by(file, &now) ||
        (now.inode == file->identity.inode && now.size == file->identity.size &&
         now.modified == file->identity.modified))
        return false;
    file->identity = now;
    file->version++;
    return true;
}
