/* The thread that empties a source's rings into an intake, for as long as a session runs. */
#pragma once

#include "lib/record/record_processor.h"
#include "lib/record/sampling_evlist.h"

#include <poll.h>

/* Set the first two members and zero the rest. */
struct drain {
    struct source *source;
    struct intake *intake; /* the thread's, while it runs */

    struct thread thread;
    struct ordered_events ordered;
    ARRAY(struct pollfd) polled; /* the eventfd that wakes it, and then the lanes */
    uint64_t seed;
    uint64_t sent_at, swept_at, sent_ticket;
    _Atomic uint64_t ticket;
    _Atomic uint64_t stop_at;
    bool pausing;
};

/* Starts the intake's pipeline too. */
MUST_CHECK int drain_start(struct drain *drain);
/*
 * Stores all that is in the rings, and ends the thread. Threads that are waiting are accounted for
 * up to `time`; if `pausing`, their waits go on. Does nothing if it is not running.
 */
void drain_stop(struct drain *drain, uint64_t time, bool pausing);
/* Waits, for a bounded time, until all that has happened so far can be read from the store. */
void drain_flush(struct drain *drain);
