/* The kind of session that counts. */
#include "daemon/worker/stat/counts.h"
#include "lib/stat/counter.h"

#define DEFAULT_EVENTS                                                                            \
    "task-clock,context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-" \
    "misses"
#define QUICK_READS_MAX 32

struct counting {
    struct session_ctx *ctx;
    struct counter *counter;
};

static void counting_close(void *state) {
    struct counting *counting = state;

    counter_free(counting->counter);
    free(counting);
}

DEFINE_CLEANUP(struct counting, counting_close)

static struct count_request request_for(struct session_ctx *ctx, const char *filter) {
    enum aggr_mode split = aggr_mode_for(ctx->per);
    bool by_task = split == AGGR_THREAD || split == AGGR_PROCESS;

    return (struct count_request){
        .target = &ctx->target,
        .topology = &ctx->topology,
        .events = &ctx->events,
        .filter = filter,
        .per_cpu = split != AGGR_GLOBAL && split != AGGR_CGROUP && !by_task,
        .per_thread = by_task && ctx->target.kind == TARGET_TASKS,
        .quotas = &ctx->user->engine,
        .warnings = &ctx->warnings,
    };
}

static int check_split(const struct counting *counting, enum aggr_mode split, struct error *error) {
    static const char *const keys[] = {"system", "cpu",    "core",    "numa",
                                       "socket", "thread", "process", "cgroup"};
    bool by_task = split == AGGR_THREAD || split == AGGR_PROCESS;

    if (counter_can_split(counting->counter, split))
        return 0;

    int r = error_set(error, ERROR_CANNOT_SPLIT, "",
                      "These counts cannot be split by %s: the kernel keeps them together.",
                      keys[split]);

    if (split == AGGR_CGROUP)
        error_remedy(
            error,
            "Start a session on the cgroups themselves, as in -G 'system.slice/*' --per cgroup.");
    else if (by_task && counting->ctx->target.kind != TARGET_TASKS)
        error_remedy(error,
                     "Start a session on processes, as in -p PID --per %s; or sample instead.",
                     keys[split]);
    else
        error_remedy(error, "Start the session with --per %s.", keys[split]);
    return r;
}

static int check_request(const struct open_request *request, struct error *error) {
    bool samples = request->frequency || request->period || request->call_graph ||
                   request->stack_bytes || request->lines || request->switch_events ||
                   request->off_cpu || request->branch_filter || request->ring_bytes ||
                   request->keep_bytes || request->keep_ns || request->aggregate ||
                   request->spe_flags.count || request->spe_min_latency;

    return samples ? error_set(error, ERROR_INVALID_ARGUMENT,
                               "Ask for a sampling session, or leave the option out.",
                               "A counting session was given an option that is only for sampling.")
                   : 0;
}

static int check_support(const struct counting *counting, struct error *error) {
    struct session_ctx *ctx = counting->ctx;
    bool supported = false;
    bool narrowed = false;

    for (size_t i = 0; i < ctx->events.events.count; i++) {
        supported |= counter_supports(counting->counter, i);
        narrowed |= counter_supports(counting->counter, i) && ctx->events.events.items[i].narrowed;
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

static int counting_open(struct session_ctx *ctx, const struct open_request *request, void **state,
                         struct error *error) {
    CLEANUP(counting_closep) struct counting *counting = calloc(1, sizeof(*counting));
    struct count_request wanted = request_for(ctx, request->filter);
    int r = counting ? check_request(request, error) : -ENOMEM;

    if (r == 0 && !ctx->events.events.count) {
        r = event_list_parse(&ctx->events, DEFAULT_EVENTS, SYSFS_ROOT, 0, error);
        if (r == 0)
            r = access_check_events(&ctx->access, &ctx->events, false, NULL, &ctx->warnings, error);
    }
    if (r < 0)
        return r;
    counting->ctx = ctx;
    r = counter_new(&wanted, &counting->counter, error);
    r = r ?: check_support(counting, error);
    r = r ?: check_split(counting, aggr_mode_for(ctx->per), error);
    if (r == 0)
        *state = TAKE_PTR(counting);
    return r;
}

static struct counter *counter_of(void *state) {
    return ((struct counting *)state)->counter;
}

static int explain(int r, const char *action, struct error *error) {
    return r < 0 ? error_from_errno(error, r, action) : 0;
}

static int counting_start(void *state, struct error *error) {
    return explain(counter_start(counter_of(state)), "start the counters", error);
}

static int counting_stop(void *state, struct error *error) {
    return explain(counter_stop(counter_of(state)), "stop the counters", error);
}

static int counting_reset(void *state, struct error *error) {
    return explain(counter_reset(counter_of(state)), "reset the counters", error);
}

static void counting_finish(void *state) {
    counter_finish(counter_of(state));
}

static int counting_cpu_returned(void *state, int cpu) {
    return counter_cpu_returned(counter_of(state), cpu);
}

static int counting_describe(void *state, struct kperf_session_info *info, struct arena *arena) {
    const struct event_list *events = &((struct counting *)state)->ctx->events;
    const struct kperf_event_info **list =
        arena_alloc(arena, events->events.count, sizeof(const struct kperf_event_info *));
    struct kperf_event_info *infos = arena_alloc(arena, events->events.count, sizeof(*infos));

    if (!list || !infos)
        return -ENOMEM;
    for (size_t i = 0; i < events->events.count; i++) {
        if (event_describe(&events->events.items[i], &infos[i], arena) < 0)
            return -ENOMEM;
        infos[i].supported = counter_supports(counter_of(state), i);
        list[i] = &infos[i];
    }
    info->events = list;
    info->event_count = events->events.count;
    return 0;
}

static int counting_read(void *state, struct count_table *rows, struct error *error) {
    return check_split(state, rows->split, error) ?: counter_read(counter_of(state), rows);
}

static bool counting_reads_quickly(void *state) {
    return counter_read_cost(counter_of(state)) <= QUICK_READS_MAX;
}

static void counting_save(void *state, struct snapshot *out) {
    counter_save(counter_of(state), out);
}

static int counting_restore(struct session_ctx *ctx, struct snapshot_reader *in, bool running,
                            void **state) {
    CLEANUP(counting_closep) struct counting *counting = calloc(1, sizeof(*counting));
    struct count_request wanted = request_for(ctx, NULL);

    if (!counting)
        return -ENOMEM;
    counting->ctx = ctx;

    int r = counter_restore(&wanted, in, &counting->counter);

    if (r == 0)
        *state = TAKE_PTR(counting);
    return r;
}

static void counting_suspend(void *state) {
    counter_abandon(counter_of(state));
    free(state);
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
