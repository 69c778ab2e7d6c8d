/* Defines and removes probes. Whether an offset is a function's is the worker's to check. */
#include "daemon/ipc/probe_definition.h"
#include "daemon/opener/opener.h"
#include "lib/base/file.h"
#include "lib/base/table.h"
#include "lib/record/probe_tag.h"

#include <string.h>
#include <sys/vfs.h>

#define FUSE_MAGIC 0x65735546

/* The rest of a struct probe_arguments. A goroutine's second word is the top of its stack. */
#if defined(__x86_64__)
#define RETURN_ADDRESS "+0(%sp)"
#define GOROUTINE "%r14"
#elif defined(__aarch64__)
#define RETURN_ADDRESS "%x30"
#define GOROUTINE "%x28"
#else
#define RETURN_ADDRESS "%ra"
#define GOROUTINE "%s11"
#endif
#define FETCH_IN_GO "%sp " RETURN_ADDRESS " " GOROUTINE " +8(" GOROUTINE ")"
#define FETCH "%sp " RETURN_ADDRESS " \\0 \\0"

static _Atomic int defined;

struct probe_name {
    char text[80];
};

/*
 * It ends with the owner, so that a worker can remove no other's. The next definition would get the
 * id, and the other worker would open that on its own targets.
 */
static struct probe_name probe_name(uint64_t key) {
    struct probe_name name;

    snprintf(name.text, sizeof(name.text), PROBE_NAME_FORMAT "_%u_%" PRIx64 "_%" PRIx64, key,
             worker_creds.uid, worker_creds.pid_namespace.inode, worker_creds.user_namespace.inode);
    return name;
}

static int define(const struct opener_request *request, int file, uint64_t key) {
    struct probe_tag tag;

    memcpy(&tag, request->handles, sizeof(tag));
    return uprobe_events_write(
        OPENER_FD_UPROBE_EVENTS, "p:%s %s:%" PRIu64 "(%" PRIu64 ") \\%" PRIu64 " %s\n",
        probe_name(key).text, fd_path(file).text, request->start, request->end, request->handles[0],
        tag.roles & PROBE_GOROUTINE ? FETCH_IN_GO : FETCH);
}

int serve_define_probe(struct opener_call *call) {
    CLEANUP(handle_entry_deinit) struct handle_entry file = {.fd = -1};
    uint64_t key = call->reply.identity = (uint64_t)ring_owner_pid << 32 | (uint32_t)random_u64();
    int r = handle_get(call->request.handle, HANDLE_FILE, &file);
    struct statfs filesystem;
    char path[128];
    int64_t id = 0;

    if (r < 0 || (r = or_errno(fstatfs(file.fd, &filesystem))) < 0)
        return r;
    if (file.by_system && worker_creds.uid)
        return -EACCES;
    /* The kernel reads the file with a lock held that every fork on the host needs. */
    if (filesystem.f_type == FUSE_MAGIC)
        return -EMEDIUMTYPE;
    r = defined < PROBES_PER_WORKER_MAX ? define(&call->request, file.fd, key) : -EDQUOT;
    if (r < 0)
        return r == -EBADF ? -ENODEV : r;
    defined++;
    snprintf(path, sizeof(path), PROBE_TRACEFS "/events/%s/id", probe_name(key).text);
    r = file_read_int(AT_FDCWD, path, &id);
    call->reply.results[0] = (int32_t)id;
    return r;
}

int serve_remove_probe(struct opener_call *call) {
    int r = uprobe_events_write(OPENER_FD_UPROBE_EVENTS, "-:%s\n",
                                probe_name(call->request.start).text);

    defined -= r == 0;
    return r;
}
