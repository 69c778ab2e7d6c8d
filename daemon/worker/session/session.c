#include "daemon/worker/session/session.h"

#include "daemon/worker/probe/probes.h"
#include "lib/base/clock.h"
#include "proto/varlink.h"

#include <poll.h>
#include <sys/eventfd.h>

#define QUICK_PROCESSES_MAX 16
#define QUICK_READ_NS (500 * NS_PER_US)

void session_notify(struct session_notifier *notifier, bool state_changed) {
    atomic_fetch_add(&notifier->changes, state_changed);
    eventfd_write(notifier->fd, 1);
}

void session_wake(struct session_ctx *ctx) {
    struct session *session = CONTAINER_OF(ctx, struct session, ctx);

    atomic_fetch_add(&session->wakes, 1);
    session_notify(session->notifier, false);
}

struct session *session_new(struct session_notifier *notifier, struct symbolizer_client *symclient,
                            struct grant *grant) {
    struct session *session = malloc(sizeof(*session));

    if (session)
        *session = (struct session){
            .notifier = notifier,
            .grant = grant_ref(grant),
            .fd_charge.quota = grant->engine.fds,
            .ctx = {.quotas = &grant->engine,
                    .symclient = symclient,
                    .target.creds = &grant->creds,
                    .warnings = WARNINGS_INIT,
                    .wake = session_wake},
            .monitor = TARGET_MONITOR_NONE,
            .stored = FDSTORE_ENTRY_NONE,
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .keep_ns = UINT64_MAX,
        };
    return session;
}

void session_release(struct session *session, bool suspend) {
    if (suspend)
        session_save_for_exit(session);
    else
        fdstore_discard(&session->stored);
    if (session->priv && suspend)
        session->ops->suspend(session->priv);
    else if (session->priv)
        session->ops->close(session->priv);
    session->priv = NULL;
    fdstore_deinit(&session->stored);
    if (!suspend)
        probes_remove(&session->ctx);
    target_monitor_deinit(&session->monitor);
    target_deinit(&session->ctx.target);
    charge_deinit(&session->fd_charge);
    if (session->has_id && !suspend) {
        CLEANUP(broker_answer_deinit) struct broker_answer answer = BROKER_ANSWER_NONE;

        /* By the time that the client hears, it can open another on any connection. */
        (void)!broker_call((struct control_request){REQUEST_CLOSE_SESSION, .id = session->id},
                           BROKER_TIMEOUT_MS, &answer);
    }
    session->has_id = false;
}

void session_free(struct session *session) {
    topology_deinit(&session->ctx.topology);
    event_list_deinit(&session->ctx.events);
    event_list_deinit(&session->ctx.sources);
    warnings_deinit(&session->ctx.warnings);
    grant_unref(session->grant);
    free(session->denial);
    free(session->name);
    free(session->target_text);
    free(session);
}

enum kperf_state session_state(struct session *session) {
    LOCK_SCOPE(&session->lock);

    return session->state;
}

static uint64_t elapsed_at(const struct session *session, uint64_t now) {
    return session->elapsed_ns +
           (session->state == KPERF_STATE_RUNNING ? now - session->resumed_at : 0);
}

uint64_t session_elapsed_ns(struct session *session) {
    LOCK_SCOPE(&session->lock);

    return elapsed_at(session, clock_now_ns());
}

bool session_note_clock(struct session *session) {
    LOCK_SCOPE(&session->lock);

    if (session->state != KPERF_STATE_RUNNING || !session_times_note_clock(&session->times))
        return false;
    if (session->times.clocks_lost)
        warnings_add(&session->ctx.warnings, "clockChanges",
                     "The clock was set, or the machine suspended, more than %d times, so the "
                     "wall-clock times from before those are wrong. Reset the session.",
                     SESSION_CLOCKS_MAX - 1);
    return true;
}

uint64_t session_expiry(struct session *session) {
    LOCK_SCOPE(&session->lock);

    if (!session->detached || !state_has_ended(session->state))
        return UINT64_MAX;
    return session->touched_at + MIN(session->keep_ns, UINT64_MAX - session->touched_at);
}

static void session_enter_state(struct session *session, enum kperf_state state, uint64_t when) {
    pthread_mutex_lock(&session->lock);
    session->elapsed_ns = elapsed_at(session, when);
    if (state == KPERF_STATE_RUNNING)
        session_times_start(&session->times, when);
    else if (session->state == KPERF_STATE_RUNNING)
        session->times.stopped_at = when;
    else if (!session->times.clock_count)
        session_times_reset(&session->times, false, when);
    session->state = state;
    session->resumed_at = session->touched_at = when;
    pthread_mutex_unlock(&session->lock);
    atomic_fetch_add(&session->notifier->changes, 1);
    session_wake(&session->ctx);
}

void session_set_state(struct session *session, enum kperf_state state) {
    session_enter_state(session, state, clock_now_ns());
}

static void session_touch(struct session *session) {
    LOCK_SCOPE(&session->lock);

    session->touched_at = clock_now_ns();
}

/*
 * A user who has left a group connects without it, and may then only stop and close what the group
 * allowed. What a reload has revoked stays readable with the groups that collected it.
 */
int session_check_reader(const struct session *session, const struct peer *peer,
                         struct error *error) {
    unsigned missing = session_missing_rights(session, peer_rights(peer));

    if (!missing || (peer->grant && grant_has_groups_of(peer->grant, session->grant)))
        return 0;
    return error_set(error, ERROR_PERMISSION_DENIED,
                     "Close it, or connect with the groups that you had when you started it.",
                     "Session %s was collected with the right '%s', which you do not have.",
                     session->id_text, right_name((enum right)(missing & -missing)));
}

enum right session_system_right(const struct session *session) {
    return session->kind == KPERF_KIND_COUNTING ? RIGHT_SYSTEM_COUNT : RIGHT_SYSTEM_SAMPLE;
}

unsigned session_missing_rights(const struct session *session, unsigned rights) {
    return session->ctx.access.used &
           ~(rights | (rights & session_system_right(session) ? RIGHT_OWN : 0));
}

int session_check_has_samples(const struct session *session, struct error *error) {
    if (session->ops->read_samples)
        return 0;
    return error_set(error, ERROR_INVALID_STATE,
                     "Read its counts, or start a session with --sample.",
                     "Session %s counts, and has no samples.", session->id_text);
}

/* Stops for good, and keeps what has been collected. */
static void session_end(struct session *session, enum kperf_state state) {
    uint64_t now = clock_now_ns();
    struct error error = {0};

    if (session->state == KPERF_STATE_RUNNING && session->ops->stop(session->priv, &error) < 0) {
        /* The session stays as it is, and the next call on it tries again. */
        log_message(LOG_WARNING, "Could not end session %s. %s", session->id_text, error.cause);
        return;
    }
    session_enter_state(session, state, now);
    session->ops->finish(session->priv);
    target_monitor_end(&session->monitor);
    session_save(session);
    probes_remove(&session->ctx);
}

/* Samples are checked one process at a time as they come in; counts can't be told apart. */
static bool session_needs_checking(const struct session *session) {
    return session->kind == KPERF_KIND_COUNTING && session->state == KPERF_STATE_RUNNING &&
           !session->ctx.target.any_process;
}

bool session_quick_access_check(const struct session *session) {
    return !session_needs_checking(session) ||
           (session->monitor.processes.count <= QUICK_PROCESSES_MAX &&
            target_monitor_check_quickly(&session->monitor, &session->grant->creds));
}

static int session_check_access(struct session *session) {
    struct error denial = {0};
    int r = session_quick_access_check(session)
                ? 0
                : target_monitor_check(&session->monitor, &session->grant->creds, &denial);

    if (r != -EACCES)
        return r;
    session->withheld = true;
    warnings_add(&session->ctx.warnings, "revoked",
                 "The session was ended, and its counts are withheld. %s", denial.cause);
    session->denial = malloc(sizeof(denial));
    if (session->denial)
        *session->denial = denial;
    session_end(session, KPERF_STATE_REVOKED);
    return 0;
}

static void session_check_cgroups(struct session *session) {
    bool all_gone = target_cgroups_are_gone(&session->ctx.target);

    ARRAY_FOREACH (cgroup, &session->ctx.target.cgroups) {
        if (target_cgroup_is_gone(cgroup)) {
            warnings_add(&session->ctx.warnings, "cgroupRemoved",
                         "The cgroup %.200s has been removed, as when its unit stops or restarts. "
                         "A new one of that name is not observed: start another session.",
                         cgroup->name);
            break;
        }
    }
    if (all_gone)
        session_end(session, KPERF_STATE_FINISHED);
}

static void session_check_exit(struct session *session) {
    struct target_monitor *monitor = &session->monitor;

    if (!state_has_ended(session->state))
        session_check_cgroups(session);
    if (monitor->fd < 0 || state_has_ended(session->state))
        return;
    if (monitor->tree_exit_events.points.count && monitor->tree_exit_ring.page &&
        poll(&(struct pollfd){.fd = monitor->fd, .events = POLLIN}, 1, 0) == 0)
        return;

    bool alive = target_monitor_update(monitor, &session->grant->creds);

    if (monitor->detached)
        warnings_add(
            &session->ctx.warnings, "privilegedExec",
            "A target ran a setuid, capability-bearing or unreadable program, and the kernel "
            "stopped observing it there. What it did afterwards is missing.");
    if (!alive)
        session_end(session, KPERF_STATE_FINISHED);
}

static int session_check_hotplug(struct session *session) {
    struct topology *topology = &session->ctx.topology;
    CLEANUP(freep) struct cpu_place *before = calloc(topology->places.count + 1, sizeof(*before));
    size_t known = topology->places.count;
    bool returned = false;

    if (!before)
        return -ENOMEM;
    memcpy(before, topology->places.items, known * sizeof(*before));

    int r = topology_refresh(topology, SYSFS_ROOT);

    CPUS_FOREACH (cpu, &topology->online) {
        if (r < 0 || ((size_t)cpu < known &&
                      before[cpu].hotplug_seq == topology_place(topology, cpu).hotplug_seq))
            continue;
        returned = true;
        if (session->ops->cpu_returned(session->priv, cpu) < 0)
            warnings_add(&session->ctx.warnings, "cpuLost",
                         "CPU %d came online, but could not be observed again.", cpu);
    }
    if (returned)
        session_save(session);
    return r;
}

int session_start(struct session *session, struct error *error) {
    session_check_exit(session);
    if (session->state == KPERF_STATE_RUNNING)
        return 0;
    if (session->state == KPERF_STATE_FINISHED)
        return error_set(error, ERROR_INVALID_STATE, "Read it, close it, and start another.",
                         "Session %s has finished: its targets have exited.", session->id_text);
    if (session->state == KPERF_STATE_REVOKED)
        return error_set(error, ERROR_PERMISSION_DENIED, "See its warnings for why, and close it.",
                         "Session %s was ended, and cannot be resumed.", session->id_text);

    /* Straight after the open, the topology is still fresh. */
    int r = session->touched_at ? session_check_hotplug(session) : 0;

    if (r < 0)
        return r;
    r = session->ops->start(session->priv, error);
    if (r < 0)
        return r;
    session_set_state(session, KPERF_STATE_RUNNING);
    session_save(session);
    return 0;
}

int session_stop(struct session *session, struct error *error) {
    session_check_exit(session);

    int r = session_check_access(session);
    uint64_t now = clock_now_ns();

    if (r < 0 || session->state != KPERF_STATE_RUNNING)
        return r;
    r = session->ops->stop(session->priv, error);
    if (r < 0)
        return r;
    session_enter_state(session, KPERF_STATE_STOPPED, now);
    session_save(session);
    return 0;
}

int session_reset(struct session *session, struct error *error) {
    int r = session->ops->reset(session->priv, error);

    if (r < 0)
        return r;
    pthread_mutex_lock(&session->lock);
    session->elapsed_ns = 0;
    session->resumed_at = clock_now_ns();
    session_times_reset(&session->times, session->state == KPERF_STATE_RUNNING,
                        session->resumed_at);
    pthread_mutex_unlock(&session->lock);
    warnings_remove(&session->ctx.warnings, "clockChanges");
    session_save(session);
    return 0;
}

int session_read_counts(struct session *session, enum kperf_per per, bool quickly,
                        struct counts_pages *pages, struct error *error) {
    const struct session_ops *ops = session->ops;

    uint64_t began = clock_now_ns();

    if (quickly &&
        (session->reads_slowly || !ops->reads_quickly || !ops->reads_quickly(session->priv)))
        return -EWOULDBLOCK;
    if (!quickly)
        session_check_exit(session);

    enum kperf_per key = per == KPERF_PER_DEFAULT ? session->ctx.per : per;
    CLEANUP(count_table_deinit)
    struct count_table rows = count_table_init(aggr_mode_for(key), &session->ctx.topology,
                                               session->ctx.events.events.count);

    rows.at_once = quickly;

    int r = session->withheld ? 0 : ops->read_counts(session->priv, &rows, error);

    if (quickly && r == -EWOULDBLOCK)
        return r;
    /* A read visits every inherited event, and only the time it takes tells how many. */
    session->reads_slowly = clock_now_ns() - began > QUICK_READ_NS;
    /* The check comes after the read, so that it covers all that was read. */
    if (r == 0 && quickly && !session_quick_access_check(session))
        return -EWOULDBLOCK;
    if (r == 0 && !quickly)
        r = session_check_access(session);
    if (session->withheld)
        return error_set(
            error, ERROR_PERMISSION_DENIED,
            "Close the session. Counting such a process needs the right 'system-count'.",
            "The counts are withheld: a target changed its ids or stopped being dumpable while it "
            "was counted.");
    if (r == -E2BIG)
        return error_set(error, ERROR_CANNOT_SPLIT, "Choose a coarser key.",
                         "That would be more than %d counts.", COUNT_TABLE_MAX);
    if (r < 0)
        return r;
    session_touch(session);
    pages->counts = (struct kperf_counts){
        .per = key, .state = session->state, .elapsed_ns = session_elapsed_ns(session)};
    r = session_warnings(session, &pages->counts.warnings, &pages->counts.warning_count,
                         &pages->arena);
    if (r < 0)
        return r;
    return counts_pages_fill(pages, &session->ctx, &rows, session->monitor.detached, error);
}

bool session_holds_few_samples(const struct session *session) {
    return !session->queue.jobs && session->ops->holds_few_samples(session->priv);
}

int session_read_samples(struct session *session, struct samples_call *call, struct error *error) {
    if (call->first)
        session_check_exit(session);
    session_touch(session);
    call->state = session->state;
    return session->ops->read_samples(session->priv, call, error);
}

void session_do_work(struct session *session, unsigned work) {
    if (work & WORK_CLOSE) {
        session_release(session, work & WORK_SUSPEND);
        return;
    }
    if (work & WORK_SAVE)
        session_save(session);
    if (work & WORK_CHECK_ACCESS)
        (void)session_check_access(session);
    if (work & WORK_CHECK_EXIT)
        session_check_exit(session);
    if (work & WORK_REVOKE && !state_has_ended(session->state)) {
        warnings_add(&session->ctx.warnings, "revoked",
                     "The session was ended because the policy no longer allows it. What it had "
                     "collected can still be read.");
        session_end(session, KPERF_STATE_REVOKED);
    }
    if (work & WORK_CHECK_HOTPLUG && session->state == KPERF_STATE_RUNNING)
        (void)session_check_hotplug(session);
}
