#include "daemon/worker/session/maintenance.h"

#include "lib/base/clock.h"
#include "lib/base/file.h"
#include "proto/varlink.h"

#include <fcntl.h>
#include <sys/timerfd.h>

#define TICK_US 200000
#define SLOW_TICK_US 1000000
#define CHECKS_PER_TICK 128

static bool session_is_closing(const struct session *session) {
    return (session->work | session->work_pending) & WORK_CLOSE;
}

static void session_ask(struct session *session, unsigned work) {
    session->work_pending |= work;
    maintenance_schedule(session->maintenance, session);
}

static void work_run(struct job *job) {
    struct session *session = CONTAINER_OF(job, struct session, work_job);

    session_do_work(session, session->work);
}

static void work_done(struct job *job) {
    struct session *session = CONTAINER_OF(job, struct session, work_job);
    struct close_waiter *waiter = session->close_waiter;
    enum kperf_state state = session_state(session);

    if (!(session->work & WORK_CLOSE)) {
        /* Collection that is not allowed and will not stop is closed. */
        if (session->work & WORK_REVOKE &&
            (state == KPERF_STATE_RUNNING || state == KPERF_STATE_STOPPED))
            maintenance_close(session->maintenance, session, waiter);
        session->work = 0;
        maintenance_schedule(session->maintenance, session);
        return;
    }
    registry_remove(session->maintenance->registry, session);
    session_free(session);
    if (waiter)
        waiter->closed(waiter);
}

static int session_on_exit(sd_event_source *source, int fd, uint32_t events, void *context) {
    session_ask(context, WORK_CHECK_EXIT);
    return 0;
}

static int session_on_expiry(sd_event_source *source, uint64_t now, void *context) {
    struct session *session = context;

    if (session_expiry(session) <= clock_now_ns()) {
        log_message(LOG_INFO, "Discarding session %s: it ended, and has gone unread.",
                    session->id_text);
        maintenance_close(session->maintenance, session, NULL);
    }
    maintenance_schedule(session->maintenance, session);
    return 0;
}

/* A sampler of tasks checks access by itself, and has its events on offline CPUs too. */
static void session_arm_tick(const struct session *session) {
    sd_event_source *tick = session->maintenance->tick_source;
    bool is_slow = session->kind != KPERF_KIND_COUNTING && session->ctx.target.kind == TARGET_TASKS;
    uint64_t due = clock_now_ns() / NS_PER_US + (is_slow ? SLOW_TICK_US : TICK_US), armed;

    if (sd_event_source_get_enabled(tick, NULL) > 0 &&
        sd_event_source_get_time(tick, &armed) >= 0 && armed <= due)
        return;
    sd_event_source_set_time(tick, due);
    sd_event_source_set_enabled(tick, SD_EVENT_ONESHOT);
}

static void session_arm(struct session *session) {
    enum kperf_state state = session_state(session);
    bool live = state == KPERF_STATE_RUNNING || state == KPERF_STATE_STOPPED;
    uint64_t expiry = session_expiry(session);

    if (session->monitor_source)
        sd_event_source_set_enabled(
            session->monitor_source,
            live && !session->work && !session->work_pending ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
    sd_event_source_set_time(session->expiry_source,
                             expiry == UINT64_MAX ? UINT64_MAX : expiry / NS_PER_US + 1);
    sd_event_source_set_enabled(session->expiry_source,
                                expiry == UINT64_MAX ? SD_EVENT_OFF : SD_EVENT_ONESHOT);
    if (state == KPERF_STATE_RUNNING)
        session_arm_tick(session);
}

static void session_log_denial(struct session *session) {
    CLEANUP(freep) struct error *denial = TAKE_PTR(session->denial);

    if (denial)
        log_audit(&(struct audit){AUDIT_REVOKE, 0, session->id_text, session->target_text,
                                  .refusal = denial});
}

void maintenance_schedule(struct maintenance *maintenance, struct session *session) {
    struct jobs *jobs = maintenance->jobs;
    struct job *job = &session->work_job;
    bool closes = session->work_pending & WORK_CLOSE;

    if (!session->queue.busy)
        session_log_denial(session);
    /* The close goes last: the jobs before it still point to the session. */
    if (session->work_pending && !session->work &&
        (closes ? !session->queue.jobs : session->listed)) {
        *job = (struct job){&session->queue, closes ? JOB_CLOSE : JOB_MAINTENANCE, .run = work_run,
                            .done = work_done};
        session->work = session->work_pending;
        session->work_pending = 0;
        jobs_submit(jobs, job);
    }
    /* Jobs that are stuck must not be able to put these off. */
    if (job->waiting && !session_is_closing(session) &&
        (session->work | session->work_pending) & (WORK_CHECK_ACCESS | WORK_REVOKE)) {
        session->work |= session->work_pending;
        session->work_pending = 0;
        jobs_expedite(jobs, job);
    }
    if (session->listed)
        session_arm(session);
}

/* Whether the policy still allows all that the session relies on. */
static bool session_is_allowed(struct session *session) {
    const struct grant_info *grant = session->grant->info;

    pthread_mutex_lock(&session->lock);
    session->keep_ns = grant->limits[QUOTA_KEEP_NS];
    pthread_mutex_unlock(&session->lock);
    if (!(grant->rights & session_system_right(session)))
        session->ctx.target.any_process = false;
    return !session_missing_rights(session, grant->rights);
}

static void session_apply_policy(struct session *session) {
    static const struct error refusal = {ERROR_PERMISSION_DENIED,
                                         .cause = "The policy no longer allows it."};
    enum kperf_state state = session_state(session);

    if (session_is_allowed(session) || state_has_ended(state))
        return;
    session->work_pending |= WORK_REVOKE;
    log_audit(&(struct audit){AUDIT_REVOKE, 0, session->id_text, session->target_text,
                              .refusal = &refusal});
}

void maintenance_apply_policy(struct maintenance *maintenance) {
    ARRAY_FOREACH (session, &maintenance->registry->sessions) {
        if (!(*session)->listed)
            continue;
        session_apply_policy(*session);
        maintenance_schedule(maintenance, *session);
    }
}

static void session_close_for_stop(struct session *session) {
    maintenance_close(session->maintenance, session, NULL);
    if (session->detached)
        session->work_pending |= WORK_SUSPEND;
}

int maintenance_admit(struct maintenance *maintenance, struct session *session) {
    sd_event *event = maintenance->event;

    session->maintenance = maintenance;

    int r = sd_event_add_time(event, &session->expiry_source, CLOCK_MONOTONIC, UINT64_MAX, 0,
                              session_on_expiry, session);

    if (r >= 0 && session->monitor.fd >= 0)
        r = sd_event_add_io(event, &session->monitor_source, session->monitor.fd, EPOLLIN,
                            session_on_exit, session);
    if (r < 0 || maintenance->stopping)
        return r < 0 ? r : -ESHUTDOWN;
    session->listed = true;
    /* The policy may have changed while the session was being opened, or the daemon was away. */
    session_apply_policy(session);
    return 0;
}

void maintenance_close(struct maintenance *maintenance, struct session *session,
                       struct close_waiter *waiter) {
    session->listed = false;
    session->owner = NULL;
    session->close_waiter = waiter;
    session->work_pending = WORK_CLOSE;
    session->monitor_source = sd_event_source_disable_unref(session->monitor_source);
    session->expiry_source = sd_event_source_disable_unref(session->expiry_source);
    session->maintenance = maintenance;
    session_notify(session->notifier, true);
}

void maintenance_close_attached(struct maintenance *maintenance, const struct peer *owner) {
    ARRAY_FOREACH (session, &maintenance->registry->sessions) {
        if ((*session)->owner != owner)
            continue;
        maintenance_close(maintenance, *session, NULL);
        maintenance_schedule(maintenance, *session);
    }
}

void maintenance_stop(struct maintenance *maintenance) {
    maintenance->stopping = true;
    ARRAY_FOREACH (session, &maintenance->registry->sessions) {
        if (!(*session)->listed || session_is_closing(*session))
            continue;
        session_close_for_stop(*session);
        maintenance_schedule(maintenance, *session);
    }
}

/* Uevents would need a netlink socket, which the sandbox denies; their count tells when to look. */
static bool maintenance_cpus_changed(struct maintenance *maintenance) {
    int64_t uevents = -1;

    if (file_read_int(AT_FDCWD, SYSFS_ROOT "/kernel/uevent_seqnum", &uevents) == 0 &&
        uevents == maintenance->uevents_seen)
        return false;
    maintenance->uevents_seen = uevents;

    uint64_t before = maintenance->cpus_seen;

    maintenance->cpus_seen = cpus_hotplug_hash();
    return maintenance->cpus_seen != before;
}

static int maintenance_on_tick(sd_event_source *source, uint64_t now, void *context) {
    struct maintenance *maintenance = context;
    unsigned work = maintenance_cpus_changed(maintenance) ? WORK_CHECK_HOTPLUG : 0;
    size_t count = maintenance->registry->sessions.count;

    for (size_t step = 0; step < count; step++) {
        struct session *session =
            maintenance->registry->sessions.items[(maintenance->tick_position + step) % count];

        if (!session->listed || session_state(session) != KPERF_STATE_RUNNING)
            continue;
        /* A target that turns non-dumpable and then exits would otherwise never be caught. */
        if (step < CHECKS_PER_TICK && session->kind == KPERF_KIND_COUNTING &&
            (session->queue.busy || !session_quick_access_check(session)))
            session->work_pending |= WORK_CHECK_ACCESS;
        if (step < CHECKS_PER_TICK && target_cgroups_are_gone(&session->ctx.target))
            session->work_pending |= WORK_CHECK_EXIT;
        if (work || session->work_pending)
            session_ask(session, work);
        else
            session_arm_tick(session);
    }
    maintenance->tick_position += CHECKS_PER_TICK;
    return 0;
}

static int maintenance_on_clock_change(sd_event_source *source, int fd, uint32_t events,
                                       void *context) {
    struct maintenance *maintenance = context;
    uint64_t expirations;

    /* This fails with ECANCELED, and the timer stays set. */
    (void)!read(fd, &expirations, sizeof(expirations));
    for (size_t i = 0; i < maintenance->registry->sessions.count; i++) {
        struct session *session = maintenance->registry->sessions.items[i];

        if (session->listed && session_note_clock(session))
            session_ask(session, WORK_SAVE);
    }
    return 0;
}

/* A timer that never expires, but is cancelled when the clock is set or the machine resumes. */
static int maintenance_watch_clock(struct maintenance *maintenance) {
    static const struct itimerspec never = {.it_value.tv_sec = INT64_MAX};
    CLEANUP(closep) int fd = timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK);

    if (fd < 0 ||
        timerfd_settime(fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL) < 0)
        return negative_errno();

    int r = sd_event_add_io(maintenance->event, &maintenance->clock_source, fd, EPOLLIN,
                            maintenance_on_clock_change, maintenance);

    if (r < 0)
        return r;
    fd = -1;
    sd_event_source_set_priority(maintenance->clock_source, SD_EVENT_PRIORITY_IMPORTANT);
    return sd_event_source_set_io_fd_own(maintenance->clock_source, true);
}

int maintenance_init(struct maintenance *maintenance, sd_event *event, struct jobs *jobs,
                     struct registry *registry) {
    *maintenance = (struct maintenance){.event = event, .jobs = jobs, .registry = registry};

    int r = sd_event_add_time_relative(event, &maintenance->tick_source, CLOCK_MONOTONIC, 0, 20000,
                                       maintenance_on_tick, maintenance);

    if (r < 0)
        return r;
    r = sd_event_source_set_enabled(maintenance->tick_source, SD_EVENT_OFF);
    return r < 0 ? r : maintenance_watch_clock(maintenance);
}

void maintenance_deinit(struct maintenance *maintenance) {
    sd_event_source_disable_unref(maintenance->tick_source);
    sd_event_source_disable_unref(maintenance->clock_source);
}
