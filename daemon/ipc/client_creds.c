/*
 * The opener's capabilities switch off the kernel's ptrace check, so this file makes that check in
 * the kernel's stead, and adds one of its own: a task must be in the client's namespaces or below
 * them. Whatever cannot be established counts as a refusal.
 */
#include "daemon/ipc/client_creds.h"

#include "lib/proc/proc.h"

#include <linux/nsfs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#ifndef NS_GET_PID_FROM_PIDNS /* Linux 6.11 */
#define NS_GET_PID_FROM_PIDNS _IOR(NSIO, 0x6, int)
#define NS_GET_PID_IN_PIDNS _IOR(NSIO, 0x8, int)
#endif

bool namespace_equal(struct namespace_id a, struct namespace_id b) {
    return a.device == b.device && a.inode == b.inode;
}

int namespace_identify(int fd, struct namespace_id *id) {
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

/* Translation for kernels without the ioctls. */
static int32_t export_through_proc(const struct client_creds *creds, int32_t tid) {
    struct proc_status status;

    if (proc_read_status(tid, &status) < 0 || status.levels <= creds->pid_level ||
        namespace_depth(tid, PROC_PID_NAMESPACE, creds->pid_namespace, NULL) < 0)
        return 0;
    return status.tids[creds->pid_level];
}

static int32_t import_through_proc(const struct client_creds *creds, int32_t number) {
    CLEANUP(array_cleanup) struct pid_list pids = {0};
    CLEANUP(array_cleanup) struct pid_list tids = {0};
    int r = proc_list_processes(&pids);

    if (r < 0)
        return r;
    ARRAY_FOREACH (pid, &pids) {
        tids.count = 0;
        if (!export_through_proc(creds, *pid) || proc_list_threads(*pid, &tids) < 0)
            continue;
        ARRAY_FOREACH (tid, &tids)
            if (export_through_proc(creds, *tid) == number)
                return *tid;
    }
    return -ESRCH;
}

int32_t pid_from_client(const struct client_creds *creds, int32_t number) {
    if (!creds->pid_level)
        return number;

    int tid = ioctl(creds->pid_namespace_fd, NS_GET_PID_FROM_PIDNS, (unsigned long)number);

    if (tid < 0 && errno != ESRCH)
        return import_through_proc(creds, number);
    return tid > 0 ? tid : -ESRCH;
}

int32_t pid_to_client(const struct client_creds *creds, int32_t tid) {
    if (!creds->pid_level)
        return tid;

    int number = ioctl(creds->pid_namespace_fd, NS_GET_PID_IN_PIDNS, (unsigned long)tid);

    if (number < 0 && errno != ESRCH)
        return export_through_proc(creds, tid);
    return MAX(number, 0);
}

bool client_still_owns(const struct client_creds *creds, int32_t pid) {
    char path[32];
    struct stat info;

    /* The kernel gives a task's files to root when it is not dumpable, and a change of ids makes it
     * so. */
    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    return creds->uid != 0 && stat(path, &info) == 0 && info.st_uid == creds->uid;
}

/* Why the kernel would not let the client inspect a task of its own user namespace, or NULL. */
static const char *ptrace_denial(const struct client_creds *creds,
                                 const struct proc_status *status) {
    for (unsigned i = 0; i < 3; i++)
        if (status->uids[i] != creds->uid)
            return "runs as another user";
    for (unsigned i = 0; i < 3; i++)
        if (status->gids[i] != creds->gid)
            return "runs with another group id";
    if (status->capabilities & ~creds->capabilities)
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

static int deny(const struct client_creds *creds, int32_t tid, const char *why,
                struct error *error) {
    return error_set(error, ERROR_PERMISSION_DENIED,
                     "Choose a process of your own, or ask the administrator for the right "
                     "'system-count' (to count) or 'system-sample' (to sample).",
                     "Process %d %s, so the right 'own' does not cover it.",
                     pid_to_client(creds, tid), why);
}

int may_access_task(const struct client_creds *creds, int32_t tid, bool any_process,
                    struct error *error) {
    struct proc_status status;
    uid_t owner = 0;
    int r = proc_read_status(tid, &status);

    if (r == -EACCES)
        return deny(creds, tid, "is hidden from you by hidepid", error);
    if (r < 0 || (any_process && !creds->confined))
        return r;
    if (creds->pid_level) {
        r = namespace_depth(tid, PROC_PID_NAMESPACE, creds->pid_namespace, NULL);
        if (r < 0)
            return r == -EACCES ? -ESRCH : r;
    }

    const char *denial = any_process ? NULL : ptrace_denial(creds, &status);

    /* A task with the client's ids and no capability gains nothing by its user namespace. */
    if (denial || creds->confined) {
        int depth = namespace_depth(tid, PROC_USER_NAMESPACE, creds->user_namespace, &owner);

        if (depth < 0 && depth != -EACCES && depth != -EPERM)
            return depth;
        if (depth < 0 && creds->confined)
            return error_set(error, ERROR_PERMISSION_DENIED, "Ask from outside the sandbox.",
                             "Process %d is outside your user namespace.",
                             pid_to_client(creds, tid));
        /* Whoever makes a user namespace has every capability in it. */
        if (depth > 0 && owner == creds->uid)
            denial = NULL;
    }
    if (!denial && !any_process && !is_dumpable(&status))
        denial = "is not dumpable";
    return denial ? deny(creds, tid, denial, error) : 0;
}
