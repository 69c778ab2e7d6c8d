/* tracefs, and the ids of the tracepoints that need more than `tracepoints`, or less. */
#include "daemon/opener/opener.h"
#include "lib/base/array.h"
#include "lib/base/file.h"
#include "lib/base/thread.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

/* All but the probes are built into the kernel, so their ids last. */
static struct id_set {
    struct {
        const char *subsystem, *pattern;
    } members[2];
    bool loaded;
    ARRAY(int64_t) ids;
} sets[TRACEPOINT_SET_COUNT] = {
    [TRACEPOINTS_FTRACE] = {.members = {{"ftrace", "*"}}},
    [TRACEPOINTS_OF_WAKER] = {.members = {{"sched", "sched_wak*"}, {"sched", "sched_stat_*"}}},
    [TRACEPOINTS_OF_SYSCALLS] = {.members = {{"syscalls", "*"}, {"raw_syscalls", "*"}}},
    [TRACEPOINTS_OF_PROBES] = {.members = {{PROBE_SUBSYSTEM, "p*"}}},
};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int tracefs_open(const char *path) {
    static const char *const mounts[] = {"/sys/kernel/tracing/events",
                                         "/sys/kernel/debug/tracing/events"};
    const char *name = strrchr(path, '/') ?: "";
    bool is_file = strcmp(name, "/id") == 0 || strcmp(name, "/format") == 0;
    struct open_how how = {.flags = O_RDONLY | O_CLOEXEC | (is_file ? 0 : O_DIRECTORY),
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    int r = -ENODEV;

    for (size_t i = 0; i < COUNT_OF(mounts); i++) {
        CLEANUP(closep) int events = open(mounts[i], O_PATH | O_DIRECTORY | O_CLOEXEC);

        if (events >= 0)
            return or_errno(syscall(__NR_openat2, events, path, &how, sizeof(how)));
        if (errno != ENOENT && i == 0)
            r = negative_errno();
    }
    return r;
}

static int set_load(struct id_set *set, const char *subsystem, const char *pattern) {
    CLEANUP(closep) int directory = tracefs_open(subsystem);
    _Alignas(struct dirent64) char entries[4 * KIB];
    const struct dirent64 *entry;
    ssize_t size;

    if (directory < 0)
        return directory == -ENOENT ? 0 : directory;
    while ((size = getdents64(directory, entries, sizeof(entries))) > 0) {
        for (ssize_t at = 0; at < size; at += entry->d_reclen) {
            char path[NAME_MAX + sizeof("/id")];
            int64_t id;

            entry = (const void *)(entries + at);
            if (fnmatch(pattern, entry->d_name, FNM_PERIOD) != 0)
                continue;
            snprintf(path, sizeof(path), "%s/id", entry->d_name);

            int r = file_read_int(directory, path, &id);

            r = r < 0 ? r : array_push(&set->ids, id);
            if (r < 0 && r != -ENOENT && r != -ENOTDIR)
                return r;
        }
    }
    return or_errno(size);
}

void tracepoint_set_forget(enum tracepoint_set which) {
    LOCK_SCOPE(&lock);
    sets[which].loaded = false;
    sets[which].ids.count = 0;
}

int tracepoint_is_in(enum tracepoint_set which, uint64_t id) {
    struct id_set *set = &sets[which];

    LOCK_SCOPE(&lock);
    for (size_t i = 0; !set->loaded && i < COUNT_OF(set->members) && set->members[i].pattern; i++) {
        int r = set_load(set, set->members[i].subsystem, set->members[i].pattern);

        if (r < 0) {
            set->ids.count = 0;
            return r;
        }
    }
    set->loaded = true;
    ARRAY_FOREACH (member, &set->ids)
        if ((uint64_t)*member == id)
            return 1;
    return 0;
}
