/*
 * The requests that find and deliver files. A file is one that a task maps, a task's JIT map, or
 * one that the user may read by its path. Of what is out of the user's own reach, only ELF files,
 * jitdumps and JIT maps are given, and a directory never is.
 */
#include "daemon/ipc/fdpass.h"
#include "daemon/ipc/symbolizer_protocol.h"
#include "daemon/opener/opener.h"
#include "lib/base/table.h"
#include "lib/proc/proc.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static int reopen(int fd) {
    int r = fd_check_file_system(fd);

    return r < 0 ? r
                 : or_errno(open(fd_path(fd).text, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}

static int check_magic(int path_fd) {
    CLEANUP(closep) int fd = reopen(path_fd);
    char magic[SELFMAG];

    if (fd < 0)
        return fd;
    if (read(fd, magic, SELFMAG) != SELFMAG)
        return -EACCES;
    return memcmp(magic, ELFMAG, SELFMAG) == 0 || memcmp(magic, JIT_DUMP_MAGIC, SELFMAG) == 0
               ? 0
               : -EACCES;
}

static int reply_with_handle(struct opener_call *call, const struct grant_match *match,
                             const struct handle_entry *entry) {
    return handle_new(entry, match->grant->limits[QUOTA_FDS], &call->reply.handle);
}

static int reply_with_file(struct opener_call *call, const struct grant_match *match,
                           struct handle_entry *file) {
    struct statx status;
    int r = fd_stat(file->fd, &status);

    if (r < 0)
        return r;
    if (!S_ISREG(status.stx_mode))
        return -EACCES;
    if (file->foreign && !user_reads_everything(match->grant))
        r = check_magic(file->fd);
    if (r < 0)
        return r;
    r = reply_with_handle(call, match, file);
    return r < 0 ? r : call_add_fd(call, TAKE_FD(file->fd));
}

static int open_own_root(void) {
    return or_errno(open("/", O_PATH | O_CLOEXEC));
}

/* Returns 1, and leaves the identity 0, if the daemon's own root would serve as well. */
static int root_identify(const struct handle_entry *root, uint64_t *identity) {
    CLEANUP(closep) int own = open_own_root();
    struct statx ours = {0}, theirs = {0};
    int r = fd_stat(own, &ours);

    if (r < 0)
        return r;
    r = fd_stat(root->fd, &theirs);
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
int grant_match_sampling(struct grant_match *match, int32_t pid, bool *foreign) {
    int r = grant_match_task(match, &(struct needs){.system = NO_SYSTEM_RIGHT}, pid, true);

    *foreign = r == -EACCES;
    if (!*foreign)
        return r;
    grant_match_deinit(match);
    return grant_match_task(match, &(struct needs){.system = RIGHT_SYSTEM_SAMPLE, .any_task = true},
                            pid, true);
}

int serve_find_of_task(struct opener_call *call) {
    const struct opener_request *request = &call->request;
    CLEANUP(grant_match_deinit) struct grant_match match = {0};
    CLEANUP(handle_entry_deinit) struct handle_entry entry = {.fd = -1};
    struct proc_status status = {.levels = 1};
    int r = grant_match_sampling(&match, request->pid, &entry.foreign);

    if (r == 0 && request->operation == OPENER_FIND_TMP)
        r = proc_read_status(request->pid, &status);
    if (r < 0)
        return r;
    entry.by_system = entry.foreign;
    entry.fd = open_of_task(request);
    r = entry.fd < 0 ? entry.fd : grant_match_confirm(&match);
    if (r < 0)
        return r;
    if (request->operation == OPENER_FIND_MAPPED)
        return reply_with_file(call, &match, &entry);
    entry.kind = HANDLE_ROOT;
    r = root_identify(&entry, &call->reply.identity);
    if (r < 0 || request->operation == OPENER_FIND_ROOT)
        return r ? MIN(r, 0) : reply_with_handle(call, &match, &entry);

    /* The root would not do: a container's mounts are detached when it exits. */
    CLEANUP(handle_entry_deinit)
    struct handle_entry tmp = {
        .fd = walk(match.grant, entry.fd, "/tmp"),
        .kind = HANDLE_TMP,
        .foreign = entry.foreign && r == 0,
        .by_system = entry.by_system,
        .owner = status.uids[1],
        .own_pid = (uint32_t)status.tids[status.levels - 1],
    };

    return tmp.fd < 0 ? tmp.fd : reply_with_handle(call, &match, &tmp);
}

static int find_by_path(const struct grant_info *grant, int root, const char *path) {
    CLEANUP(closep) int fd = walk(grant, root, path);
    struct statx status;
    int r = fd_stat(fd, &status);

    if (r < 0)
        return r;
    return user_may(grant, fd, &status, S_IROTH) ? TAKE_FD(fd) : -EACCES;
}

static int find_jit_map(const struct grant_info *grant, const struct handle_entry *tmp,
                        uint32_t pid) {
    struct statx status, directory;
    char name[32];

    snprintf(name, sizeof(name), "perf-%" PRIu32 ".map", pid);

    CLEANUP(closep) int fd = or_errno(openat(tmp->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    int r = fd_stat(fd, &status);

    if (r < 0)
        return r;
    r = fd_stat(tmp->fd, &directory);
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

static struct needs needs_of(const struct handle_entry *entry) {
    return (struct needs){.system = RIGHT_SYSTEM_SAMPLE, .any_task = entry->by_system};
}

int serve_find_in_directory(struct opener_call *call) {
    const struct opener_request *request = &call->request;
    bool by_path = request->operation == OPENER_FIND_PATH;
    bool in_own_root = by_path && !request->handle;
    /* Whatever its uid, a confined client gets of the host's files only what anyone would. */
    bool as_anyone = in_own_root && worker_creds.confined;
    CLEANUP(grant_match_deinit) struct grant_match match = {0};
    CLEANUP(handle_entry_deinit) struct handle_entry directory = {.fd = -1, .foreign = as_anyone};
    int r = in_own_root
                ? directory.fd = open_own_root()
                : handle_get(request->handle, by_path ? HANDLE_ROOT : HANDLE_TMP, &directory);
    struct needs needs = needs_of(&directory);
    CLEANUP(handle_entry_deinit)
    struct handle_entry file = {
        .fd = -EACCES, .foreign = by_path && directory.foreign, .by_system = directory.by_system};

    while (r >= 0 && file.fd == -EACCES && (r = grant_match_next(&match, &needs)) == 0)
        file.fd = by_path
                      ? find_by_path(as_anyone ? NULL : match.grant, directory.fd, request->path)
                      : find_jit_map(match.grant, &directory, request->number);
    return r < 0 ? r : reply_with_file(call, &match, &file);
}

int serve_deliver(struct opener_call *call) {
    CLEANUP(grant_match_deinit) struct grant_match match = {0};
    CLEANUP(handle_entry_deinit) struct handle_entry file = {.fd = -1};
    int r = handle_get(call->request.handle, HANDLE_FILE, &file);
    struct needs needs = needs_of(&file);

    if (r < 0)
        return r;
    r = grant_match_next(&match, &needs);
    if (r < 0)
        return r;

    CLEANUP(closep) int fd = reopen(file.fd);

    return fd < 0 ? fd : fdpass_send(call->fd, "", 1, &fd, 1, 0);
}
