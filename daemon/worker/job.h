/*
 * Work that may block, kept off the event loop. Each job has a thread to itself, so one that
 * hangs holds up only its user, and only once that user has several hanging.
 */
#pragma once

#include "lib/base/thread.h"

#include <systemd/sd-event.h>

#define JOBS_MAX 256 /* of all users but root */

/* A user's jobs are limited apart by class, so that slow ones of one class hold up no other. */
enum job_class {
    JOB_CALL,
    JOB_CLOSE,
    JOB_MAINTENANCE,
    JOB_AUTH, /* identifying a new connection's peer */
    JOB_CLASS_COUNT,
};

/* One user's running jobs. */
struct job_limits {
    unsigned running[JOB_CLASS_COUNT];
    bool is_root;
};

/* Jobs with the same queue run one at a time, in the order of their submission. */
struct serial_queue {
    unsigned jobs; /* waiting or running */
    bool busy;
};

struct job {
    struct job_limits *limits;  /* NULL for the daemon's own */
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

/* Frees a job that is still waiting from its user's limits. */
void jobs_expedite(struct jobs *jobs, struct job *job);

static inline bool jobs_idle(const struct jobs *jobs) {
    return !jobs->waiting && !jobs->running;
}
