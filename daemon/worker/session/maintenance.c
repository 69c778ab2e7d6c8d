/* Decides when a session has a chore to do: an exit, a CPU's return, a new policy, its end. */
#include "daemon/worker/rpc/connection.h"
#include "daemon/worker/server.h"
#include "daemon/worker/session/session.h"
#include "lib/base/clock.h"
#include "lib/base/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define TICK_US 200000
#define CHECKS_PER_TICK 128

static bool session_is_closing(const struct session *session) {
    return (session->chores | session->chores_due) & CHORE_CLOSE;
}

static void session_ask(struct session *session, unsigned chores) {
    session->chores_due |= chores;
    registry_settle(session->registry, session);
}

static void chores_run(struct job *job) {
    struct session *session = JOB_OWNER(job, struct session, chore_job);

    session_do_chores(session, session->chores);
}

static void chores_done(struct job *job) {
    struct session *session = JOB_OWNER(job, struct session, chore_job);
    struct connection *closer = session->closer;
    enum kperf_state state = session_state(session);

    if (!(session->chores & CHORE_CLOSE)) {
        /* Collection that is not allowed and will not stop is closed. */
        if (session->chores & CHORE_REVOKE &&
            (state == KPERF_STATE_RUNNING || state == KPERF_STATE_STOPPED))
            registry_close(session->registry, session, closer);
        session->chores = 0;
        registry_settle(session->registry, session);
        return;
    }
    registry_remove(session->registry, session);
    session_free(session);
    if (closer) {
        call_finish(closer, 0);
        connection_advance(closer);
    }
}

static int session_on_exit(sd_event_source *source, int fd, uint32_t events, void *context) {
    session_ask(context, CHORE_UPDATE);
    return 0;
}

static int session_on_expiry(sd_event_source *source, uint64_t now, void *context) {
    struct session *session = context;

    if (session_expiry(session) <= clock_now_ns()) {
        log_message(LOG_INFO, "Discarding session %s of uid %u: it ended, and has gone unread.",
                    session->id_text, session->credentials.uid);
        registry_close(session->registry, session, NULL);
    }
    registry_settle(session->registry, session);
    return 0;
}

static void session_arm(struct session *session) {
    struct registry *registry = session->registry;
    enum kperf_state state = session_state(session);
    bool live = state == KPERF_STATE_RUNNING || state == KPERF_STATE_STOPPED;
    uint64_t expiry = session_expiry(session);

    if (session->monitor_source)
        sd_event_source_set_enabled(
            session->monitor_source,
            live && !session->chores && !session->chores_due ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
    sd_event_source_set_time(session->expiry_source,
                             expiry == UINT64_MAX ? UINT64_MAX : expiry / NS_PER_US + 1);
    sd_event_source_set_enabled(session->expiry_source,
                                expiry == UINT64_MAX ? SD_EVENT_OFF : SD_EVENT_ONESHOT);
    if (state == KPERF_STATE_RUNNING &&
        sd_event_source_get_enabled(registry->tick_source, NULL) <= 0) {
        sd_event_source_set_time_relative(registry->tick_source, TICK_US);
        sd_event_source_set_enabled(registry->tick_source, SD_EVENT_ONESHOT);
    }
}

static void session_log_objection(struct session *session) {
    CLEANUP(freep) struct error *objection = TAKE_PTR(session->objection);

    if (objection)
        log_audit(&session->ctx.user->log_limit,
                  &(struct audit){"revoke", session->credentials.uid, 0, session->id_text,
                                  session->target_text, .refusal = objection});
}

void registry_settle(struct registry *registry, struct session *session) {
    struct jobs *jobs = &registry->server->jobs;
    struct job *job = &session->chore_job;
    bool closes = session->chores_due & CHORE_CLOSE;

    if (!session->turn.taken)
        session_log_objection(session);
    /* The close goes last: the jobs before it still point to the session. */
    if (session->chores_due && !session->chores &&
        (closes ? !session->turn.jobs : session->listed)) {
        *job = (struct job){session->ctx.user, &session->turn, closes ? LANE_CLOSES : LANE_CHORES,
                            .run = chores_run, .done = chores_done};
        session->chores = session->chores_due;
        session->chores_due = 0;
        jobs_submit(jobs, job);
    }
    /* A user whose jobs are all stuck must not be able to put these off. */
    if (job->waiting && !session_is_closing(session) &&
        (session->chores | session->chores_due) & (CHORE_CHECK | CHORE_REVOKE)) {
        session->chores |= session->chores_due;
        session->chores_due = 0;
        jobs_expedite(jobs, job);
    }
    if (session->listed)
        session_arm(session);
}

/* Whether the policy still allows all that the session relies on. */
static bool session_is_allowed(struct session *session) {
    struct session_ctx *ctx = &session->ctx;
    unsigned rights = user_apply_policy(ctx->user, &session->credentials);
    unsigned system =
        session->kind == KPERF_KIND_COUNTING ? RIGHT_SYSTEM_COUNT : RIGHT_SYSTEM_SAMPLE;

    pthread_mutex_lock(&session->lock);
    session->keep_ns = atomic_load(&ctx->user->quotas[QUOTA_KEEP_NS].limit);
    pthread_mutex_unlock(&session->lock);
    if (!(rights & system))
        ctx->target.any_process = false;
    return !(ctx->access.used & ~(rights | (rights & system ? RIGHT_OWN : 0)));
}

static void session_apply_policy(struct session *session) {
    static const struct error refusal = {ERROR_PERMISSION_DENIED,
                                         .cause = "The policy no longer allows it."};
    enum kperf_state state = session_state(session);

    if (session_is_allowed(session) || state_has_ended(state))
        return;
    session->chores_due |= CHORE_REVOKE;
    log_audit(&session->ctx.user->log_limit,
              &(struct audit){"revoke", session->credentials.uid, 0, session->id_text,
                              session->target_text, .refusal = &refusal});
}

void registry_apply_policy(struct registry *registry) {
    ARRAY_FOREACH (session, &registry->sessions) {
        if (!(*session)->listed)
            continue;
        session_apply_policy(*session);
        registry_settle(registry, *session);
    }
}

static void session_close_for_stop(struct session *session) {
    registry_close(session->registry, session, NULL);
    if (session->detached && fdstore_available())
        session->chores_due |= CHORE_SUSPEND;
}

int registry_admit(struct registry *registry, struct session *session) {
    sd_event *event = registry->server->event;
    int r = sd_event_add_time(event, &session->expiry_source, CLOCK_MONOTONIC, UINT64_MAX, 0,
                              session_on_expiry, session);

    if (r >= 0 && session->monitor.fd >= 0)
        r = sd_event_add_io(event, &session->monitor_source, session->monitor.fd, EPOLLIN,
                            session_on_exit, session);
    if (r < 0 || registry->server->stopping)
        return r < 0 ? r : -ESHUTDOWN;
    session->listed = true;
    /* The policy may have changed while the session was being opened, or the daemon was away. */
    session_apply_policy(session);
    return 0;
}

void registry_close(struct registry *registry, struct session *session, struct connection *closer) {
    session->listed = false;
    session->owner = NULL;
    session->closer = closer;
    session->chores_due = CHORE_CLOSE;
    session->monitor_source = sd_event_source_disable_unref(session->monitor_source);
    session->expiry_source = sd_event_source_disable_unref(session->expiry_source);
    atomic_fetch_add(&registry->changes, 1);
    registry_wake(registry);
}

void registry_close_attached(struct registry *registry, const struct connection *connection) {
    ARRAY_FOREACH (session, &registry->sessions) {
        if ((*session)->owner != connection)
            continue;
        registry_close(registry, *session, NULL);
        registry_settle(registry, *session);
    }
}

void registry_stop(struct registry *registry) {
    ARRAY_FOREACH (session, &registry->sessions) {
        if (!(*session)->listed || session_is_closing(*session))
            continue;
        session_close_for_stop(*session);
        registry_settle(registry, *session);
    }
}

/* A CPU's topology directory is made anew each time that it comes online. */
static uint64_t cpus_digest(void) {
    char text[4096];
    struct cpus online;
    uint64_t digest = 0;

    if (file_read_line(AT_FDCWD, SYSFS_ROOT "/devices/system/cpu/online", text, sizeof(text)) < 0 ||
        cpus_parse(text, &online) < 0)
        return 0;
    CPUS_FOREACH (cpu, &online) {
        struct stat info = {0};

        snprintf(text, sizeof(text), SYSFS_ROOT "/devices/system/cpu/cpu%d/topology", cpu);
        (void)stat(text, &info);
        digest = hash_bytes(digest, &info.st_ino, sizeof(info.st_ino));
    }
    return digest;
}

/* Uevents would need a netlink socket, which the sandbox denies; their count tells when to look. */
static bool registry_cpus_changed(struct registry *registry) {
    int64_t uevents = -1;

    if (file_read_int(AT_FDCWD, SYSFS_ROOT "/kernel/uevent_seqnum", &uevents) == 0 &&
        uevents == registry->uevents_seen)
        return false;
    registry->uevents_seen = uevents;

    uint64_t before = registry->cpus_seen;

    registry->cpus_seen = cpus_digest();
    return registry->cpus_seen != before;
}

int registry_on_tick(sd_event_source *source, uint64_t now, void *context) {
    struct registry *registry = context;
    unsigned chores = registry_cpus_changed(registry) ? CHORE_CPUS : 0;
    size_t count = registry->sessions.count;

    for (size_t step = 0; step < count; step++) {
        struct session *session =
            registry->sessions.items[(registry->tick_position + step) % count];

        if (!session->listed || session_state(session) != KPERF_STATE_RUNNING)
            continue;
        /* A target that turns non-dumpable and then exits would otherwise never be caught. */
        if (step < CHECKS_PER_TICK && session->kind == KPERF_KIND_COUNTING &&
            (session->turn.taken || !session_plainly_owned(session)))
            session->chores_due |= CHORE_CHECK;
        if (chores || session->chores_due || sd_event_source_get_enabled(source, NULL) <= 0)
            session_ask(session, chores);
    }
    registry->tick_position += CHECKS_PER_TICK;
    return 0;
}
