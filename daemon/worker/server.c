#include "daemon/worker/server.h"

#include <inttypes.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

#define STOP_TIMEOUT_US (UINT64_C(20) * 1000 * 1000)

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

static void reload_run(struct job *job) {
    struct server *server = CONTAINER_OF(job, struct server, reload.job);

    server->reload.error = (struct error){0};
    if (server_load_policy(server, &server->reload.policy, &server->reload.error) < 0)
        server->reload.policy = NULL;
}

static void reload_done(struct job *job) {
    struct server *server = CONTAINER_OF(job, struct server, reload.job);
    struct reload *reload = &server->reload;

    if (reload->policy) {
        users_set_policy(&server->service.users, TAKE_PTR(reload->policy));
        maintenance_apply_policy(&server->service.maintenance);
        connections_apply_policy(&server->connections);
        log_message(LOG_INFO, "Reloaded the policy from %s.", server->policy_path);
    } else {
        log_message(LOG_ERR, "%s %s The old policy stays in force.", reload->error.cause,
                    reload->error.remedy);
    }
    reload->running = reload->again;
    reload->again = false;
    if (reload->running)
        jobs_submit(&server->service.jobs, job);
    else if (!server->service.maintenance.stopping)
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
        jobs_submit(&server->service.jobs, &server->reload.job);
    }
    return 0;
}

/* Leaves at once, as if killed: detached sessions are already in the service manager's store. */
__attribute__((noreturn)) static void server_abort(const char *why) {
    log_message(LOG_ERR, "%s", why);
    _exit(EXIT_FAILURE);
}

static int server_on_stop_overdue(sd_event_source *source, uint64_t now, void *context) {
    server_abort("Exiting with work still stuck in the kernel.");
}

static int server_on_opener_gone(sd_event_source *source, int fd, uint32_t events, void *context) {
    server_abort("The opener has died, and nothing can be opened without it.");
}

static int server_on_stop(sd_event_source *source, const struct signalfd_siginfo *info,
                          void *context) {
    struct server *server = context;

    if (server->service.maintenance.stopping)
        return 0;
    sd_notify(0, "STOPPING=1");
    (void)sd_event_add_time_relative(server->event, NULL, CLOCK_MONOTONIC, STOP_TIMEOUT_US, 0,
                                     server_on_stop_overdue, NULL);
    listener_deinit(&server->listener);
    connections_drop(&server->connections);
    maintenance_stop(&server->service.maintenance);
    return 0;
}

static int server_after_dispatch(sd_event_source *source, void *context) {
    struct server *server = context;
    uint64_t now = clock_now_ns();

    if (now - server->priorities_refreshed_at < FAIRNESS_HALF_LIFE_NS)
        return 0;
    server->priorities_refreshed_at = now;
    connections_refresh_priorities(&server->connections);
    if (server->listener.source)
        fairness_refresh(server->listener.source, &server->listener.loop_time);
    return 0;
}

static int server_add_sources(struct server *server, int opener_fd) {
    for (const int *number = (const int[]){SIGTERM, SIGINT, SIGHUP, 0}; *number; number++) {
        int r = sd_event_add_signal(server->event, NULL, *number,
                                    *number == SIGHUP ? server_on_hangup : server_on_stop, server);

        if (r < 0)
            return r;
    }

    int r = sd_event_add_io(server->event, NULL, opener_fd, EPOLLHUP, server_on_opener_gone, NULL);

    if (r < 0)
        return r;
    r = sd_event_add_post(server->event, NULL, server_after_dispatch, server);
    return r < 0 ? r : sd_event_set_watchdog(server->event, true);
}

static int service_init(struct service *service, sd_event *event, struct policy *policy) {
    int r = users_init(&service->users, event, policy);

    if (r < 0)
        return r;
    if (service->users.user_only)
        log_message(
            LOG_NOTICE,
            "Running without privileges: only what the kernel allows this user can be observed.");
    r = jobs_init(&service->jobs, event);
    if (r < 0)
        return r;
    r = registry_init(&service->registry);
    if (r < 0)
        return r;
    return maintenance_init(&service->maintenance, event, &service->jobs, &service->registry);
}

int server_init(struct server *server, int opener_fd, struct error *error) {
    struct policy *policy;
    int r = sd_event_new(&server->event);

    if (r < 0)
        return r;
    r = server_add_sources(server, opener_fd);
    if (r < 0)
        return r;
    r = server_load_policy(server, &policy, error);
    if (r < 0)
        return r;
    r = service_init(&server->service, server->event, policy);
    if (r < 0)
        return r;
    r = connections_init(&server->connections, &server->service);
    return r < 0 ? r : listener_start(&server->listener, &server->connections);
}

int server_run(struct server *server) {
    sd_notify(0, "READY=1");
    while (!server->service.maintenance.stopping || !jobs_idle(&server->service.jobs)) {
        int r = sd_event_run(server->event, UINT64_MAX);

        if (r == -ENOMEM || r == -EINTR)
            clock_sleep_ns(10 * NS_PER_MS);
        else if (r < 0)
            server_abort("The event loop has failed.");
    }
    return EXIT_SUCCESS;
}

void server_deinit(struct server *server) {
    listener_deinit(&server->listener);
    connections_deinit(&server->connections);
    maintenance_deinit(&server->service.maintenance);
    registry_deinit(&server->service.registry);
    users_deinit(&server->service.users);
    jobs_deinit(&server->service.jobs);
    sd_event_unref(server->event);
}
