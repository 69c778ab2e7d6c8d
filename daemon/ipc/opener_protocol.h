/*
 * What the server asks of the opener: a fixed header, then perf requests or a path, with up to two
 * fds. The answer is one int32_t a result, with an fd for each that is not negative.
 */
#pragma once

#include "lib/base/macro.h"
#include "lib/privileged.h"

#include <limits.h>

enum opener_operation {
    /* On the control socket. */
    OPENER_NEW_CHANNEL, /* fds: the channel */
    /* On a channel. */
    OPENER_PERF,   /* fds: perhaps a cgroup */
    OPENER_FILTER, /* fds: the event; `path` is the filter */
    OPENER_PROC,
    OPENER_TRACEFS,
    OPENER_KALLSYMS,
    OPENER_PIN_MAPPED,
    OPENER_PIN_PATH, /* fds: the root; `option` is as_anyone */
    OPENER_DELIVER,  /* fds: the pinned file, the socket */
};

#define OPENER_FDS_MAX 2
/* A result that is a success with no fd. */
#define OPENER_DONE (-EALREADY)

struct opener_request {
    uint32_t operation;
    int32_t pid;
    uint32_t option;
    uint32_t count; /* of `events` */
    uint64_t start, end;
    union {
        struct perf_request events[PERF_GROUP_MAX];
        char path[PATH_MAX];
    };
};
