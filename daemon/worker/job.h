/*
 * Work that may block, kept off the event loop. Each job has a thread to itself, so one that hangs
 * holds up others only once several are hanging.
 */
#pragma once

#include "lib/base/thread.h"

#include <systemd/sd-event.h>

/* Jobs are limited apart by class, so that slow ones of one class hold up no other. */
enum job_class {
    JOB_CALL,
    JOB_CLOSE,
    JOB_MAINTENANCE,
    JOB_URGENT, /* has no limit but that of one for each session */
    JOB_CLASS_COUNT,
};

/* Jobs with the same queue run one at a time, in the order of their submission. */
struct serial_queue {
    unsigned jobs; /* waiting or running */
    bool busy;
};

struct job {
    struct serial_queue *queue; /* or NULL */
    enum job_class class;
    void (*run)(struct job *job);  /* on its thread */
    void (*done)(struct job *job); /* afterwards, on the main thread; may free or resubmit it */

    struct jobs *jobs;
    struct job *next;
    bool waiting;
    struct thread thread;
};

struct jobs {
    struct job *waiting;
    struct job **waiting_end;
    unsigned running;
    unsigned running_by_class[JOB_CLASS_COUNT];
    _Atomic(struct job *) ended;
    int ended_fd;
    sd_event_source *ended_source;
    sd_event_source *retry_source;
};

#define JOBS_NONE ((struct jobs){.ended_fd = -1})

MUST_CHECK int jobs_init(struct jobs *jobs, sd_event *event);
/* None may be waiting or running. */
void jobs_deinit(struct jobs *jobs);
/* Cannot fail. The job stays the caller's, and must stay in place until `done`. */
void jobs_submit(struct jobs *jobs, struct job *job);

/* Makes a job that is still waiting JOB_URGENT. */
void jobs_expedite(struct jobs *jobs, struct job *job);

static inline bool jobs_idle(const struct jobs *jobs) {
    return !jobs->waiting && !jobs->running;
}
