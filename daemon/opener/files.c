/*
 * The requests that find and deliver files. A file is one that a task maps, a task's JIT map, or
 * one that the user may read by its path. Of what is out of the user's own reach, only ELF files
 * and JIT maps are given, and a directory never is.
 */
#include "daemon/ipc/fdpass.h"
#include "daemon/opener/opener.h"
#include "lib/base/table.h"
#include "lib/proc/proc.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static int reopen(int fd) {
    return fd_check_file_system(fd)
               ?: or_errno(open(fd_path(fd).text, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}

static int check_elf(int path_fd) {
    CLEANUP(closep) int fd = reopen(path_fd);
    char magic[SELFMAG];

    if (fd < 0)
        return fd;
    return read(fd, magic, SELFMAG) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0 ? 0 : -EACCES;
}

static int reply_with_handle(struct opener_call *call, const struct permit *permit,
                             const struct held *held) {
    return handle_new(held, permit->grant->limits[QUOTA_FDS], &call->reply.handle);
}

static int reply_with_file(struct opener_call *call, const struct permit *permit,
                           struct held *file) {
    struct statx status;
    int r = fd_stat(file->fd, &status);

    if (r < 0 || !S_ISREG(status.stx_mode))
        return r ?: -EACCES;
    if (file->foreign && !user_reads_everything(permit->grant))
        r = check_elf(file->fd);
    r = r ?: reply_with_handle(call, permit, file);
    return r ?: call_add_fd(call, TAKE_FD(file->fd));
}

static int open_own_root(void) {
    return or_errno(open("/", O_PATH | O_CLOEXEC));
}

/* Returns 1, and leaves the identity 0, if the daemon's own root would serve as well. */
static int root_identify(const struct held *root, uint64_t *identity) {
    CLEANUP(closep) int own = open_own_root();
    struct statx ours = {0}, theirs = {0};
    int r = fd_stat(own, &ours) ?: fd_stat(root->fd, &theirs);

    if (r < 0)
        return r;
    if (!worker_creds.confined && ours.stx_mnt_id == theirs.stx_mnt_id &&
        ours.stx_ino == theirs.stx_ino)
        return 1;

    const uint64_t parts[] = {theirs.stx_mnt_id, theirs.stx_ino, root->foreign, root->by_system};

    *identity = hash_bytes((uint64_t)getpid(), parts, sizeof(parts)) | 1;
    return 0;
}

static int open_of_task(const struct opener_request *request) {
    char path[96];

    if (request->operation != OPENER_FIND_MAPPED)
        return proc_open(request->pid, PROC_ROOT);
    if (!request->end)
        return proc_open(request->pid, PROC_EXE);
    snprintf(path, sizeof(path), "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, request->pid,
             request->start, request->end);
    return or_errno(open(path, O_PATH | O_CLOEXEC));
}

/* With `own` first, since more is allowed of what that finds. */
static int permit_for_sampling(struct permit *permit, int32_t pid, bool *foreign) {
    int r = permit_for_task(permit, &(struct needs){.system = NO_SYSTEM_RIGHT}, pid, true);

    *foreign = r == -EACCES;
    if (!*foreign)
        return r;
    permit_deinit(permit);
    return permit_for_task(permit, &(struct needs){.system = RIGHT_SYSTEM_SAMPLE, .any_task = true},
                           pid, true);
}

int serve_find_of_task(struct opener_call *call) {
    const struct opener_request *request = &call->request;
    CLEANUP(permit_deinit) struct permit permit = {0};
    CLEANUP(held_deinit) struct held held = {.fd = -1};
    struct proc_status status = {.levels = 1};
    int r = permit_for_sampling(&permit, request->pid, &held.foreign);

    if (r == 0 && request->operation == OPENER_FIND_TMP)
        r = proc_read_status(request->pid, &status);
    if (r < 0)
        return r;
    held.by_system = held.foreign;
    held.fd = open_of_task(request);
    r = held.fd < 0 ? held.fd : permit_confirm(&permit);
    if (r < 0)
        return r;
    if (request->operation == OPENER_FIND_MAPPED)
        return reply_with_file(call, &permit, &held);
    held.kind = HELD_ROOT;
    r = root_identify(&held, &call->reply.identity);
    if (r < 0 || request->operation == OPENER_FIND_ROOT)
        return r ? MIN(r, 0) : reply_with_handle(call, &permit, &held);

    /* The root would not do: a container's mounts are detached when it exits. */
    CLEANUP(held_deinit)
    struct held tmp = {
        .fd = walk(permit.grant, held.fd, "/tmp"),
        .kind = HELD_TMP,
        .foreign = held.foreign && r == 0,
        .by_system = held.by_system,
        .owner = status.uids[1],
        .own_pid = (uint32_t)status.tids[status.levels - 1],
    };

    return tmp.fd < 0 ? tmp.fd : reply_with_handle(call, &permit, &tmp);
}

static int find_by_path(const struct grant_info *grant, int root, const char *path) {
    CLEANUP(closep) int fd = walk(grant, root, path);
    struct statx status;

    return fd_stat(fd, &status) ?: user_may(grant, fd, &status, S_IROTH) ? TAKE_FD(fd) : -EACCES;
}

static int find_jit_map(const struct grant_info *grant, const struct held *tmp, uint32_t pid) {
    struct statx status, directory;
    char name[32];

    snprintf(name, sizeof(name), "perf-%" PRIu32 ".map", pid);

    CLEANUP(closep) int fd = or_errno(openat(tmp->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    int r = fd_stat(fd, &status) ?: fd_stat(tmp->fd, &directory);

    if (r < 0)
        return r;
    if (pid == tmp->own_pid && status.stx_uid == tmp->owner && status.stx_nlink == 1)
        return TAKE_FD(fd);
    return (pid == tmp->own_pid || !tmp->foreign) &&
                   user_may(grant, tmp->fd, &directory, S_IXOTH) &&
                   user_may(grant, fd, &status, S_IROTH)
               ? TAKE_FD(fd)
               : -EACCES;
}

static struct needs needs_of(const struct held *held) {
    return (struct needs){.system = RIGHT_SYSTEM_SAMPLE, .any_task = held->by_system};
}

int serve_find_in_directory(struct opener_call *call) {
    const struct opener_request *request = &call->request;
    bool by_path = request->operation == OPENER_FIND_PATH;
    bool in_own_root = by_path && !request->handle;
    /* Whatever its uid, a confined client gets of the host's files only what anyone would. */
    bool as_anyone = in_own_root && worker_creds.confined;
    CLEANUP(permit_deinit) struct permit permit = {0};
    CLEANUP(held_deinit) struct held directory = {.fd = -1, .foreign = as_anyone};
    int r = in_own_root ? directory.fd = open_own_root()
                        : handle_get(request->handle, by_path ? HELD_ROOT : HELD_TMP, &directory);
    struct needs needs = needs_of(&directory);
    CLEANUP(held_deinit)
    struct held file = {
        .fd = -EACCES, .foreign = by_path && directory.foreign, .by_system = directory.by_system};

    while (r >= 0 && file.fd == -EACCES && (r = permit_next(&permit, &needs)) > 0)
        file.fd = by_path
                      ? find_by_path(as_anyone ? NULL : permit.grant, directory.fd, request->path)
                      : find_jit_map(permit.grant, &directory, request->number);
    return r < 0 ? r : reply_with_file(call, &permit, &file);
}

int serve_deliver(struct opener_call *call) {
    CLEANUP(permit_deinit) struct permit permit = {0};
    CLEANUP(held_deinit) struct held file = {.fd = -1};
    int r = handle_get(call->request.handle, HELD_FILE, &file);
    struct needs needs = needs_of(&file);

    r = r ?: permit_next(&permit, &needs);
    if (r <= 0)
        return r ?: -EACCES;

    CLEANUP(closep) int fd = reopen(file.fd);

    return fd < 0 ? fd : fdpass_send(call->fd, "", 1, &fd, 1, 0);
}
