/* The life of a symbolizer process, as the server sees it. One thread at a time may use a link. */
#pragma once

#include "daemon/ipc/symbolizer_protocol.h"
#include "lib/base/quota.h"

/* How many killed symbolizers of one user may linger, held by a file system that hangs. */
#define LINK_UNDEAD_MAX 4

struct link {
    struct channel
        channel; /* first, for the way back from it; its socket is -1 without a process */
    int pidfd;
    int undead[LINK_UNDEAD_MAX]; /* pidfds, or -1 */
    struct exchange *exchange;
    struct charge memory; /* all that the process may come to use */
    uint64_t deadline;    /* of the whole request */
};

void link_init(struct link *link);
/* Never blocks. */
void link_deinit(struct link *link);
/*
 * Returns 1 if it replaced a process that had died, else 0. -EBUSY while too many linger; -EDQUOT
 * if other users' symbolizers have taken the host's total.
 */
MUST_CHECK int link_start(struct link *link, struct quota *memory);
/* Begins a request: transfers give -ETIMEDOUT when work stands still, or after `deadline`. */
void link_begin(struct link *link, uint64_t deadline);
/* Kills the process. */
void link_stop(struct link *link);
