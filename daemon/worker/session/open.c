/* From a request to an open session: its target and events, held against the caller's rights. */
#include "daemon/worker/session/session.h"

#include "daemon/worker/probe/probes.h"
#include "daemon/worker/stat/self_read.h"
#include "lib/target/event_spec.h"
#include "lib/target/open_need.h"

#include <stdio.h>

#define CHOOSE_TARGET "Give processes (-p, -t or a command), cgroups (-G, --unit) or CPUs (-a, -C)."

static int choose_kind_of_target(struct target *target, const struct open_request *request,
                                 struct error *error) {
    bool tasks = request->pids.count || request->tids.count;
    bool cgroups = request->cgroups.count || request->units.count;

    if (tasks && (cgroups || request->all_cpus))
        return error_set(error, ERROR_INVALID_ARGUMENT, CHOOSE_TARGET,
                         "Processes cannot be combined with cgroups or with all CPUs.");
    if (!tasks && !cgroups && !request->all_cpus && !request->cpus)
        return error_set(error, ERROR_INVALID_ARGUMENT, CHOOSE_TARGET,
                         "There is nothing to observe.");
    if (request->on_exec && !tasks)
        return error_set(error, ERROR_INVALID_ARGUMENT, "Name the process that is to exec.",
                         "Only a process can be started at its exec.");
    target->kind = tasks ? TARGET_TASKS : cgroups ? TARGET_CGROUPS : TARGET_SYSTEM;
    target->awaits_exec = request->on_exec;
    return 0;
}

/* Why a list of CPUs cannot be used, or NULL. */
static const char *cpus_problem(const char *text, const struct topology *topology,
                                struct cpus *cpus) {
    int r = cpus_parse(text, cpus);

    if (r == -EINVAL || (r == 0 && !cpus_count(cpus)))
        return "is not a list of CPUs";

    struct cpus usable = *cpus;

    cpus_intersect(&usable, &topology->present);
    if (r < 0 || cpus_count(&usable) < cpus_count(cpus))
        return "names a CPU that this machine does not have";
    cpus_intersect(&usable, &topology->online);
    return cpus_count(&usable) ? NULL : "names only CPUs that are offline";
}

static int choose_cpus(struct session_ctx *ctx, const char *text, struct error *error) {
    CLEANUP(buffer_deinit) struct buffer online = {0};
    const char *denial = text ? cpus_problem(text, &ctx->topology, &ctx->target.cpus) : NULL;

    ctx->target.cpus_given = text != NULL;
    if (!text)
        ctx->target.cpus = ctx->topology.present;
    if (!denial)
        return 0;

    int r = error_set(error, ERROR_INVALID_CPU, "", "'%.100s' %s.", text, denial);

    cpus_format(&ctx->topology.online, &online);
    error_remedy(error, "Write numbers and ranges, as in 0-3,8. The CPUs that are online: %s.",
                 buffer_cstring(&online) ?: "?");
    return r;
}

static int choose_tasks(struct session *session, const struct open_request *request,
                        struct error *error) {
    struct session_ctx *ctx = &session->ctx;
    int r = 0;

    /* Reading in process takes `own`, but that never covers a task of root's. */
    ctx->target.any_process = (!request->self_pid || ctx->target.creds->uid == 0) &&
                              ctx->access.held & session_system_right(session);

    for (size_t i = 0; i < request->pids.count && r == 0; i++)
        r = target_add_task(&ctx->target, request->pids.items[i], false, error);
    for (size_t i = 0; i < request->tids.count && r == 0; i++)
        r = target_add_task(&ctx->target, request->tids.items[i], true, error);
    if (r < 0 || ctx->target.any_process)
        return r;
    return access_require(&ctx->access, RIGHT_OWN, "Observing your own processes", error);
}

/* On cgroup2 the controller reaches below the root only once the root has enabled any other. */
static int check_cgroups(const struct target *target, const struct topology *topology,
                         struct error *error) {
    struct perf_event_attr attr = dummy_attr();

    if (target->kind != TARGET_CGROUPS ||
        target_try(target, &attr, cpus_next(&topology->online, 0)) != -ENOENT)
        return 0;
    return error_set(error, ERROR_UNSUPPORTED,
                     "Have the administrator enable a controller, such as +pids, in the root's "
                     "cgroup.subtree_control.",
                     "The cgroup '%s' has no perf_event controller.",
                     target->cgroups.items[0].name);
}

static int choose_system_wide(struct session *session, const struct open_request *request,
                              struct error *error) {
    struct session_ctx *ctx = &session->ctx;
    const char *noun = ctx->target.kind == TARGET_CGROUPS ? "a cgroup" : "whole CPUs";
    char what[64];

    if (ctx->access.confined)
        return error_set(
            error, ERROR_PERMISSION_DENIED,
            "Name processes in your own namespaces, or ask from outside.",
            "From a container or a sandbox, %s cannot be observed: that would reach outside it.",
            noun);
    snprintf(what, sizeof(what), "%s %s",
             session->kind == KPERF_KIND_COUNTING ? "Counting on" : "Sampling", noun);
    ctx->target.any_process = true;

    int r = access_require(&ctx->access, session_system_right(session), what, error);

    for (size_t i = 0; i < request->cgroups.count && r == 0; i++)
        r = target_add_cgroups(&ctx->target, request->cgroups.items[i], error);
    for (size_t i = 0; i < request->units.count && r == 0; i++)
        r = target_add_unit(&ctx->target, request->units.items[i], error);
    if (r < 0)
        return r;
    r = charge_add(&session->fd_charge, ctx->target.cgroups.count, error);
    return r < 0 ? r : check_cgroups(&ctx->target, &ctx->topology, error);
}

/* Anywhere else, a pinned or exclusive event would leave other users no counter at all. */
static int check_pinned_target(struct session_ctx *ctx, const struct event *event,
                               struct error *error) {
    struct target *target = &ctx->target;
    bool own = target->kind == TARGET_TASKS && ctx->access.held & RIGHT_OWN;

    if (target->creds->uid == 0)
        return 0;
    ARRAY_FOREACH (task, &target->tasks)
        own = own && may_access_task(target->creds, task->tid ?: task->pid, false, NULL) != -EACCES;
    if (!own)
        return error_set(error, ERROR_PERMISSION_DENIED,
                         "Leave out the modifier, or observe only processes of your own.",
                         "Only root may use D or e, as '%s' does, on CPUs, cgroups or other users' "
                         "processes: they keep other users' events off the PMU.",
                         event->name);
    target->any_process = false;
    return access_require(&ctx->access, RIGHT_OWN, "Observing your own processes", error);
}

/* The kernel takes exclude_idle from most PMUs, but heeds it only in the samples of a clock. */
static void warn_of_idle_time(struct session_ctx *ctx, const struct event *event, bool sampling) {
    if (event->parts[0].attr.exclude_idle && ctx->target.kind == TARGET_SYSTEM &&
        !(sampling && event_is_clock(event)))
        warnings_add(&ctx->warnings, "idleIncluded",
                     "'%s' includes the idle task: the kernel heeds the modifier I only when "
                     "cpu-clock or task-clock is sampled.",
                     event->name);
}

static int choose_events(struct session *session, const struct open_request *request,
                         struct error *error) {
    struct session_ctx *ctx = &session->ctx;
    int r = 0;

    if (session->kind == KPERF_KIND_COUNTING &&
        (request->syscalls.count || request->functions.count || request->usdt.count))
        return error_set(error, ERROR_INVALID_ARGUMENT, "Ask for the kind 'sampling'.",
                         "A counting session cannot trace calls.");
    for (size_t i = 0; i < request->events.count && r == 0; i++)
        r = access_parse_events(&ctx->access, &ctx->events, request->events.items[i],
                                request->self_pid ? 0 : EVENT_PARSE_PROBES, error);
    if (r < 0)
        return r;

    bool sampling = session->kind != KPERF_KIND_COUNTING;

    r = access_check_events(&ctx->access, &ctx->events, sampling, request->filter, &ctx->warnings,
                            error);
    ARRAY_FOREACH (event, &ctx->events.events) {
        warn_of_idle_time(ctx, event, sampling);
        if (r == 0 && event_is_pinned(event))
            r = check_pinned_target(ctx, event, error);
    }
    return r < 0 ? r : probe_events_define(ctx, request, error);
}

/* A session on the caller's own processes relies on 'own', even if the caller has more. */
static int watch_tasks(struct session *session, struct error *error) {
    struct session_ctx *ctx = &session->ctx;
    int r = target_monitor_init(&session->monitor, &ctx->target, ctx->quotas, error);

    if (r == 0 && ctx->target.any_process) {
        bool own = ctx->access.held & RIGHT_OWN &&
                   target_monitor_check(&session->monitor, &session->grant->creds, NULL) == 0;

        access_try(&ctx->access, own ? RIGHT_OWN : session_system_right(session));
    }
    return r;
}

static int attach(struct session *session, const struct open_request *request,
                  struct error *error) {
    CLEANUP(table_deinit) struct table parents = {0};
    struct session_ctx *ctx = &session->ctx;
    struct open_need need = {0};

    ctx->target.parents = &parents;
    ctx->target.need = &need;

    int r = ctx->target.kind == TARGET_TASKS ? watch_tasks(session, error) : 0;

    need.refused = r == -EDQUOT;
    if (r == 0 || need.refused)
        r = session->ops->open(ctx, request, &session->priv, error);
    if (r == -EDQUOT) {
        target_monitor_deinit(&session->monitor);
        open_need_explain(&need, &ctx->target, ctx->quotas, error);
    }
    ctx->target.need = NULL;
    ctx->target.parents = NULL;
    return r;
}

static int name_target(struct session *session, const struct open_request *request) {
    CLEANUP(buffer_deinit) struct buffer text = {0};

    request_describe_target(request, &text);
    session->target_text = buffer_cstring(&text) ? strdup(buffer_cstring(&text)) : NULL;
    return session->target_text ? 0 : -ENOMEM;
}

static int choose_target(struct session *session, const struct open_request *request,
                         struct error *error) {
    struct session_ctx *ctx = &session->ctx;
    int r = choose_kind_of_target(&ctx->target, request, error);

    if (r < 0)
        return r;
    r = name_target(session, request);
    if (r < 0)
        return r;
    r = topology_init(&ctx->topology, SYSFS_ROOT);
    if (r < 0)
        return r;
    r = choose_cpus(ctx, request->cpus, error);
    if (r < 0)
        return r;
    return (ctx->target.kind == TARGET_TASKS ? choose_tasks : choose_system_wide)(session, request,
                                                                                  error);
}

int session_open(struct session *session, const struct open_request *request, struct access access,
                 struct error *error) {
    struct session_ctx *ctx = &session->ctx;

    session->kind = request->kind;
    session->ops = request->kind == KPERF_KIND_COUNTING ? &counting_ops : &sampling_ops;
    ctx->access = access;
    ctx->per = request->per == KPERF_PER_DEFAULT ? KPERF_PER_SYSTEM : request->per;
    if (request->self_pid)
        session->ops = &self_read_ops;

    int r = request->self_pid ? self_read_check_request(&ctx->access, request, error)
                              : charge_set(&session->fd_charge, session->detached, error);

    if (r < 0)
        return r;
    r = choose_target(session, request, error);
    if (r < 0)
        return r;
    r = choose_events(session, request, error);
    if (r < 0)
        return r;
    r = attach(session, request, error);
    if (r < 0)
        return r;
    if (request->start && !request->on_exec) {
        /* A target that has exited in this very moment leaves a session that is merely empty. */
        r = session_start(session, error);
        return session->state == KPERF_STATE_FINISHED ? 0 : r;
    }
    session_set_state(session, request->on_exec ? KPERF_STATE_RUNNING : KPERF_STATE_STOPPED);
    session_save(session);
    return 0;
}
