/*
 * An event whose only use is to hang up: when its thread exits, or execs a privileged program,
 * which detaches every event. It needs a mapping, since an event without one always polls POLLHUP.
 */
#pragma once

#include "lib/perf/ring.h"

struct sentinel {
    int fd;
    struct ring ring;
};

#define SENTINEL_NONE ((struct sentinel){.fd = -1})

/* Watches thread `tid`, which need not be checked first: nothing can be learnt from a sentinel. */
MUST_CHECK int sentinel_init(struct sentinel *sentinel, int32_t tid, const struct meters *meters,
                             struct error *error);
void sentinel_deinit(struct sentinel *sentinel);
bool event_has_hung_up(int fd);
