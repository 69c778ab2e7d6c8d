/* Starts, times out and kills a symbolizer process. For one thread at a time. */
#pragma once

#include "daemon/ipc/symbolizer_protocol.h"
#include "lib/base/quota.h"

/* How many killed symbolizers of one user may be stuck in a hung file system. */
#define UNREAPED_MAX 4

struct symbolizer_process {
    /* First, so that `wait` can cast it back. Its socket is -1 without a process. */
    struct symbolizer_channel channel;
    int pidfd;
    int unreaped[UNREAPED_MAX]; /* pidfds, or -1 */
    struct symbolizer_shm *shm;
    struct charge memory; /* all that the process may come to use */
    uint64_t deadline;    /* of the whole request */
};

void symbolizer_process_init(struct symbolizer_process *process, struct quota *memory);
/* Never blocks. */
void symbolizer_process_deinit(struct symbolizer_process *process);
/*
 * Starts the process unless it is running. Returns 1 if it replaced one that had died, else 0.
 * -EBUSY while too many are unreaped; -EDQUOT if other users' symbolizers have taken the host's
 * total.
 */
MUST_CHECK int symbolizer_process_start(struct symbolizer_process *process);
/* Begins a request: transfers give -ETIMEDOUT when `progress` stops, or after `deadline`. */
void symbolizer_process_begin(struct symbolizer_process *process, uint64_t deadline);
/* Whether one that was killed has yet to exit. */
bool symbolizer_process_has_unreaped(struct symbolizer_process *process);
/* Kills the process. */
void symbolizer_process_stop(struct symbolizer_process *process);
