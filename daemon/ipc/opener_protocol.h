/*
 * What a worker asks of its opener: a fixed header, then perf requests, a path or handles, with at
 * most one fd. The opener gives -EACCES for what no grant allows, and -EPERM for what none could.
 *
 * A handle stands for a file or a directory that the opener found itself, and holds until it is
 * released. One that it does not know, such as an earlier opener's, gives -EBADF.
 */
#pragma once

#include "lib/base/macro.h"
#include "lib/privileged.h"

#include <limits.h>

/* After the arrow is what the reply has. */
enum opener_operation {
    /* On the control socket, with no reply. */
    OPENER_NEW_CHANNEL, /* fd: the channel, which is closed if it cannot be served */
    OPENER_RELEASE,     /* handles */
    /* On a channel. */
    OPENER_PERF,           /* events, all with one pid; fd: perhaps a cgroup -> results and fds */
    OPENER_TRY_PERF,       /* likewise, one event with a pid of 0 or -1 */
    OPENER_FILTER,         /* fd: an event; path: the filter */
    OPENER_PROC,           /* pid; number: an enum proc_file -> fd */
    OPENER_TRACEFS,        /* path -> fd */
    OPENER_TRY_TRACEFS,    /* needs no right */
    OPENER_KALLSYMS,       /* -> fd */
    OPENER_TRY_KALLSYMS,   /* needs no right; -ENODATA if the addresses are hidden */
    OPENER_FIND_ROOT,      /* pid -> handle, identity */
    OPENER_FIND_TMP,       /* pid -> handle */
    OPENER_FIND_MAPPED,    /* pid, start, end; an end of 0 for its program -> handle, O_PATH fd */
    OPENER_FIND_PATH,      /* handle: a root, or 0 for the daemon's; path -> handle, O_PATH fd */
    OPENER_FIND_JIT_MAP,   /* handle: a /tmp; number: the pid in its name -> handle, O_PATH fd */
    OPENER_DELIVER,        /* handle: a file; fd: the socket to send it on, open for reading */
    OPENER_DELIVER_MEMORY, /* pid; fd: the socket to the symbolizer, which gets MESSAGE_MEMORY */
    /*
     * handle: a file; start: an offset; end: a USDT semaphore's, or 0; handles[0]: a struct
     * probe_tag -> identity: its key; results[0]: its tracepoint's id
     */
    OPENER_DEFINE_PROBE,
    OPENER_REMOVE_PROBE, /* start: its key. -EBUSY while it is open */
    OPENER_OPERATION_COUNT,
};

#define OPENER_CHANNELS_MAX 256
#define OPENER_RELEASE_MAX 512

struct opener_request {
    uint32_t operation;
    int32_t pid;
    uint32_t number;
    uint32_t count; /* of `events` or `handles` */
    uint64_t handle, start, end;
    union {
        struct perf_request events[PERF_GROUP_MAX];
        char path[PATH_MAX];
        uint64_t handles[OPENER_RELEASE_MAX];
    };
};

struct opener_reply {
    int32_t error; /* 0, or a negative errno and no fd */
    uint32_t unused;
    uint64_t handle;
    uint64_t identity;               /* equal for roots that are alike; 0 for the daemon's */
    int32_t results[PERF_GROUP_MAX]; /* for each event, 0 and an fd, or a negative errno */
};
