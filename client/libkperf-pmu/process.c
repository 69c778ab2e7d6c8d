#include "client/libkperf-pmu/process.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

DEFINE_CLEANUP(FILE, fclose)

static bool differs_from_ours(int pid, const char *name) {
    char own[32], other[32];
    struct stat a, b;

    snprintf(own, sizeof(own), "/proc/self/%s", name);
    snprintf(other, sizeof(other), "/proc/%d/%s", pid, name);
    return stat(own, &a) == 0 && stat(other, &b) == 0 &&
           (a.st_dev != b.st_dev || a.st_ino != b.st_ino);
}

struct process_root process_root(int pid) {
    struct process_root root = {""};

    if (differs_from_ours(pid, "ns/mnt") || differs_from_ours(pid, "root"))
        snprintf(root.path, sizeof(root.path), "/proc/%d/root", pid);
    return root;
}

uid_t process_owner(int pid) {
    char path[32];
    struct stat status;

    snprintf(path, sizeof(path), "/proc/%d", pid);
    return stat(path, &status) == 0 ? status.st_uid : 0;
}

void process_maps_deinit(struct process_maps *maps) {
    array_deinit(&maps->mappings);
    arena_deinit(&maps->arena);
}

int process_maps_read(struct process_maps *maps, int pid) {
    CLEANUP(process_maps_deinit) struct process_maps fresh = {0};
    CLEANUP(freep) char *line = NULL;
    uint64_t file_start = 0, last_inode = 0;
    size_t capacity = 0;
    char name[32];

    snprintf(name, sizeof(name), "/proc/%d/maps", pid);

    CLEANUP(fclosep) FILE *file = fopen(name, "re");
    if (!file)
        return negative_errno();
    while (getline(&line, &capacity, file) > 0) {
        struct process_mapping mapping;
        uint64_t inode;
        char mode[5];
        int path;

        line[strcspn(line, "\n")] = 0;
        if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 " %n",
                   &mapping.start, &mapping.end, mode, &mapping.offset, &inode, &path) != 5)
            continue;
        if (inode != last_inode || !inode)
            file_start = mapping.start - mapping.offset;
        last_inode = inode;
        if (!strchr(mode, 'x'))
            continue;
        mapping.file_start = file_start;
        mapping.path = arena_strdup(&fresh.arena, line[path] ? line + path : "//anon");
        if (!mapping.path || array_push(&fresh.mappings, mapping) < 0)
            return -ENOMEM;
    }
    if (!fresh.mappings.count)
        return -ESRCH;
    SWAP(*maps, fresh);
    return 0;
}

const struct process_mapping *process_maps_find(const struct process_maps *maps, uint64_t address) {
    const struct process_mapping *items = maps->mappings.items;
    size_t below = address_upper_bound(items, maps->mappings.count, sizeof(*items), address);

    return below && address < items[below - 1].end ? &items[below - 1] : NULL;
}
