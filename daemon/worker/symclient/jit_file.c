#include "daemon/worker/symclient/jit_file.h"

#include "lib/base/clock.h"
#include "lib/proc/proc.h"

#include <stdio.h>

/* Start times and file times both move in ticks. */
#define CLOCK_SLACK_NS (20 * (int64_t)NS_PER_MS)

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
    *file = (struct jit_file){.pid = event->pid, .owner = lookups->uid, .map.fd = -ENOENT};

    int32_t pid = read_process(file, event);
    struct root_dir *root = pid > 0 ? root_get(lookups, pid) : NULL;

    if (!root)
        return;
    file->stall_key = hash_bytes(0, &root->identity, sizeof(root->identity));
    root_put(lookups, root);
    if (file_lookup_tmp(lookups, file->stall_key, pid, &file->tmp) == -ETIMEDOUT)
        file->map.fd = -ETIMEDOUT;
    jit_file_refresh(file, lookups, LOOKUP_TIMEOUT_MS);
}

void jit_file_deinit(struct jit_file *file) {
    opener_release(file->tmp);
    opener_file_deinit(&file->map);
    if (file->dump_end)
        opener_file_deinit(&file->dump);
}

/* A forked child has its parent's mapping, but not its later code. */
bool jit_file_offer_dump(struct jit_file *file, struct file_lookups *lookups,
                         const struct mapping_event *event) {
    char name[32];

    snprintf(name, sizeof(name), "jit-%d.dump", file->own_pid);
    if (strncmp(basename(event->path), name, strlen(name)) != 0)
        return false;
    file->dump = file_lookup_growing(lookups, event);
    if (file->dump.fd < 0)
        return false;
    file->dump_start = event->start;
    file->dump_end = event->end;
    return true;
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

static struct opener_file lookup_map(struct jit_file *file, struct file_lookups *lookups,
                                     int timeout_ms) {
    if (file->uses_dump)
        return file->latest
                   ? (struct opener_file){.fd = -ENOENT}
                   : opener_find_mapped(timeout_ms, file->pid, file->dump_start, file->dump_end);

    CLEANUP(opener_file_deinit)
    struct opener_file map =
        file_lookup_jit_map(lookups, file->stall_key, timeout_ms, file->tmp, file->own_pid);
    struct file_stat st;

    /* The opener has been replaced. */
    if (map.fd == -EBADF && !file->latest &&
        file_lookup_tmp(lookups, file->stall_key, file->pid, &file->tmp) == 0)
        map = file_lookup_jit_map(lookups, file->stall_key, timeout_ms, file->tmp, file->own_pid);

    int r = map.fd < 0 ? map.fd : file_stat_read(map.fd, &st);

    /* Anyone can leave a file in /tmp. */
    if (r == 0 && st.uid != file->owner && st.uid != 0)
        r = -EACCES;
    if (r == 0 && !was_written_by(file, &st))
        r = -ESTALE;
    return r < 0 ? (struct opener_file){.fd = r == -EBADF ? -ENOENT : r} : opener_file_take(&map);
}

int jit_file_send(struct jit_file *file, struct file_lookups *lookups) {
    struct file_stat now;

    check_process(file);
    if (file_stat_read(file->map.fd, &now) < 0 || !was_written_by(file, &now))
        return -ESTALE;

    int r = file_send(lookups, file->map.handle, &now);

    if (r != -EBADF)
        return r;

    struct opener_file map = lookup_map(file, lookups, LOOKUP_TIMEOUT_MS);

    if (map.fd < 0)
        return map.fd;
    opener_file_deinit(&file->map);
    file->map = map;
    return file_send(lookups, map.handle, &now);
}

bool jit_file_refresh(struct jit_file *file, struct file_lookups *lookups, int timeout_ms) {
    struct file_stat now = {0};

    if (file->dump_end && !file->uses_dump) {
        opener_file_deinit(&file->map);
        file->map = opener_file_take(&file->dump);
        file->uses_dump = true;
    }
    if (!file->tmp && !file->uses_dump)
        return false;
    if (!file->latest)
        check_process(file);
    if (!file->uses_dump &&
        (file->map.fd < 0 || file_stat_read(file->map.fd, &now) < 0 || !now.nlink)) {
        struct opener_file map = lookup_map(file, lookups, timeout_ms);

        /* A map that was deleted still serves until another takes its place. */
        if (map.fd >= 0 || file->map.fd < 0) {
            opener_file_deinit(&file->map);
            file->map = map;
        }
    }
    if (file->map.fd < 0 || file_stat_read(file->map.fd, &now) < 0 || !was_written_by(file, &now) ||
        (now.inode == file->st.inode && now.size == file->st.size && now.mtime == file->st.mtime))
        return false;
    file->st = now;
    file->version++;
    return true;
}
