/* The table of operations, and those that read /proc and tracefs. */
#include "daemon/opener/opener.h"
#include "lib/base/file.h"
#include "lib/proc/proc.h"
#include "lib/proc/proc_path.h"

#include <fcntl.h>
#include <string.h>

/* The opener has nobody else to ask. */
int privileged_proc_open(int32_t tid, enum proc_file file) {
    return proc_path_open(tid, file);
}

int call_add_fd(struct opener_call *call, int fd) {
    if (fd >= 0)
        call->reply_fds[call->reply_fd_count++] = fd;
    return MIN(fd, 0);
}

/* Translating a confined client's pids takes the namespaces of all the tasks that it can see. */
static int serve_namespace(struct opener_call *call, int32_t tid, enum proc_file file) {
    int r = may_access_task(&worker_creds, tid, true, NULL);

    if (r < 0)
        return r;
    r = call_add_fd(call, proc_open(tid, file));
    return r < 0 ? r : may_access_task(&worker_creds, tid, true, NULL);
}

/* The worker opens for itself what /proc shows to anyone, so this is what hidepid or ptrace hides.
 */
static int serve_proc(struct opener_call *call) {
    enum proc_file file = (enum proc_file)call->request.number;
    bool is_namespace = file == PROC_PID_NAMESPACE || file == PROC_USER_NAMESPACE;
    bool is_maps = file == PROC_MAPS;
    CLEANUP(grant_match_deinit) struct grant_match match = {0};
    int32_t tid = call->request.pid;

    if (!is_namespace && !is_maps && file != PROC_STATUS && file != PROC_STAT &&
        file != PROC_TASKS && file != PROC_PROCESS_STAT)
        return -EPERM;
    if (is_namespace && worker_creds.confined)
        return serve_namespace(call, tid, file);

    /* Any other file reads as empty once its task is gone, whoever gets the pid. */
    int r = grant_match_task(&match, &(struct needs){.system = is_maps ? RIGHT_SYSTEM_SAMPLE : 0},
                             tid, is_maps);

    /* Where no grant is left, a task that has exited must still not look like one that is barred.
     */
    if (r == -EACCES && proc_read_stat(tid, &(struct proc_stat){0}) == -ESRCH)
        return -ESRCH;
    if (r < 0)
        return r;
    r = call_add_fd(call, proc_open(tid, file));
    return r < 0 ? r : grant_match_confirm(&match);
}

static int serve_tracefs(struct opener_call *call) {
    return call_add_fd(call, tracefs_open(call->request.path));
}

static int serve_try_tracefs(struct opener_call *call) {
    CLEANUP(closep) int fd = tracefs_open(".");

    return MIN(fd, 0);
}

static int open_kallsyms(void) {
    return or_errno(open("/proc/kallsyms", O_RDONLY | O_CLOEXEC));
}

static int serve_kallsyms(struct opener_call *call) {
    return call_add_fd(call, open_kallsyms());
}

/* The first few symbols can really be at address 0. */
static int serve_try_kallsyms(struct opener_call *call) {
    CLEANUP(closep) int fd = open_kallsyms();
    char text[2048] = "";
    char *rest = text;

    if (fd < 0 || file_pread_all(fd, text, sizeof(text) - 1, 0) < 0)
        return -EIO;
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (strtoull(line, NULL, 16) != 0)
            return 0;
    return -ENODATA;
}

static const struct {
    int (*serve)(struct opener_call *call);
    unsigned rights; /* where they do not depend on the request */
} operations[OPENER_OPERATION_COUNT] = {
    [OPENER_PERF] = {serve_perf, 0},
    [OPENER_TRY_PERF] = {serve_try_perf, 0},
    [OPENER_FILTER] = {serve_filter, RIGHT_TRACEPOINTS},
    [OPENER_PROC] = {serve_proc, 0},
    [OPENER_TRACEFS] = {serve_tracefs, RIGHT_TRACEPOINTS},
    [OPENER_TRY_TRACEFS] = {serve_try_tracefs, 0},
    [OPENER_KALLSYMS] = {serve_kallsyms, RIGHT_KERNEL},
    [OPENER_TRY_KALLSYMS] = {serve_try_kallsyms, 0},
    [OPENER_FIND_ROOT] = {serve_find_of_task, 0},
    [OPENER_FIND_TMP] = {serve_find_of_task, 0},
    [OPENER_FIND_MAPPED] = {serve_find_of_task, 0},
    [OPENER_FIND_PATH] = {serve_find_in_directory, 0},
    [OPENER_FIND_JIT_MAP] = {serve_find_in_directory, 0},
    [OPENER_DELIVER] = {serve_deliver, 0},
    [OPENER_DELIVER_MEMORY] = {serve_deliver_memory, 0},
    [OPENER_DEFINE_PROBE] = {serve_define_probe, RIGHT_PROBES},
    [OPENER_REMOVE_PROBE] = {serve_remove_probe, 0},
};

void call_serve(struct opener_call *call) {
    uint32_t operation = call->request.operation;

    if (operation != OPENER_PERF && operation != OPENER_TRY_PERF)
        call->request.path[PATH_MAX - 1] = 0;
    if (operation >= COUNT_OF(operations) || !operations[operation].serve)
        call->reply.error = -EINVAL;
    else if (operations[operation].rights && !grants_have(operations[operation].rights))
        call->reply.error = -EACCES;
    else
        call->reply.error = operations[operation].serve(call);
}
