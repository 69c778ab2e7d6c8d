/* The perf-PID.map of one process, which may appear late, grow, and be left by another. */
#pragma once

#include "daemon/worker/symclient/pin.h"

struct jit_file {
    int32_t pid;     /* the daemon's number for the process */
    int32_t own_pid; /* and its own */
    uid_t owner;
    uint64_t started;       /* in ticks since boot; 0 if it had gone already */
    int64_t earliest;       /* a file last written before this is an earlier process's */
    _Atomic int64_t latest; /* and after this, a later one's; 0 while the process lives */
    uint64_t group;         /* for look-ups that hang */
    int directory;          /* its /tmp; or an error */
    int fd;                 /* O_PATH; or why there is none */
    struct identity identity;
    uint64_t version; /* raised whenever there is something new to read */
};

void jit_file_init(struct jit_file *file, struct pins *pins, const struct mapping_event *event);
void jit_file_deinit(struct jit_file *file);
/* Looks for the file, or at it. Returns whether `version` was raised. */
bool jit_file_refresh(struct jit_file *file, struct pins *pins, int timeout_ms);
/* Tells `file` of another process, which may have taken over its pid. Safe from any thread. */
void jit_file_succeed(struct jit_file *file, const struct jit_file *other);
/* Whether what is in the file now was written by its process. */
bool jit_file_is_own(struct jit_file *file);
