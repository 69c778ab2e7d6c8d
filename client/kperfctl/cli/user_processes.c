#include "client/kperfctl/cli/user_processes.h"

#include "lib/base/file.h"
#include "lib/base/parse.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define STATUS_BYTES_MAX MIB

struct process_owner {
    uint64_t uids[3], gids[3], capabilities;
    uid_t file_owner; /* root, if the process is not dumpable */
};

static void read_numbers(const char *status, const char *key, int base, uint64_t *numbers,
                         size_t count) {
    char *at = strstr(status, key);

    at = at ? at + strlen(key) : NULL;
    for (size_t i = 0; i < count; i++)
        numbers[i] = at ? strtoull(at, &at, base) : UINT64_MAX;
}

/* False for a process that is gone, a zombie or a kernel thread, none of which has memory. */
static bool process_owner_read(const char *pid, struct process_owner *owner) {
    CLEANUP(buffer_deinit) struct buffer text = {0};
    char path[sizeof("/proc//status") + NAME_MAX];
    struct stat file;

    snprintf(path, sizeof(path), "/proc/%s/status", pid);

    CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0 || fstat(fd, &file) < 0 || file_read_all(fd, STATUS_BYTES_MAX, &text) < 0)
        return false;

    const char *status = (const char *)text.data;

    owner->file_owner = file.st_uid;
    read_numbers(status, "\nUid:", 10, owner->uids, COUNT_OF(owner->uids));
    read_numbers(status, "\nGid:", 10, owner->gids, COUNT_OF(owner->gids));
    read_numbers(status, "\nCapPrm:", 16, &owner->capabilities, 1);
    return strstr(status, "\nVmSize:");
}

static bool caller_could_trace(const struct process_owner *owner) {
    for (size_t i = 0; i < COUNT_OF(owner->uids); i++)
        if (owner->uids[i] != geteuid() || owner->gids[i] != getegid())
            return false;
    return !owner->capabilities && owner->file_owner == geteuid();
}

int user_processes_add(struct kperf_config *config, uid_t uid, size_t *withheld) {
    DIR *proc = opendir("/proc");
    int added = 0, r = 0;

    if (!proc)
        return negative_errno();
    *withheld = 0;
    for (const struct dirent *entry; r == 0 && (entry = readdir(proc));) {
        struct process_owner owner;
        int64_t pid;

        if (parse_int(entry->d_name, 1, INT32_MAX, &pid) < 0 || pid == getpid() ||
            !process_owner_read(entry->d_name, &owner) || owner.uids[1] != uid)
            continue;
        if (uid && uid == geteuid() && !caller_could_trace(&owner)) {
            ++*withheld;
        } else {
            r = kperf_config_number(config, KPERF_OPT_PID, pid);
            added++;
        }
    }
    closedir(proc);
    return r < 0 ? r : added;
}
