/*
 * The perf-PID.map of one process, or in its place its jitdump. It may appear late, grow, or be
 * left over from a reused pid.
 */
#pragma once

#include "daemon/worker/symclient/file_ref.h"

struct jit_file {
    int32_t pid;     /* in the daemon's pid namespace */
    int32_t own_pid; /* in its own */
    uid_t owner;
    uint64_t started;       /* in ticks since boot; 0 if it had already exited */
    int64_t earliest;       /* a file last written before this is an earlier process's */
    _Atomic int64_t latest; /* and after this, a later one's; 0 while the process lives */
    uint64_t stall_key;     /* as for file_lookup_path */
    uint64_t tmp;           /* the opener's handle of its /tmp; 0 for none */
    struct opener_file map;
    struct opener_file dump; /* once `dump_end` is set, until it becomes `map` */
    uint64_t dump_start;
    _Atomic uint64_t dump_end; /* of its mapping; 0 without one */
    bool uses_dump;
    struct file_stat st;
    uint64_t version; /* incremented when there is something new to read */
};

void jit_file_init(struct jit_file *file, struct file_lookups *lookups,
                   const struct mapping_event *event);
void jit_file_deinit(struct jit_file *file);
/* Whether the mapping is the process's own jitdump. Safe from one other thread, until it is true.
 */
bool jit_file_offer_dump(struct jit_file *file, struct file_lookups *lookups,
                         const struct mapping_event *event);
/* Looks the file up, or stats it. Returns whether `version` was incremented. */
bool jit_file_refresh(struct jit_file *file, struct file_lookups *lookups, int timeout_ms);
/* Sets `latest` if the process of `other` has reused the pid. Safe from any thread. */
void jit_file_check_pid_reuse(struct jit_file *file, const struct jit_file *other);
/* As file_send. -ESTALE unless the file's mtime is within the lifetime of its process. */
int jit_file_send(struct jit_file *file, struct file_lookups *lookups);
