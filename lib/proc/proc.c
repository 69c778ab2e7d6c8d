#include "lib/proc/proc.h"

#include "lib/base/file.h"
#include "lib/base/parse.h"
#include "lib/proc/proc_path.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/stat.h>

#define STATUS_MAX MIB /* a task can have 65,536 groups */
#define PF_EXITING 0x4

static int gone_as_esrch(int r) {
    return r == -ENOENT ? -ESRCH : r;
}

int proc_open(int32_t tid, enum proc_file file) {
    int fd = proc_path_open(tid, file);

    /* With hidepid=invisible, another user's task looks like one that does not exist. */
    if (fd == -EACCES || fd == -EPERM || fd == -ENOENT)
        fd = privileged_proc_open(tid, file);
    return gone_as_esrch(fd);
}

int proc_read(int32_t tid, enum proc_file file, size_t limit, struct buffer *out) {
    CLEANUP(closep) int fd = proc_open(tid, file);

    return fd < 0 ? fd : gone_as_esrch(file_read_all(fd, limit, out));
}

/* Reads up to `most` numbers from the line that `key` begins. A task's name can't fake a line. */
static unsigned status_numbers(const char *text, const char *key, int base, uint64_t *out,
                               unsigned most) {
    const char *at = strstr(text, key);
    unsigned count = 0;

    if (!at)
        return 0;
    for (at += strlen(key); count < most && *at == '\t'; count++) {
        char *end;
        out[count] = strtoull(at, &end, base);
        at = end;
    }
    return count;
}

int proc_read_status(int32_t tid, struct proc_status *status) {
    CLEANUP(buffer_deinit) struct buffer content = {0};
    CLEANUP(closep) int fd = proc_open(tid, PROC_STATUS);
    struct stat owner;

    if (fd < 0)
        return fd;
    if (fstat(fd, &owner) < 0)
        return gone_as_esrch(negative_errno());

    int r = file_read_all(fd, STATUS_MAX, &content);

    if (r < 0)
        return gone_as_esrch(r);

    const char *text = (const char *)content.data;
    const char *state = strstr(text, "\nState:\t");
    struct proc_status found = {.file_owner = owner.st_uid,
                                .has_memory = strstr(text, "\nVmSize:")};
    uint64_t pid;
    uint64_t uids[3];
    uint64_t gids[3];
    uint64_t tids[PID_LEVELS_MAX] = {(uint64_t)tid};
    uint64_t switches[2] = {0};

    if (!state || !status_numbers(text, "\nTgid:", 10, &pid, 1) ||
        status_numbers(text, "\nUid:", 10, uids, 3) != 3 ||
        status_numbers(text, "\nGid:", 10, gids, 3) != 3 ||
        !status_numbers(text, "\nCapPrm:", 16, &found.capabilities, 1))
        return -EBADMSG;
    if (!pid)
        return -ESRCH;
    status_numbers(text, "\nSigIgn:", 16, &found.ignored_signals, 1);
    status_numbers(text, "\nvoluntary_ctxt_switches:", 10, &switches[0], 1);
    status_numbers(text, "\nnonvoluntary_ctxt_switches:", 10, &switches[1], 1);
    found.levels = status_numbers(text, "\nNSpid:", 10, tids, PID_LEVELS_MAX) ?: 1;
    found.state = state[strlen("\nState:\t")];
    found.pid = (int32_t)pid;
    found.switches = switches[0] + switches[1];
    for (unsigned i = 0; i < 3; i++) {
        found.uids[i] = (uid_t)uids[i];
        found.gids[i] = (gid_t)gids[i];
    }
    for (unsigned i = 0; i < found.levels; i++)
        found.tids[i] = (int32_t)tids[i];
    *status = found;
    return 0;
}

int proc_reread_stat(int fd, struct proc_stat *stat) {
    /* Fields as proc(5) numbers them. */
    enum {
        PARENT = 4,
        FLAGS = 9,
        CHILD_FAULTS = 11,
        USER_TIME = 14,
        SYSTEM_TIME = 15,
        CHILD_USER_TIME = 16,
        CHILD_SYSTEM_TIME = 17,
        START_TIME = 22,
        GUEST_TIME = 43,
        CHILD_GUEST_TIME = 44
    };
    uint64_t fields[CHILD_GUEST_TIME + 1] = {0};
    char text[1536];
    ssize_t size = pread(fd, text, sizeof(text) - 1, 0);

    if (size < 0)
        return gone_as_esrch(negative_errno());
    text[size] = 0;

    /* The name may hold anything, so the fields begin after the last parenthesis. */
    const char *name = strchr(text, '(');
    char *at = strrchr(text, ')');

    if (!name || !at || at < name || strlen(at) < 4)
        return -EBADMSG;
    *stat = (struct proc_stat){.state = at[2]};
    memcpy(stat->comm, name + 1, MIN((size_t)(at - name - 1), sizeof(stat->comm) - 1));
    at += 3;
    for (unsigned i = PARENT; i <= CHILD_GUEST_TIME; i++)
        fields[i] = strtoull(at, &at, 10);
    stat->parent = (int32_t)fields[PARENT];
    stat->exiting = fields[FLAGS] & PF_EXITING;
    stat->reaped_faults = fields[CHILD_FAULTS];
    stat->cpu_ticks = fields[USER_TIME] + fields[SYSTEM_TIME];
    stat->times =
        (struct cpu_times){(fields[USER_TIME] + fields[CHILD_USER_TIME]) * CPU_TICK_NS,
                           (fields[SYSTEM_TIME] + fields[CHILD_SYSTEM_TIME]) * CPU_TICK_NS,
                           (fields[GUEST_TIME] + fields[CHILD_GUEST_TIME]) * CPU_TICK_NS};
    stat->start_time = fields[START_TIME];
    return 0;
}

int proc_read_stat(int32_t tid, struct proc_stat *stat) {
    CLEANUP(closep) int fd = proc_open(tid, PROC_STAT);

    return fd < 0 ? fd : proc_reread_stat(fd, stat);
}

bool proc_is_childless(int32_t tid) {
    CLEANUP(closep) int fd = proc_path_open(tid, PROC_CHILDREN);

    return fd >= 0 && read(fd, &(char){0}, 1) == 0;
}

static int list_numbers(int directory, struct pid_list *list) {
    CLEANUP(closep) int fd = directory;
    _Alignas(struct dirent64) char entries[32 * KIB];
    ssize_t size;

    if (fd < 0)
        return gone_as_esrch(fd);
    while ((size = getdents64(fd, entries, sizeof(entries))) > 0) {
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            int64_t number;

            if (parse_int(entry->d_name, 1, INT32_MAX, &number) == 0 &&
                array_push(list, (int32_t)number) < 0)
                return -ENOMEM;
            at += entry->d_reclen;
        }
    }
    return size < 0 ? gone_as_esrch(negative_errno()) : 0;
}

int proc_list_threads(int32_t pid, struct pid_list *tids) {
    return list_numbers(proc_open(pid, PROC_TASKS), tids);
}

int proc_list_processes(struct pid_list *pids) {
    return list_numbers(proc_open(0, PROC_ALL), pids);
}
