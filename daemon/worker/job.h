/*
 * Work that may block, kept off the event loop. Each job has a thread to itself, so one that
 * hangs holds up only its user, and only once that user has several hanging.
 */
#pragma once

#include "daemon/worker/user.h"
#include "lib/base/thread.h"

#include <systemd/sd-event.h>

#define JOBS_MAX 256 /* of all users but root */

/* Something that jobs work on one at a time, in the order of their submission. */
struct turn {
    unsigned jobs; /* waiting or running */
    bool taken;
};

struct job {
    struct user *user; /* NULL for the daemon's own */
    struct turn *turn; /* or NULL */
    enum lane_kind lane;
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

#define JOB_OWNER(job, type, member) ((type *)(void *)((char *)(job)-offsetof(type, member)))
