/* The session_ops of a counting session, whose `priv` is its struct counter. */
#include "daemon/worker/stat/counts_pages.h"
#include "lib/stat/counter.h"
#include "proto/bounds.h"

#define QUICK_READS_MAX 32

static void counting_close(void *priv) {
    counter_free(priv);
}

static struct count_request request_for(struct session_ctx *ctx, const char *filter) {
    enum aggr_mode mode = aggr_mode_for(ctx->per);
    bool by_task = mode == AGGR_THREAD || mode == AGGR_PROCESS;

    return (struct count_request){
        .target = &ctx->target,
        .topology = &ctx->topology,
        .events = &ctx->events,
        .filter = filter,
        .per_cpu = mode != AGGR_GLOBAL && mode != AGGR_CGROUP && !by_task,
        .per_thread = by_task && ctx->target.kind == TARGET_TASKS,
        .quotas = ctx->quotas,
        .warnings = &ctx->warnings,
    };
}

static int check_aggr_mode(const struct counter *counter, enum aggr_mode mode,
                           struct error *error) {
    const char *key = aggr_mode_name(mode);
    bool by_task = mode == AGGR_THREAD || mode == AGGR_PROCESS;

    if (counter_can_aggregate(counter, mode))
        return 0;

    int r = error_set(error, ERROR_CANNOT_SPLIT, "",
                      "These counts cannot be split by %s: the kernel keeps them together.", key);

    if (mode == AGGR_CGROUP)
        error_remedy(
            error,
            "Start a session on the cgroups themselves, as in -G 'system.slice/*' --per cgroup.");
    else if (by_task && counter_request(counter)->target->kind != TARGET_TASKS)
        error_remedy(
            error, "Start a session on processes, as in -p PID --per %s; or sample instead.", key);
    else
        error_remedy(error, "Start the session with --per %s.", key);
    return r;
}

static int check_request(const struct open_request *request, struct error *error) {
    bool samples = request->frequency || request->period || request->call_graph ||
                   request->stack_bytes || request->lines || request->switch_events ||
                   request->off_cpu || request->branch_filter || request->ring_bytes ||
                   request->keep_bytes || request->keep_ns || request->aggregate ||
                   request->spe_flags.count || request->spe_min_latency || request->buffered;

    return samples ? error_set(error, ERROR_INVALID_ARGUMENT,
                               "Ask for a sampling session, or leave the option out.",
                               "A counting session was given an option that is only for sampling.")
                   : 0;
}

static int check_support(const struct counter *counter, struct session_ctx *ctx,
                         struct error *error) {
    bool supported = false;
    bool narrowed = false;

    for (size_t i = 0; i < ctx->events.events.count; i++) {
        supported |= counter_supports(counter, i);
        narrowed |= counter_supports(counter, i) && ctx->events.events.items[i].narrowed;
    }
    if (!narrowed)
        warnings_remove(&ctx->warnings, "narrowed");
    if (supported)
        return 0;

    const struct event *first = ctx->events.events.items;

    if (event_traits(first)->system_only && ctx->target.kind != TARGET_SYSTEM)
        return error_set(error, ERROR_UNSUPPORTED, "Count it on the whole system, with -a.",
                         "'%s' belongs to no process or cgroup.", first->name);
    return error_set(error, ERROR_UNSUPPORTED,
                     "Try task-clock, page-faults or context-switches, which work everywhere; "
                     "'kperfctl events' lists the rest.",
                     "This machine cannot count '%s'%s.", first->name,
                     ctx->events.events.count > 1 ? " or any of the other events" : "");
}

static int add_default_events(struct session_ctx *ctx, struct error *error) {
    int r = event_list_parse(&ctx->events, PROTO_DEFAULT_EVENTS, SYSFS_ROOT, 0, error);

    if (r < 0)
        return r;
    return access_check_events(&ctx->access, &ctx->events, false, NULL, &ctx->warnings, error);
}

static int counting_open(struct session_ctx *ctx, const struct open_request *request, void **priv,
                         struct error *error) {
    CLEANUP(counter_freep) struct counter *counter = NULL;
    struct count_request wanted = request_for(ctx, request->filter);
    int r = check_request(request, error);

    if (r < 0)
        return r;
    r = ctx->events.events.count ? 0 : add_default_events(ctx, error);
    if (r < 0)
        return r;
    r = counter_new(&wanted, &counter, error);
    if (r < 0)
        return r;
    r = check_support(counter, ctx, error);
    if (r < 0)
        return r;
    r = check_aggr_mode(counter, aggr_mode_for(ctx->per), error);
    if (r < 0)
        return r;
    *priv = TAKE_PTR(counter);
    return 0;
}

static int explain(int r, const char *action, struct error *error) {
    return r < 0 ? error_from_errno(error, r, action) : 0;
}

static int counting_start(void *priv, struct error *error) {
    return explain(counter_start(priv), "start the counters", error);
}

static int counting_stop(void *priv, struct error *error) {
    return explain(counter_stop(priv), "stop the counters", error);
}

static int counting_reset(void *priv, struct error *error) {
    return explain(counter_reset(priv), "reset the counters", error);
}

static void counting_finish(void *priv) {
    counter_finish(priv);
}

static int counting_cpu_returned(void *priv, int cpu) {
    return counter_cpu_returned(priv, cpu);
}

static int counting_describe(void *priv, struct kperf_session_info *info, struct arena *arena) {
    struct kperf_event_info *infos = events_describe(counter_request(priv)->events, info, arena);

    if (!infos)
        return -ENOMEM;
    for (size_t i = 0; i < info->event_count; i++)
        infos[i].supported = counter_supports(priv, i);
    return 0;
}

static int counting_read(void *priv, struct count_table *table, struct error *error) {
    int r = check_aggr_mode(priv, table->mode, error);

    return r < 0 ? r : counter_read(priv, table);
}

static bool counting_reads_quickly(void *priv) {
    return counter_read_cost(priv) <= QUICK_READS_MAX;
}

static void counting_save(void *priv, struct snapshot *out) {
    counter_save(priv, out);
}

static int counting_restore(struct session_ctx *ctx, struct snapshot_reader *in, bool running,
                            void **priv) {
    struct count_request wanted = request_for(ctx, NULL);
    struct counter *counter = NULL;
    int r = counter_restore(&wanted, in, &counter);

    *priv = counter;
    return r;
}

static void counting_suspend(void *priv) {
    counter_abandon(priv);
}

const struct session_ops counting_ops = {
    .open = counting_open,
    .close = counting_close,
    .start = counting_start,
    .stop = counting_stop,
    .finish = counting_finish,
    .reset = counting_reset,
    .cpu_returned = counting_cpu_returned,
    .describe = counting_describe,
    .read_counts = counting_read,
    .reads_quickly = counting_reads_quickly,
    .save = counting_save,
    .restore = counting_restore,
    .suspend = counting_suspend,
};
