/* The thread that reads a session's rings into its record processor, while the session runs. */
#pragma once

#include "lib/record/backlog_thread.h"
#include "lib/record/coverage_meter.h"
#include "lib/record/cpu_wide.h"
#include "lib/record/record_processor.h"
#include "lib/record/sampling_evlist.h"

#include <poll.h>

struct reader_thread {
    struct sampling_evlist *sampling;
    struct record_processor *processor; /* the thread's, while it runs */
    struct coverage_meter meter;        /* likewise; the caller initializes these two */
    struct cpu_wide cpu_wide;
    struct thread thread;
    struct backlog_thread backlog;
    struct ordered_events ordered; /* the sample rings, and then the sideband rings */
    ARRAY(struct pollfd) polled;   /* the eventfd that wakes it, and then the rings likewise */
    uint64_t seed;
    uint64_t sent_at, swept_at, sent_flush_seq;
    _Atomic uint64_t flush_seq;
    _Atomic uint64_t stop_at;
    bool pausing;
};

/* Borrows both. While it is stopped it holds nothing. */
void reader_thread_init(struct reader_thread *reader, struct sampling_evlist *sampling,
                        struct record_processor *processor);
/* How many threads reader_thread_start starts, and how many fds it opens. */
unsigned reader_thread_count(const struct reader_thread *reader);
unsigned reader_thread_fd_count(const struct reader_thread *reader);
/* Starts the processor's pipeline too. */
MUST_CHECK int reader_thread_start(struct reader_thread *reader);
/*
 * Stores all that is in the rings, and ends the thread. Off-CPU time is accounted for up to `time`;
 * if `pausing`, the waits go on. Does nothing if it is not running.
 */
void reader_thread_stop(struct reader_thread *reader, uint64_t time, bool pausing);
/* Waits, for a bounded time, until all that has happened so far can be read from the store. */
void reader_thread_flush(struct reader_thread *reader);
