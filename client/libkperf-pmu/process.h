/* What the caller can see of a process in /proc. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/array.h"

#include <sys/types.h>

struct process_mapping {
    uint64_t start, end, offset;
    uint64_t file_start; /* where the file's first segment is mapped */
    const char *path;    /* as the process sees it; "//anon" for no file */
};

/* The executable mappings, by address. All zeros is empty. */
struct process_maps {
    ARRAY(struct process_mapping) mappings;
    struct arena arena;
};

struct process_root {
    char path[32];
};

/* What to put before the process's paths: "" unless it has a root of its own. */
struct process_root process_root(int pid);
/* Root, if the process is gone or may not be dumped. */
uid_t process_owner(int pid);
/* Leaves `maps` as it is on failure, which includes a process that has exited. */
MUST_CHECK int process_maps_read(struct process_maps *maps, int pid);
void process_maps_deinit(struct process_maps *maps);
const struct process_mapping *process_maps_find(const struct process_maps *maps, uint64_t address);
