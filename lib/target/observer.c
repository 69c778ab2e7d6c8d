/*
 * The opener's capabilities switch off the kernel's ptrace check, so this file makes that check in
 * the kernel's stead, and adds one of its own: a task must be in the observer's namespaces or below
 * them. Whatever cannot be established counts as a refusal.
 */
#include "lib/target/observer.h"

#include "lib/proc/proc.h"

#include <linux/nsfs.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#ifndef NS_GET_PID_FROM_PIDNS /* Linux 6.11 */
#define NS_GET_PID_FROM_PIDNS _IOR(NSIO, 0x6, int)
#define NS_GET_PID_IN_PIDNS _IOR(NSIO, 0x8, int)
#endif

static bool namespace_equal(struct namespace_id a, struct namespace_id b) {
    return a.device == b.device && a.inode == b.inode;
}

static int namespace_identify(int fd, struct namespace_id *id) {
    struct stat info;

    if (fstat(fd, &info) < 0)
        return negative_errno();
    *id = (struct namespace_id){info.st_dev, info.st_ino};
    return 0;
}

/*
 * How many levels a task's namespace is below `ancestor`; -EACCES if it is not below it. `owner` is
 * then the uid that made the user namespace just below `ancestor`.
 */
static int namespace_depth(int32_t tid, enum proc_file file, struct namespace_id ancestor,
                           uid_t *owner) {
    CLEANUP(closep) int fd = proc_open(tid, file);

    if (fd < 0)
        return fd;
    for (int depth = 0;; depth++) {
        struct namespace_id id = {0};
        int r = namespace_identify(fd, &id);

        if (r < 0 || namespace_equal(id, ancestor))
            return r < 0 ? r : depth;
        if (owner && ioctl(fd, NS_GET_OWNER_UID, owner) < 0)
            return negative_errno();

        int parent = ioctl(fd, NS_GET_PARENT);

        if (parent < 0)
            return errno == EPERM ? -EACCES : negative_errno();
        closep(&fd);
        fd = parent;
    }
}

/* Opens a namespace of `pid`. Returns 1 if it is not the daemon's. */
static int namespace_adopt(int32_t pid, enum proc_file file, int *fd, struct namespace_id *id) {
    struct stat own;

    if (stat(file == PROC_PID_NAMESPACE ? "/proc/self/ns/pid" : "/proc/self/ns/user", &own) < 0)
        return negative_errno();
    *fd = proc_open(pid, file);

    int r = *fd < 0 ? *fd : namespace_identify(*fd, id);

    return r < 0 ? r : !namespace_equal(*id, (struct namespace_id){own.st_dev, own.st_ino});
}

DEFINE_CLEANUP(struct observer, observer_unref)

static struct observer *observer_alloc(struct meter *fds) {
    struct observer *observer = malloc(sizeof(*observer));

    if (observer)
        *observer = (struct observer){.references = 1,
                                      .pid_namespace_fd = -1,
                                      .user_namespace_fd = -1,
                                      .fd_charge.meter = fds};
    return observer;
}

int observer_new(int32_t pid, int pidfd, uid_t uid, gid_t gid, struct meter *fds,
                 struct observer **observer) {
    CLEANUP(observer_unrefp) struct observer *made = observer_alloc(fds);
    struct proc_status status;

    if (!made)
        return -ENOMEM;

    int other_pids =
        namespace_adopt(pid, PROC_PID_NAMESPACE, &made->pid_namespace_fd, &made->pid_namespace);
    if (other_pids < 0)
        return other_pids;
    int other_users =
        namespace_adopt(pid, PROC_USER_NAMESPACE, &made->user_namespace_fd, &made->user_namespace);
    if (other_users < 0)
        return other_users;
    int r = proc_read_status(pid, &status);
    if (r < 0)
        return r;

    /* A pidfd turns readable when its process exits; until then, what was read was that process's.
     */
    if (pidfd >= 0 ? poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, 0) != 0
                   : status.uids[1] != uid)
        return -ESRCH;
    made->uid = uid;
    made->gid = gid;
    /* Capabilities gained since it connected, by an exec, would have made it non-dumpable. */
    made->capabilities =
        status.uids[1] == uid && status.file_owner == uid ? status.capabilities : 0;
    made->pid_level = status.levels - 1;
    made->confined = other_pids || other_users;
    if (!made->confined) {
        closep(&made->pid_namespace_fd);
        closep(&made->user_namespace_fd);
    }
    r = charge_set(&made->fd_charge, made->confined ? 2 : 0, NULL);
    if (r < 0)
        return r;
    *observer = TAKE_PTR(made);
    return 0;
}

struct observer *observer_ref(struct observer *observer) {
    atomic_fetch_add(&observer->references, 1);
    return observer;
}

void observer_unref(struct observer *observer) {
    if (!observer || atomic_fetch_sub(&observer->references, 1) > 1)
        return;
    closep(&observer->pid_namespace_fd);
    closep(&observer->user_namespace_fd);
    charge_deinit(&observer->fd_charge);
    free(observer);
}

bool observer_same_view(const struct observer *a, const struct observer *b) {
    return namespace_equal(a->pid_namespace, b->pid_namespace) &&
           namespace_equal(a->user_namespace, b->user_namespace);
}

void observer_save(const struct observer *observer, struct snapshot *out) {
    const uint64_t numbers[] = {
        observer->uid,
        observer->gid,
        observer->capabilities,
        observer->confined,
        observer->pid_level,
        observer->pid_namespace.device,
        observer->pid_namespace.inode,
        observer->user_namespace.device,
        observer->user_namespace.inode,
    };

    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        buffer_varint(&out->bytes, numbers[i]);
    snapshot_put_fd(out, observer->pid_namespace_fd);
    snapshot_put_fd(out, observer->user_namespace_fd);
}

int observer_restore(struct snapshot_reader *in, struct meter *fds, struct observer **observer) {
    CLEANUP(observer_unrefp) struct observer *made = observer_alloc(fds);

    if (!made)
        return -ENOMEM;
    made->uid = (uid_t)cursor_varint(&in->bytes);
    made->gid = (gid_t)cursor_varint(&in->bytes);
    made->capabilities = cursor_varint(&in->bytes);
    made->confined = cursor_varint(&in->bytes);
    made->pid_level = (unsigned)cursor_varint(&in->bytes);
    made->pid_namespace.device = cursor_varint(&in->bytes);
    made->pid_namespace.inode = cursor_varint(&in->bytes);
    made->user_namespace.device = cursor_varint(&in->bytes);
    made->user_namespace.inode = cursor_varint(&in->bytes);
    made->pid_namespace_fd = snapshot_take_fd(in);
    made->user_namespace_fd = snapshot_take_fd(in);
    if (in->bytes.failed)
        return -EBADMSG;
    charge_force(&made->fd_charge, made->confined ? 2 : 0);
    *observer = TAKE_PTR(made);
    return 0;
}

/* Translation for kernels without the ioctls. */
static int32_t export_through_proc(const struct observer *observer, int32_t tid) {
    struct proc_status status;

    if (proc_read_status(tid, &status) < 0 || status.levels <= observer->pid_level ||
        namespace_depth(tid, PROC_PID_NAMESPACE, observer->pid_namespace, NULL) < 0)
        return 0;
    return status.tids[observer->pid_level];
}

static int32_t import_through_proc(const struct observer *observer, int32_t number) {
    CLEANUP(array_cleanup) struct pid_list pids = {0};
    CLEANUP(array_cleanup) struct pid_list tids = {0};
    int r = proc_list_processes(&pids);

    if (r < 0)
        return r;
    ARRAY_FOREACH (pid, &pids) {
        tids.count = 0;
        if (!export_through_proc(observer, *pid) || proc_list_threads(*pid, &tids) < 0)
            continue;
        ARRAY_FOREACH (tid, &tids)
            if (export_through_proc(observer, *tid) == number)
                return *tid;
    }
    return -ESRCH;
}

int32_t observer_import_pid(const struct observer *observer, int32_t number) {
    if (!observer->pid_level)
        return number;

    int tid = ioctl(observer->pid_namespace_fd, NS_GET_PID_FROM_PIDNS, (unsigned long)number);

    if (tid < 0 && errno != ESRCH)
        return import_through_proc(observer, number);
    return tid > 0 ? tid : -ESRCH;
}

int32_t observer_export_pid(const struct observer *observer, int32_t tid) {
    if (!observer->pid_level)
        return tid;

    int number = ioctl(observer->pid_namespace_fd, NS_GET_PID_IN_PIDNS, (unsigned long)tid);

    if (number < 0 && errno != ESRCH)
        return export_through_proc(observer, tid);
    return MAX(number, 0);
}

bool observer_still_owns(const struct observer *observer, int32_t pid) {
    char path[32];
    struct stat info;

    /* The kernel gives a task's files to root when it is not dumpable, and a change of ids makes it
     * so. */
    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    return observer->uid != 0 && stat(path, &info) == 0 && info.st_uid == observer->uid;
}

/* Why the kernel would not let the observer inspect a task of its own user namespace, or NULL. */
static const char *objection_to_peer(const struct observer *observer,
                                     const struct proc_status *status) {
    for (unsigned i = 0; i < 3; i++)
        if (status->uids[i] != observer->uid)
            return "runs as another user";
    for (unsigned i = 0; i < 3; i++)
        if (status->gids[i] != observer->gid)
            return "runs with another group id";
    if (status->capabilities & ~observer->capabilities)
        return "has capabilities that you lack";
    return NULL;
}

static bool is_dumpable(const struct proc_status *status) {
    if (!status->has_memory)
        return true;
    /* Root's files look the same either way, so a task that runs as root is never taken for
     * dumpable. */
    return status->file_owner == status->uids[1] && status->file_owner != 0;
}

int observer_check(const struct observer *observer, int32_t tid, bool any_process,
                   struct error *error) {
    struct proc_status status;
    uid_t owner = 0;
    int r = proc_read_status(tid, &status);

    if (r < 0 || (any_process && !observer->confined))
        return r;
    if (observer->pid_level) {
        r = namespace_depth(tid, PROC_PID_NAMESPACE, observer->pid_namespace, NULL);
        if (r < 0)
            return r == -EACCES ? -ESRCH : r;
    }

    const char *objection = any_process ? NULL : objection_to_peer(observer, &status);

    /* A task with the observer's ids and no capability gains nothing by its user namespace. */
    if (objection || observer->confined) {
        int depth = namespace_depth(tid, PROC_USER_NAMESPACE, observer->user_namespace, &owner);

        if (depth < 0 && depth != -EACCES && depth != -EPERM)
            return depth;
        if (depth < 0 && observer->confined)
            return error_set(error, ERROR_PERMISSION_DENIED, "Ask from outside the sandbox.",
                             "Process %d is outside your user namespace.",
                             observer_export_pid(observer, tid));
        /* Whoever makes a user namespace has every capability in it. */
        if (depth > 0 && owner == observer->uid)
            objection = NULL;
    }
    if (!objection && !any_process && !is_dumpable(&status))
        objection = "is not dumpable";
    if (!objection)
        return 0;
    return error_set(error, ERROR_PERMISSION_DENIED,
                     "Choose a process of your own, or ask the administrator for the right "
                     "'system-count' (to count) or 'system-sample' (to sample).",
                     "Process %d %s, so the right 'own' does not cover it.",
                     observer_export_pid(observer, tid), objection);
}
