/*
 * Keeps the rings from filling while the reader thread waits for /proc, a file or the opener.
 *
 * The reader holds a lock except while it may be waiting. From its first wait until it next sleeps
 * a timer runs, and at each tick that finds the lock free this thread moves records to the backlog.
 * So nothing is copied, and this thread never wakes, unless the reader is slow.
 */
#pragma once

#include "lib/base/thread.h"
#include "lib/perf/ordered_events.h"

/* All zeros is not started, and the calls of the reader thread then do nothing. */
struct backlog_thread {
    struct ordered_events *ordered;
    struct thread thread;
    pthread_mutex_t lock; /* for `ordered` */
    int timer;
    bool ticking;
    _Atomic bool stopping;
    void *record; /* RING_RECORD_MAX bytes, for the reader's copy of the record that it waits on */
};

MUST_CHECK int backlog_thread_start(struct backlog_thread *backlog, struct ordered_events *ordered);
/* After the reader thread has ended. */
void backlog_thread_stop(struct backlog_thread *backlog);

/* The rest is for the reader thread, which may use `ordered` only while it has the lock. */
void backlog_thread_lock(struct backlog_thread *backlog);
/* Before something that may wait. */
void backlog_thread_unlock(struct backlog_thread *backlog);
/* Stops the timer, until the next unlock. */
void backlog_thread_idle(struct backlog_thread *backlog);
