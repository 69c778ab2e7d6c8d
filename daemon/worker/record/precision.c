/* Fits a precise hardware event to what its PMU takes. */
#include "daemon/worker/record/sampling.h"
#include "lib/event/pmu.h"

#define PRECISE_IP_MAX 3
#define TRIAL_PERIOD 1000003

static bool pmu_takes(const struct session_ctx *ctx, const struct event_part *part) {
    struct perf_event_attr attr = part->attr;
    int cpu = part_first_cpu(part, &ctx->target.cpus, &ctx->topology.online);

    attr.sample_period = TRIAL_PERIOD;
    return cpu < 0 || target_try(&ctx->target, &attr, cpu) >= 0;
}

/* AMD hands a precise event to IBS, which refuses every exclude bit, even our default one. */
static bool part_try_precision(const struct session_ctx *ctx, const struct event *event,
                               struct event_part *part, unsigned precise) {
    struct event_part trial = *part;

    trial.attr.precise_ip = precise & PRECISE_IP_MAX;

    bool taken = pmu_takes(ctx, &trial);

    if (!taken && !event->guests_given) {
        trial.attr.exclude_guest = 0;
        taken = pmu_takes(ctx, &trial);
    }
    if (taken)
        *part = trial;
    return taken;
}

static bool host_has_ibs(void) {
    CLEANUP(pmus_deinit) struct pmus pmus = {0};

    if (pmus_init(&pmus, SYSFS_ROOT) == 0)
        ARRAY_FOREACH (pmu, &pmus.list)
            if (strcmp(pmu->name, "ibs_op") == 0)
                return true;
    return false;
}

static int explain_ibs(struct session_ctx *ctx, const struct event *event, struct error *error) {
    if (event->narrowed)
        return access_require(&ctx->access, RIGHT_KERNEL,
                              "On AMD, IBS cannot leave out the kernel, so a precise event", error);
    return error_set(
        error, ERROR_UNSUPPORTED, "Leave out either the modifier p, or u, k and h.",
        "'%s' cannot be sampled: on AMD, IBS takes precise events in all modes or none.",
        event->name);
}

int event_fit_precision(struct session_ctx *ctx, struct event *event, struct error *error) {
    for (size_t i = 0; event_traits(event)->core_pmu && i < event->part_count; i++) {
        struct event_part *part = &event->parts[i];
        unsigned least = part->attr.precise_ip;
        unsigned precise = event->most_precise ? PRECISE_IP_MAX : least;

        while (precise >= MAX(least, 1) && !part_try_precision(ctx, event, part, precise))
            precise--;
        if (precise < least && (event->narrowed || event->modes_given) && host_has_ibs())
            return explain_ibs(ctx, event, error);
    }
    return 0;
}
