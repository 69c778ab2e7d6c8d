#include "daemon/worker/record/sampling.h"
#include "lib/event/pmu.h"

#include <inttypes.h>

#define SPE_PERIOD_DEFAULT 4096
#define SPE_PERIOD_MIN 256 /* the architecture's; a CPU may state a higher one */

/* Each sets bits in a term of the PMU's format. The event filter's are the architecture's. */
static const struct spe_flag {
    const char *name, *term;
    uint64_t bits;
    enum right right;
} spe_flags[] = {
    {"timestamps", "ts_enable", 1, RIGHT_OWN},
    {"physical-addresses", "pa_enable", 1, RIGHT_ADDRESSES},
    {"physical-timestamps", "pct_enable", 1, RIGHT_ADDRESSES},
    {"jitter", "jitter", 1, RIGHT_OWN},
    {"loads", "load_filter", 1, RIGHT_OWN},
    {"stores", "store_filter", 1, RIGHT_OWN},
    {"branches", "branch_filter", 1, RIGHT_OWN},
    {"retired", "event_filter", 1 << 1, RIGHT_OWN},
    {"l1d-refill", "event_filter", 1 << 3, RIGHT_OWN},
    {"tlb-walk", "event_filter", 1 << 5, RIGHT_OWN},
    {"mispredict", "event_filter", 1 << 7, RIGHT_OWN},
    {"u", NULL, 0, RIGHT_OWN},
    {"k", NULL, 0, RIGHT_KERNEL},
};

/* Which of spe_flags a request has. */
struct spe_choice {
    bool has[COUNT_OF(spe_flags)];
};

static size_t spe_flag_index(const char *name) {
    size_t i = 0;

    while (i < COUNT_OF(spe_flags) && strcmp(spe_flags[i].name, name) != 0)
        i++;
    return i;
}

static int spe_choice_parse(struct spe_choice *choice, struct session_ctx *ctx,
                            const struct string_list *names, struct error *error) {
    for (size_t i = 0; i < names->count; i++) {
        size_t index = spe_flag_index(names->items[i]);

        if (index == COUNT_OF(spe_flags))
            return error_set(error, ERROR_INVALID_ARGUMENT,
                             "Use timestamps, physical-addresses, physical-timestamps, jitter, "
                             "loads, stores, branches, retired, l1d-refill, tlb-walk, mispredict, "
                             "u or k.",
                             "There is no SPE flag '%.64s'.", names->items[i]);

        enum right right = spe_flags[index].right;
        int r = right == RIGHT_OWN
                    ? 0
                    : access_require(&ctx->access, right,
                                     right == RIGHT_KERNEL ? "SPE in the kernel"
                                                           : "SPE with physical addresses or time",
                                     error);

        if (r < 0)
            return r;
        choice->has[index] = true;
    }
    /* On a whole CPU, a record without a context packet is matched to its task by its timestamp. */
    if (ctx->target.kind != TARGET_TASKS || choice->has[spe_flag_index("physical-timestamps")])
        choice->has[spe_flag_index("timestamps")] = true;
    return 0;
}

static int spe_set_term(const struct pmu *pmu, const char *term, uint64_t value,
                        struct perf_event_attr *attr, struct error *error) {
    int r = value ? pmu_set_term(pmu, term, value, attr) : 0;

    if (r == -ERANGE)
        return error_set(error, ERROR_INVALID_ARGUMENT, "Ask for a smaller value.",
                         "%" PRIu64 " does not fit in '%s' of %s.", value, term, pmu->name);
    if (r < 0)
        return error_set(error, ERROR_UNSUPPORTED, "Leave out the option that needs it.",
                         "%s has no setting '%s'.", pmu->name, term);
    return 0;
}

static int spe_configure(const struct pmu *pmu, const struct spe_choice *choice,
                         uint64_t min_latency, struct perf_event_attr *attr, struct error *error) {
    int r = spe_set_term(pmu, "min_latency", min_latency, attr, error);

    if (r < 0)
        return r;
    for (size_t i = 0; i < COUNT_OF(spe_flags); i++) {
        uint64_t value = 0;

        for (size_t j = 0; spe_flags[i].term && j < COUNT_OF(spe_flags); j++)
            if (choice->has[j] && spe_flags[j].term &&
                strcmp(spe_flags[j].term, spe_flags[i].term) == 0)
                value |= spe_flags[j].bits;
        r = spe_set_term(pmu, spe_flags[i].term, value, attr, error);
        if (r < 0)
            return r;
    }
    return 0;
}

static int spe_add_part(struct event_list *list, struct event *event, const struct pmu *pmu,
                        struct perf_event_attr attr) {
    struct event_part *part = &event->parts[event->part_count++];
    const struct cpus *cpus = pmu->cpus ? event_list_keep_cpus(list, pmu->cpus) : NULL;

    *part = (struct event_part){
        .attr = attr, .pmu = arena_strdup(&list->arena, pmu->name), .cpus = cpus};
    return part->pmu && (cpus || !pmu->cpus) ? 0 : -ENOMEM;
}

static int spe_add_parts(struct session_ctx *ctx, const struct open_request *request,
                         const struct pmus *pmus, const struct spe_choice *choice,
                         struct event *event, struct error *error) {
    bool user = choice->has[spe_flag_index("u")];
    bool kernel = choice->has[spe_flag_index("k")];

    event->modes_given = user || kernel;
    event->period = request->period ?: SPE_PERIOD_DEFAULT;
    ARRAY_FOREACH (pmu, &pmus->list) {
        struct perf_event_attr attr = {
            .type = pmu->type,
            .exclude_user = kernel && !user,
            .exclude_kernel = user && !kernel,
            .exclude_hv = user && !kernel,
        };

        if (pmu->kind != PMU_SPE)
            continue;

        uint64_t least = MAX(pmu_capability(pmu, "min_interval"), SPE_PERIOD_MIN);

        if (request->period && (request->period < least || request->period > UINT32_MAX))
            return error_set(error, ERROR_INVALID_RATE, "Ask for a period in that range.",
                             "%s takes periods from %" PRIu64 " to %" PRIu32 " operations.",
                             pmu->name, least, UINT32_MAX);
        event->period = MAX(event->period, least);

        int r = spe_configure(pmu, choice, request->spe_min_latency, &attr, error);

        if (r < 0)
            return r;
        r = spe_add_part(&ctx->events, event, pmu, attr);
        if (r < 0)
            return r;
    }
    return 0;
}

static int spe_explain_absence(struct error *error) {
#ifdef __aarch64__
    return error_set(error, ERROR_UNSUPPORTED,
                     "It needs an Armv8.2 CPU with SPE, firmware that describes it, the "
                     "arm_spe_pmu module and kpti=off; virtual machines have none. Sample cycles "
                     "instead.",
                     "This machine has no Arm SPE: the kernel offers no arm_spe PMU.");
#else
    return error_set(error, ERROR_UNSUPPORTED, "Sample cycles or cpu-clock instead.",
                     "This machine has no Arm SPE, which only some arm64 CPUs have.");
#endif
}

int spe_event_add(struct session_ctx *ctx, const struct open_request *request, const char *sysfs,
                  struct error *error) {
    CLEANUP(pmus_deinit) struct pmus pmus = {0};
    struct spe_choice choice = {0};
    struct event event = {.name = "arm_spe", .class = EVENT_HARDWARE, .group = -1, .scale = 1};
    int r = spe_choice_parse(&choice, ctx, &request->spe_flags, error);

    if (r < 0)
        return r;
    r = pmus_init(&pmus, sysfs);
    if (r < 0)
        return r;
    event.parts = arena_alloc(&ctx->events.arena, pmus.list.count + 1, sizeof(*event.parts));
    r = event.parts ? spe_add_parts(ctx, request, &pmus, &choice, &event, error) : -ENOMEM;
    if (r < 0)
        return r;
    if (!event.part_count)
        return spe_explain_absence(error);
    if (ctx->target.cgroups.count > 1)
        return error_set(error, ERROR_INVALID_ARGUMENT, "Name one cgroup, or record all CPUs.",
                         "SPE takes one event on each CPU, so it cannot follow %zu cgroups.",
                         ctx->target.cgroups.count);
    if (array_push(&ctx->events.events, event) < 0)
        return -ENOMEM;
    return access_check_events(&ctx->access, &ctx->events, true, request->filter, &ctx->warnings,
                               error);
}
