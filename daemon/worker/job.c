#include "daemon/worker/job.h"

#include "daemon/ipc/log.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>

#define RETRY_US 100000

static const unsigned class_limits[JOB_CLASS_COUNT] = {
    [JOB_CALL] = 4, [JOB_CLOSE] = 2, [JOB_MAINTENANCE] = 2, [JOB_URGENT] = UINT32_MAX};

static void *job_main(void *context) {
    struct job *job = context;
    struct jobs *jobs = job->jobs;

    job->run(job);
    job->next = atomic_load(&jobs->ended);
    while (!atomic_compare_exchange_weak(&jobs->ended, &job->next, job))
        continue;
    while (eventfd_write(jobs->ended_fd, 1) < 0)
        continue;
    return NULL;
}

static bool job_may_start(const struct job *job) {
    if (job->queue && job->queue->busy)
        return false;
    return job->jobs->running_by_class[job->class] < class_limits[job->class];
}

static void job_account(struct job *job, bool running) {
    unsigned change = running ? 1 : UINT32_MAX;

    job->jobs->running += change;
    job->jobs->running_by_class[job->class] += change;
    if (job->queue)
        job->queue->busy = running;
}

/* Starts those that may start, of the waiting jobs from `link` on. */
static void jobs_start(struct jobs *jobs, struct job **link) {
    while (*link) {
        struct job *job = *link;
        struct job *next = job->next;

        if (!job_may_start(job)) {
            link = &job->next;
            continue;
        }

        int r = thread_start(&job->thread, "kperfd-job", job_main, job);

        if (r < 0) {
            log_message(LOG_WARNING, "Could not start a thread, and will try again: %s.",
                        strerror(-r));
            sd_event_source_set_time_relative(jobs->retry_source, RETRY_US);
            sd_event_source_set_enabled(jobs->retry_source, SD_EVENT_ONESHOT);
            return;
        }
        job_account(job, true);
        job->waiting = false;
        *link = next;
    }
    jobs->waiting_end = link;
}

static void jobs_start_unless_pausing(struct jobs *jobs, struct job **link) {
    if (sd_event_source_get_enabled(jobs->retry_source, NULL) <= 0)
        jobs_start(jobs, link);
}

void jobs_expedite(struct jobs *jobs, struct job *job) {
    if (!job->waiting)
        return;
    job->class = JOB_URGENT;
    jobs_start_unless_pausing(jobs, &jobs->waiting);
}

void jobs_submit(struct jobs *jobs, struct job *job) {
    struct job **link = jobs->waiting_end;

    job->jobs = jobs;
    job->next = NULL;
    job->waiting = true;
    if (job->queue)
        job->queue->jobs++;
    *link = job;
    jobs->waiting_end = &job->next;
    jobs_start_unless_pausing(jobs, link);
}

static int jobs_on_ended(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct jobs *jobs = context;
    eventfd_t count;

    eventfd_read(fd, &count);
    for (struct job *job = atomic_exchange(&jobs->ended, NULL), *next; job; job = next) {
        next = job->next;
        thread_join(&job->thread);
        job_account(job, false);
        if (job->queue)
            job->queue->jobs--;
        /* Those already waiting go before whatever `done` submits. */
        jobs_start_unless_pausing(jobs, &jobs->waiting);
        job->done(job);
    }
    return 0;
}

static int jobs_on_retry(sd_event_source *source, uint64_t now, void *context) {
    struct jobs *jobs = context;

    jobs_start(jobs, &jobs->waiting);
    return 0;
}

int jobs_init(struct jobs *jobs, sd_event *event) {
    jobs->waiting_end = &jobs->waiting;
    jobs->ended_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (jobs->ended_fd < 0)
        return negative_errno();

    int r =
        sd_event_add_io(event, &jobs->ended_source, jobs->ended_fd, EPOLLIN, jobs_on_ended, jobs);

    if (r < 0)
        return r;
    r = sd_event_add_time_relative(event, &jobs->retry_source, CLOCK_MONOTONIC, RETRY_US, 1000,
                                   jobs_on_retry, jobs);
    return r < 0 ? r : sd_event_source_set_enabled(jobs->retry_source, SD_EVENT_OFF);
}

void jobs_deinit(struct jobs *jobs) {
    sd_event_source_disable_unref(jobs->ended_source);
    sd_event_source_disable_unref(jobs->retry_source);
    closep(&jobs->ended_fd);
}
