#include "daemon/worker/symclient/jit_file.h"

#include "lib/base/clock.h"
#include "lib/proc/proc.h"

#include <limits.h>
#include <stdio.h>

/* Start times and file times both move in ticks. */
#define CLOCK_SLACK_NS (20 * (int64_t)NS_PER_MS)

static int64_t start_time_to_realtime(uint64_t ticks) {
    return clock_to_realtime(CLOCK_BOOTTIME, ticks * (NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK)));
}

/* Returns the pid whose root directory holds the map: the parent, if the process has exited. */
static int32_t read_process(struct jit_file *file, const struct mapping_event *event) {
    struct proc_status status;
    struct proc_stat stat;

    if (proc_read_status(event->pid, &status) >= 0 && status.has_memory && status.levels &&
        proc_read_stat(event->pid, &stat) >= 0) {
        file->own_pid = status.tids[status.levels - 1];
        file->owner = status.uids[1];
        file->started = stat.start_time;
        file->earliest = start_time_to_realtime(stat.start_time) - CLOCK_SLACK_NS;
        return event->pid;
    }
    if (event->parent <= 0 || proc_read_status(event->parent, &status) < 0 || status.levels != 1)
        return -1;
    file->own_pid = event->pid;
    file->earliest = clock_to_realtime(CLOCK_MONOTONIC, event->time) - CLOCK_SLACK_NS;
    return event->parent;
}

void jit_file_init(struct jit_file *file, struct file_lookups *lookups,
                   const struct mapping_event *event) {
    *file = (struct jit_file){
        .pid = event->pid, .owner = lookups->uid, .directory = -ENOENT, .fd = -ENOENT};

    int32_t pid = read_process(file, event);
    struct root_dir *root = pid > 0 ? root_get(lookups, pid) : NULL;

    if (!root)
        return;
    /* An fd for the root is not enough: a container's mounts are detached when it exits. */
    file->stall_key = hash_bytes(root->st.mount, &root->st.inode, sizeof(uint64_t));
    file->directory =
        file_lookup_path(lookups, file->stall_key, LOOKUP_TIMEOUT_MS, root->fd, "/tmp", true);
    root_put(lookups, root);
    if (file->directory == -ETIMEDOUT)
        file->fd = -ETIMEDOUT;
    jit_file_refresh(file, lookups, LOOKUP_TIMEOUT_MS);
}

void jit_file_deinit(struct jit_file *file) {
    closep(&file->directory);
    closep(&file->fd);
}

static void end_at(struct jit_file *file, int64_t time) {
    if (!file->latest || time < file->latest)
        file->latest = time;
}

void jit_file_check_pid_reuse(struct jit_file *file, const struct jit_file *other) {
    if (file->pid == other->pid && other->started > file->started)
        end_at(file, other->earliest + CLOCK_SLACK_NS / 2);
}

static void check_process(struct jit_file *file) {
    struct proc_stat stat;
    int r = proc_read_stat(file->pid, &stat);

    if (r == -ESRCH)
        end_at(file, clock_to_realtime(CLOCK_MONOTONIC, clock_now_ns()));
    else if (r >= 0 && file->started && stat.start_time != file->started)
        end_at(file, start_time_to_realtime(stat.start_time) - CLOCK_SLACK_NS / 2);
}

static bool was_written_by(const struct jit_file *file, const struct file_stat *st) {
    return st->mtime >= file->earliest && (!file->latest || st->mtime <= file->latest);
}

bool jit_file_is_own(struct jit_file *file) {
    struct file_stat now;

    check_process(file);
    return file_stat_read(file->fd, &now) >= 0 && was_written_by(file, &now);
}

static int lookup_map(struct jit_file *file, struct file_lookups *lookups, int timeout_ms) {
    char name[32];
    char path[PATH_MAX];
    struct file_stat st;

    snprintf(name, sizeof(name), "/perf-%d.map", file->own_pid);

    CLEANUP(closep)
    int fd = file_lookup_readable(lookups, file->stall_key, timeout_ms, file->directory, name,
                                  file->owner, &st);

    if (fd < 0)
        return fd;

    const char *found = strrchr(fd_current_path(fd, path, sizeof(path)), '/');

    /* Anyone can leave a file or a link in /tmp. */
    if (!found || strcmp(found, name) != 0 || (st.uid != file->owner && st.uid != 0))
        return -EACCES;
    return was_written_by(file, &st) ? TAKE_FD(fd) : -ESTALE;
}

bool jit_file_refresh(struct jit_file *file, struct file_lookups *lookups, int timeout_ms) {
    struct file_stat now = {0};

    if (file->directory < 0)
        return false;
    if (!file->latest)
        check_process(file);
    if (file->fd < 0 || file_stat_read(file->fd, &now) < 0 || !now.nlink) {
        int fd = lookup_map(file, lookups, timeout_ms);

        /* A map that was deleted still serves until another takes its place. */
        if (fd >= 0 || file->fd < 0) {
            closep(&file->fd);
            file->fd = fd;
        }
    }
    if (file->fd < 0 || file_stat_read(file->fd, &now) < 0 || !was_written_by(file, &now) ||
        (now.inode == file->st.inode && now.size == file->st.size && now.mtime == file->st.mtime))
        return false;
    file->st = now;
    file->version++;
    return true;
}
