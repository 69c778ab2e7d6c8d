#include "daemon/worker/server.h"

#include "daemon/worker/rpc/connection.h"
#include "daemon/worker/session/session.h"
#include "lib/base/clock.h"
#include "lib/target/attach_point.h"
#include "proto/varlink.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#define FD_RESERVE_MAX 2048
#define STOP_PATIENCE_US (UINT64_C(20) * 1000 * 1000)

int server_load_policy(const struct server *server, struct policy **policy, struct error *error) {
    int r = policy_load(server->policy_path, policy, error);

    if (r == -ENOENT && !server->policy_required) {
        *error = (struct error){0};
        r = policy_load(NULL, policy, error);
    }
    for (size_t i = 0; r == 0 && policy_warning(*policy, i); i++)
        log_message(LOG_WARNING, "%s", policy_warning(*policy, i));
    return r;
}

static void server_apply_totals(struct server *server) {
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++) {
        uint64_t limit = policy_total(server->policy, kind);

        atomic_store(&server->totals[kind].limit,
                     kind == QUOTA_FDS ? MIN(limit, server->fds_for_users) : limit);
    }
}

static void reload_run(struct job *job) {
    struct server *server = JOB_OWNER(job, struct server, reload.job);

    server->reload.error = (struct error){0};
    if (server_load_policy(server, &server->reload.policy, &server->reload.error) < 0)
        server->reload.policy = NULL;
}

static void reload_done(struct job *job) {
    struct server *server = JOB_OWNER(job, struct server, reload.job);
    struct reload *reload = &server->reload;

    if (reload->policy) {
        policy_free(server->policy);
        server->policy = TAKE_PTR(reload->policy);
        server_apply_totals(server);
        registry_apply_policy(&server->registry);
        ARRAY_FOREACH (connection, &server->connections)
            connection_apply_policy(*connection);
        log_message(LOG_INFO, "Reloaded the policy from %s.", server->policy_path);
    } else {
        log_message(LOG_ERR, "%s %s The old policy stays in force.", reload->error.cause,
                    reload->error.remedy);
    }
    reload->running = reload->again;
    reload->again = false;
    if (reload->running)
        jobs_submit(&server->jobs, job);
    else if (!server->stopping)
        sd_notify(0, "READY=1");
}

static int server_on_hangup(sd_event_source *source, const struct signalfd_siginfo *info,
                            void *context) {
    struct server *server = context;

    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now_ns() / NS_PER_US);
    server->reload.again = server->reload.running;
    if (!server->reload.running) {
        server->reload.running = true;
        server->reload.job = (struct job){.run = reload_run, .done = reload_done};
        jobs_submit(&server->jobs, &server->reload.job);
    }
    return 0;
}

/* Leaves at once, as if killed: detached sessions are already in the service manager's store. */
__attribute__((noreturn)) static void server_abandon(const char *why) {
    log_message(LOG_ERR, "%s", why);
    _exit(EXIT_FAILURE);
}

static int server_on_stop_overdue(sd_event_source *source, uint64_t now, void *context) {
    server_abandon("Exiting with work still stuck in the kernel.");
}

static int server_on_opener_gone(sd_event_source *source, int fd, uint32_t events, void *context) {
    server_abandon("The opener has died, and nothing can be opened without it.");
}

static int server_on_stop(sd_event_source *source, const struct signalfd_siginfo *info,
                          void *context) {
    struct server *server = context;

    if (server->stopping)
        return 0;
    server->stopping = true;
    sd_notify(0, "STOPPING=1");
    (void)sd_event_add_time_relative(server->event, NULL, CLOCK_MONOTONIC, STOP_PATIENCE_US, 0,
                                     server_on_stop_overdue, NULL);
    listener_deinit(&server->listener);
    for (size_t i = server->connections.count; i-- > 0;)
        connection_drop(server->connections.items[i]);
    registry_stop(&server->registry);
    return 0;
}

static bool kernel_mode_is_refused(void) {
    struct perf_event_attr attr = dummy_attr();

    attr.disabled = 1;
    attr.exclude_kernel = 0;

    CLEANUP(closep) int fd = event_open(&attr, 0, -1);

    return fd == -EACCES || fd == -EPERM;
}

int server_init(struct server *server, int opener_fd) {
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) < 0)
        return negative_errno();
    server->fds_for_users = files.rlim_cur - MIN(files.rlim_cur / 4, FD_RESERVE_MAX);
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        server->totals[kind].name = quota_name(kind);
    server_apply_totals(server);
    server->user_only = kernel_mode_is_refused();
    if (server->user_only)
        log_message(
            LOG_NOTICE,
            "Running without privileges: only what the kernel allows this user can be observed.");

    int r = sd_event_new(&server->event);

    if (r >= 0)
        r = sd_event_add_signal(server->event, NULL, SIGTERM, server_on_stop, server);
    if (r >= 0)
        r = sd_event_add_signal(server->event, NULL, SIGINT, server_on_stop, server);
    if (r >= 0)
        r = sd_event_add_signal(server->event, NULL, SIGHUP, server_on_hangup, server);
    if (r >= 0)
        r = sd_event_add_io(server->event, NULL, opener_fd, EPOLLHUP, server_on_opener_gone, NULL);
    if (r >= 0)
        r = sd_event_set_watchdog(server->event, true);
    if (r < 0)
        return r;
    r = decoder_new(&server->decoder);
    r = r ?: jobs_init(&server->jobs, server->event);
    r = r ?: registry_init(&server->registry, server);
    if (r < 0)
        return r;
    return listener_start(&server->listener, server);
}

int server_run(struct server *server) {
    sd_notify(0, "READY=1");
    while (!server->stopping || !jobs_idle(&server->jobs)) {
        int r = sd_event_run(server->event, UINT64_MAX);

        if (r == -ENOMEM || r == -EINTR)
            clock_sleep_ns(10 * NS_PER_MS);
        else if (r < 0)
            server_abandon("The event loop has failed.");
    }
    return EXIT_SUCCESS;
}

void server_deinit(struct server *server) {
    listener_deinit(&server->listener);
    registry_deinit(&server->registry);
    for (size_t i = 0; i < server->users.capacity; i++)
        while (server->users.slots[i].value)
            user_free(table_pointer(server->users.slots[i].value));
    table_deinit(&server->users);
    array_deinit(&server->connections);
    server_rest(server);
    jobs_deinit(&server->jobs);
    decoder_free(server->decoder);
    policy_free(server->policy);
    sd_event_unref(server->event);
}

void server_stay_warm(struct server *server) {
    struct perf_event_attr attr = dummy_attr();
    int none = -1;

    if (atomic_load(&server->warm_fd) >= 0)
        return;
    attr.disabled = 1;

    CLEANUP(closep) int fd = event_open(&attr, 0, -1);

    if (fd >= 0 && atomic_compare_exchange_strong(&server->warm_fd, &none, fd))
        fd = -1;
}

void server_rest(struct server *server) {
    int fd = atomic_exchange(&server->warm_fd, -1);

    closep(&fd);
}
