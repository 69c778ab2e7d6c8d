#include "daemon/worker/record/sampling.h"
#include "lib/base/clock.h"
#include "lib/base/compat.h"
#include "lib/perf/ring.h"
#include "lib/record/sampling_plan.h"

#include <inttypes.h>
#include <strings.h>

/* Just off a round number, so as not to run in step with periodic work. */
#define FREQUENCY_DEFAULT 999
#define CLOCK_PERIOD_MIN_NS 10000 /* the kernel silently raises anything shorter */
#define KEEP_BYTES_MIN (64 * KIB)
#define RING_BYTES_MAX GIB

#define BRANCH_MODES (PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_KERNEL | PERF_SAMPLE_BRANCH_HV)
#define BRANCH_QUALIFIERS                                                                        \
    (PERF_SAMPLE_BRANCH_NO_FLAGS | PERF_SAMPLE_BRANCH_NO_CYCLES | PERF_SAMPLE_BRANCH_TYPE_SAVE | \
     PERF_SAMPLE_BRANCH_HW_INDEX | PERF_SAMPLE_BRANCH_PRIV_SAVE)

static const struct {
    const char *name;
    uint64_t bit;
} branch_filters[] = {
    {"u", PERF_SAMPLE_BRANCH_USER},
    {"k", PERF_SAMPLE_BRANCH_KERNEL},
    {"hv", PERF_SAMPLE_BRANCH_HV},
    {"any", PERF_SAMPLE_BRANCH_ANY},
    {"any_call", PERF_SAMPLE_BRANCH_ANY_CALL},
    {"any_ret", PERF_SAMPLE_BRANCH_ANY_RETURN},
    {"ind_call", PERF_SAMPLE_BRANCH_IND_CALL},
    {"abort_tx", PERF_SAMPLE_BRANCH_ABORT_TX},
    {"in_tx", PERF_SAMPLE_BRANCH_IN_TX},
    {"no_tx", PERF_SAMPLE_BRANCH_NO_TX},
    {"cond", PERF_SAMPLE_BRANCH_COND},
    {"ind_jmp", PERF_SAMPLE_BRANCH_IND_JUMP},
    {"call", PERF_SAMPLE_BRANCH_CALL},
    {"stack", PERF_SAMPLE_BRANCH_CALL_STACK},
    {"no_flags", PERF_SAMPLE_BRANCH_NO_FLAGS},
    {"no_cycles", PERF_SAMPLE_BRANCH_NO_CYCLES},
    {"save_type", PERF_SAMPLE_BRANCH_TYPE_SAVE},
    {"hw_index", PERF_SAMPLE_BRANCH_HW_INDEX},
    {"priv", PERF_SAMPLE_BRANCH_PRIV_SAVE},
};

static uint64_t branch_filter_find(const char *name, size_t length) {
    for (size_t i = 0; i < COUNT_OF(branch_filters); i++)
        if (strlen(branch_filters[i].name) == length &&
            strncasecmp(branch_filters[i].name, name, length) == 0)
            return branch_filters[i].bit;
    return 0;
}

static int branch_filter_parse(const char *text, struct access *access, uint64_t *type,
                               struct error *error) {
    for (size_t length; *text; text += length + (text[length] == ',')) {
        length = strcspn(text, ",");

        uint64_t bit = branch_filter_find(text, length);

        if (!bit)
            return error_set(error, ERROR_INVALID_ARGUMENT,
                             "Use any, any_call, any_ret, call, ind_call, ind_jmp, cond, stack, "
                             "abort_tx, in_tx or no_tx, and u, k or hv for the mode.",
                             "There is no branch filter '%.*s'.", (int)MIN(length, 64), text);
        *type |= bit;
    }
    if (!(*type & ~(uint64_t)(BRANCH_MODES | BRANCH_QUALIFIERS)))
        *type |= PERF_SAMPLE_BRANCH_ANY;
    /* With no mode the kernel takes the event's, which has been checked. */
    if (*type & (PERF_SAMPLE_BRANCH_KERNEL | PERF_SAMPLE_BRANCH_HV))
        return access_require(access, RIGHT_KERNEL, "Sampling branches in the kernel", error);
    return 0;
}

static int request_check_conflicts(const struct open_request *request, struct error *error) {
    bool spe = request->kind == KPERF_KIND_SPE;
    bool keeps = request->keep_bytes || request->keep_ns;
    const struct {
        bool found;
        const char *one, *other;
    } conflicts[] = {
        {request->frequency && request->period, "A frequency", "a period"},
        {request->aggregate && keeps, "Aggregating", "a flight recorder"},
        {request->aggregate && request->switch_events, "Aggregating", "switch records"},
        {request->aggregate && request->branch_filter, "Aggregating", "branch stacks"},
        {request->stack_bytes && request->call_graph == KPERF_CALL_GRAPH_FP, "A stack size",
         "frame-pointer call graphs"},
        {spe && request->aggregate, "SPE", "aggregating"},
        {spe && request->events.count, "SPE", "events"},
        {spe && request->frequency, "SPE", "a frequency"},
        {spe && request->call_graph, "SPE", "call graphs"},
        {spe && request->off_cpu, "SPE", "off-CPU time"},
        {spe && request->branch_filter, "SPE", "branch stacks"},
        {!spe && (request->spe_flags.count || request->spe_min_latency), "An SPE option",
         "a session of another kind"},
    };

    for (size_t i = 0; i < COUNT_OF(conflicts); i++)
        if (conflicts[i].found)
            return error_set(error, ERROR_INVALID_ARGUMENT, "Ask for one or the other.",
                             "%s cannot be combined with %s.", conflicts[i].one,
                             conflicts[i].other);
    return 0;
}

static int request_check_sizes(const struct open_request *request, struct quota *stored_bytes,
                               struct error *error) {
    CLEANUP(charge_deinit) struct charge trial = {.quota = stored_bytes};

    if (request->stack_bytes > STACK_BYTES_MAX)
        return error_set(error, ERROR_INVALID_ARGUMENT, "Ask for less.",
                         "The kernel copies at most %d bytes of stack.", STACK_BYTES_MAX);
    if (request->ring_bytes > RING_BYTES_MAX)
        return error_set(error, ERROR_INVALID_ARGUMENT, "Ask for less.",
                         "A ring has at most 1 GiB.");
    if (request->keep_bytes && request->keep_bytes < KEEP_BYTES_MIN)
        return error_set(error, ERROR_INVALID_ARGUMENT, "Ask for more.",
                         "A flight recorder keeps at least 64 KiB.");
    return charge_set(&trial, request->keep_bytes, error);
}

static bool can_sample(const struct session_ctx *ctx, const struct event *event) {
    for (size_t i = 0; i < event->part_count; i++) {
        struct perf_event_attr attr = event->parts[i].attr;
        int cpu = part_first_cpu(&event->parts[i], &ctx->target.cpus, &ctx->topology.online);

        attr.sample_period = 1000000;
        attr.exclude_kernel = attr.exclude_hv = 1;
        if (cpu >= 0 && target_try(&ctx->target, &attr, cpu) >= 0)
            return true;
    }
    return false;
}

static int add_default_event(struct session_ctx *ctx, const struct open_request *request,
                             struct error *error) {
    /* Beside off-CPU time, the time on the CPU has to be time too. */
    int r = request->off_cpu && !request->branch_filter
                ? 0
                : event_list_parse(&ctx->events, "cycles", SYSFS_ROOT, 0, error);

    if (r < 0)
        return r;
    if (!request->branch_filter &&
        (request->off_cpu || !can_sample(ctx, ctx->events.events.items))) {
        ctx->events.events.count = 0;
        r = event_list_parse(&ctx->events, "cpu-clock", SYSFS_ROOT, 0, error);
    }
    if (r < 0)
        return r;
    return access_check_events(&ctx->access, &ctx->events, true, request->filter, &ctx->warnings,
                               error);
}

/* Context switches happen in kernel mode. Kernel frames are still kept only with the right. */
static int add_off_cpu_event(struct session_ctx *ctx, struct error *error) {
    int r = event_list_parse(&ctx->events, "context-switches", SYSFS_ROOT, 0, error);

    if (r < 0)
        return r;

    struct event *event = &ctx->events.events.items[ctx->events.events.count - 1];

    event->name = "off-cpu";
    event->unit = "ns";
    event->period = 1;
    event->parts[0].attr.exclude_kernel = 0;
    return 0;
}

/* The kernel lowers its limit when anyone's samples are slow, which must not stop other users. */
static void event_clamp_rate(struct event *event, uint64_t limit, struct warnings *warnings) {
    warnings_add(warnings, "rateClamped",
                 "'%s' is sampled at %" PRIu64 " Hz, not %" PRIu64 ", as the sysctl "
                 "kernel.perf_event_max_sample_rate has been lowered. Ask for no more, or have the "
                 "administrator raise it.",
                 event->name, limit, event_rate(event));
    event->frequency = limit;
    event->period = 0;
}

static int event_set_rate(struct event *event, const struct open_request *request,
                          struct warnings *warnings, struct error *error) {
    uint64_t limit = kernel_max_sample_rate();

    if (event_traits(event)->system_only)
        return error_set(error, ERROR_UNSUPPORTED, "Count it instead.",
                         "'%s' belongs to no task, so it cannot be sampled.", event->name);
    if (!event->period && !event->frequency) {
        event->period = request->period;
        event->frequency = request->frequency;
    }
    if (!event->period && !event->frequency) {
        if (event_traits(event)->period_of_one)
            event->period = 1;
        else
            event->frequency = MIN(FREQUENCY_DEFAULT, limit);
    }
    if (event->period > INT64_MAX)
        return error_set(error, ERROR_INVALID_RATE, "Ask for a shorter period.",
                         "The period of '%s' is longer than the kernel takes.", event->name);
    if (event_is_clock(event))
        limit = MIN(limit, NS_PER_S / CLOCK_PERIOD_MIN_NS);
    if ((!event->frequency && !event_is_clock(event)) || event_rate(event) <= limit)
        return 0;
    if (event_rate(event) > KERNEL_SAMPLE_RATE_DEFAULT)
        return error_set(error, ERROR_INVALID_RATE,
                         event_is_clock(event)
                             ? "Ask for a lower rate: no setting makes a clock's timer faster."
                             : "Ask for a lower rate, or have the administrator raise the sysctl "
                               "kernel.perf_event_max_sample_rate.",
                         "Sampling '%s' at %" PRIu64 " Hz is above the kernel's limit of %" PRIu64
                         " Hz.",
                         event->name, event_rate(event), limit);
    event_clamp_rate(event, limit, warnings);
    return 0;
}

static int complete_events(struct session_ctx *ctx, const struct open_request *request,
                           struct error *error) {
    if (request->kind == KPERF_KIND_SPE)
        return spe_event_add(ctx, request, SYSFS_ROOT, error);

    int r = ctx->events.events.count ? 0 : add_default_event(ctx, request, error);

    if (r < 0)
        return r;
    ARRAY_FOREACH (event, &ctx->events.events) {
        r = event_set_rate(event, request, &ctx->warnings, error)
                ?: event_fit_precision(ctx, event, error);
        if (r < 0)
            return r;
        if (event->sample_read && event->group >= 0)
            warnings_add(&ctx->warnings, "sampleRead",
                         "The modifier S changes nothing: each event of its group takes samples of "
                         "its own.");
    }
    return request->off_cpu ? add_off_cpu_event(ctx, error) : 0;
}

static bool samples_kernel(const struct session_ctx *ctx, uint64_t branch_type) {
    ARRAY_FOREACH (event, &ctx->events.events)
        if (!event->parts[0].attr.exclude_kernel)
            return true;
    return branch_type & PERF_SAMPLE_BRANCH_KERNEL;
}

static enum kperf_call_graph request_call_graph(const struct open_request *request) {
    if (request->call_graph != KPERF_CALL_GRAPH_NONE)
        return request->call_graph;
    /* Where a thread waits is always the same few system calls: only its callers say anything. */
    return request->off_cpu ? KPERF_CALL_GRAPH_AUTO : KPERF_CALL_GRAPH_NONE;
}

int sampling_options_parse(struct sampling_options *options, struct session_ctx *ctx,
                           const struct open_request *request, struct error *error) {
    *options = (struct sampling_options){
        .call_graph = request_call_graph(request),
        .stack_bytes = (uint32_t)(request->stack_bytes + 7) / 8 * 8,
        .ring_bytes = request->ring_bytes,
        .retention = {request->keep_bytes, request->keep_ns, request->aggregate},
        .lines = request->lines,
        .switches = request->switch_events,
        .off_cpu = request->off_cpu,
        .spe = request->kind == KPERF_KIND_SPE,
        .buffered = request->buffered,
    };

    int r = request_check_conflicts(request, error);

    if (r < 0)
        return r;
    r = request_check_sizes(request, ctx->quotas->stored_bytes, error);
    if (r < 0)
        return r;
    if (request->branch_filter)
        r = branch_filter_parse(request->branch_filter, &ctx->access, &options->branch_type, error);
    if (r < 0)
        return r;
    r = request_is_trace(request) ? 0 : complete_events(ctx, request, error);
    if (r < 0)
        return r;
    if (options->call_graph == KPERF_CALL_GRAPH_DWARF && !unwind_register_mask())
        return error_set(error, ERROR_UNSUPPORTED, "Use frame-pointer call graphs.",
                         "DWARF unwinding is not available on this architecture.");
    options->kernel =
        samples_kernel(ctx, options->branch_type) && access_try(&ctx->access, RIGHT_KERNEL);
    return 0;
}
