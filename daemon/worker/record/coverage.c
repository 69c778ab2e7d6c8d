/* How much of the targets' CPU time the samples stand for, and why they miss the rest. */
#include "daemon/worker/record/sampling.h"
#include "lib/base/clock.h"
#include "lib/base/scale.h"
#include "lib/record/sampling_plan.h"

#include <inttypes.h>

/*
 * A shortfall is clear above a share and a floor. Any program spends some time in the kernel, and
 * any guest loses some to its host, so causes of that kind get more room.
 */
#define SHORT_PERMILLE 45
#define SHORT_FLOOR_NS (20 * NS_PER_MS)
#define USUAL_PERMILLE 100
#define USUAL_FLOOR_NS (50 * NS_PER_MS)
#define FLOOR_PERIODS 4

#define TICKS_MIN_NS (3 * CPU_TICK_NS)   /* to tell the modes apart by */
#define FAST_PERIOD_NS (200 * NS_PER_US) /* from here on, a sample can outlast a period */
#define ADVISED_SAMPLES_PER_TASK 40
#define ADVISED_RATE_MAX 25000

enum cause {
    CAUSE_SHORT_TASKS,
    CAUSE_RATE,
    CAUSE_UNSCHEDULED,
    CAUSE_LOSS,
    CAUSE_GAP,
    CAUSE_GUEST,
    CAUSE_KERNEL, /* the usual ones come last */
    CAUSE_SWITCHES,
    CAUSE_LATE_TIMER,
    CAUSE_COUNT,
};

struct judgement {
    struct sampling *sampling;
    const struct coverage *coverage;
    const struct kperf_summary *totals;
    const struct event *event;
    uint64_t expected_ns; /* the CPU time in the modes and on the CPUs that were asked for */
    uint64_t period_ns;
    uint64_t taken_ns;   /* what the kernel's samples stand for */
    uint64_t sampled_ns; /* and those of them that were stored */
    uint64_t missed_ns[CAUSE_COUNT];
};

static uint64_t less(uint64_t value, uint64_t part) {
    return value - MIN(value, part);
}

/* `value` times a fraction of at most 1; all of it if the fraction is unknown. */
static uint64_t share_of(uint64_t value, uint64_t part, uint64_t whole) {
    return whole ? scale_count(value, MIN(part, whole), whole) : value;
}

static const struct event *find_timed_event(const struct sampling *sampling) {
    for (size_t i = 0; !sampling->options.spe && i < sampling->events.count; i++) {
        const struct event *event = &sampling->ctx->events.events.items[i];

        if (event_is_timed(event) && sampling->events.items[i].supported)
            return event;
    }
    return NULL;
}

void sampling_drop_narrowed_warning(struct session_ctx *ctx) {
    ARRAY_FOREACH (event, &ctx->events.events)
        if (event->narrowed && !event_is_timed(event))
            return;
    ARRAY_FOREACH (event, &ctx->events.events)
        if (event_is_timed(event)) {
            if (event->narrowed)
                warnings_remove(&ctx->warnings, "narrowed");
            return;
        }
}

static bool is_on_cpus(const struct judgement *judgement) {
    return judgement->sampling->ctx->target.kind == TARGET_SYSTEM;
}

/* Turns a time of the event's, which on whole CPUs includes idle time, into CPU time. */
static uint64_t cpu_time_of(const struct judgement *judgement, uint64_t event_ns) {
    const struct coverage *coverage = judgement->coverage;

    return is_on_cpus(judgement) ? share_of(coverage->cpu_ns, event_ns, coverage->enabled_ns)
                                 : event_ns;
}

/* 0 if there were too few to tell the modes apart by. */
static uint64_t all_ticks_ns(const struct judgement *judgement) {
    uint64_t ns = judgement->coverage->ticks.user_ns + judgement->coverage->ticks.system_ns;

    return ns < TICKS_MIN_NS ? 0 : ns;
}

/* The part of `ns` in the modes that the event samples. A guest's two modes are not told apart. */
static uint64_t in_sampled_modes(const struct judgement *judgement, uint64_t ns) {
    const struct perf_event_attr *attr = &judgement->event->parts[0].attr;
    const struct cpu_times *ticks = &judgement->coverage->ticks;
    uint64_t guest = event_is_clock(judgement->event) ? 0 : ticks->guest_ns;
    bool on_host = !attr->exclude_host || event_is_clock(judgement->event);
    uint64_t sampled = attr->exclude_guest ? 0 : guest;

    if (!all_ticks_ns(judgement))
        return attr->exclude_user || !on_host ? 0 : ns;
    sampled += on_host && !attr->exclude_user ? less(ticks->user_ns, guest) : 0;
    sampled += on_host && !attr->exclude_kernel ? ticks->system_ns : 0;
    return share_of(ns, sampled, all_ticks_ns(judgement));
}

static uint64_t in_kernel(const struct judgement *judgement, uint64_t ns) {
    uint64_t all = all_ticks_ns(judgement);

    return all ? share_of(ns, judgement->coverage->ticks.system_ns, all) : 0;
}

/* The part of `ns` in KVM guests, if they are left out though nobody asked for that. */
static uint64_t in_unseen_guests(const struct judgement *judgement, uint64_t ns) {
    const struct event *event = judgement->event;

    if (event_is_clock(event) || event->guests_given || !event->parts[0].attr.exclude_guest ||
        !all_ticks_ns(judgement))
        return 0;
    return share_of(ns, judgement->coverage->ticks.guest_ns, all_ticks_ns(judgement));
}

/* A clock's periods are time. A hardware event's are a share of what it counted while it ran. */
static void measure_samples(struct judgement *judgement) {
    const struct coverage *coverage = judgement->coverage;
    const struct kperf_summary *totals = judgement->totals;
    const struct event *event = judgement->event;
    uint64_t *missed = judgement->missed_ns;

    if (event_is_clock(event)) {
        judgement->period_ns = event->frequency ? NS_PER_S / event->frequency : event->period;
        judgement->taken_ns = coverage->periods;
    } else {
        uint64_t running = cpu_time_of(judgement, coverage->running_ns);

        judgement->period_ns = event->frequency ? NS_PER_S / event->frequency
                                                : share_of(running, event->period, coverage->count);
        missed[CAUSE_RATE] = MIN(cpu_time_of(judgement, coverage->throttled_ns), running);
        judgement->taken_ns = share_of(in_sampled_modes(judgement, running - missed[CAUSE_RATE]),
                                       coverage->periods, coverage->count);
    }
    if (event_traits(event)->multiplexed || event->group >= 0)
        missed[CAUSE_UNSCHEDULED] =
            cpu_time_of(judgement, less(coverage->enabled_ns, coverage->running_ns));
    judgement->sampled_ns = share_of(judgement->taken_ns, totals->samples + totals->overwritten,
                                     totals->samples + totals->dropped);
}

/* The cause of what is missing with no measure of its own; CAUSE_COUNT for none. */
static enum cause guess_cause(const struct judgement *judgement, uint64_t rest) {
    const struct target *target = &judgement->sampling->ctx->target;
    const struct perf_event_attr *attr = &judgement->event->parts[0].attr;
    /* Each task leaves less than a period unsampled on each CPU that it has run on. */
    uint64_t per_task = judgement->coverage->tasks ? rest / judgement->coverage->tasks : UINT64_MAX;
    bool clock = event_is_clock(judgement->event);

    if (per_task <= judgement->period_ns)
        return CAUSE_SHORT_TASKS;
    if (judgement->totals->throttled || (clock && judgement->period_ns <= FAST_PERIOD_NS))
        return CAUSE_RATE;
    if (per_task / MAX(cpus_count(&target->cpus), 1) <= judgement->period_ns)
        return CAUSE_SHORT_TASKS;
    /* The ticks only estimate the split between the modes, and the CPU time of whole CPUs. */
    if (judgement->event->narrowed && clock && !is_on_cpus(judgement))
        return CAUSE_KERNEL;
    if (attr->exclude_kernel || attr->exclude_user || !clock || is_on_cpus(judgement))
        return CAUSE_COUNT;
    return CAUSE_LATE_TIMER;
}

static void find_causes(struct judgement *judgement) {
    const struct coverage *coverage = judgement->coverage;
    const struct kperf_summary *totals = judgement->totals;
    uint64_t *missed = judgement->missed_ns;
    uint64_t enabled = cpu_time_of(judgement, coverage->enabled_ns);
    uint64_t counted = less(enabled, missed[CAUSE_UNSCHEDULED] + missed[CAUSE_RATE]);
    uint64_t rest = less(in_sampled_modes(judgement, counted), judgement->taken_ns);
    uint64_t lost = MIN(rest, scale_count(totals->lost, judgement->period_ns, 1));

    missed[CAUSE_SWITCHES] = MIN(rest - lost, coverage->trimmed_ns);
    rest -= lost + missed[CAUSE_SWITCHES];

    enum cause cause = guess_cause(judgement, rest);

    missed[CAUSE_GUEST] = in_unseen_guests(judgement, counted);
    judgement->expected_ns = enabled + coverage->gap_ns;
    if (judgement->event->narrowed)
        missed[CAUSE_KERNEL] =
            MIN(in_kernel(judgement, counted), less(counted, judgement->taken_ns));
    else
        judgement->expected_ns = in_sampled_modes(judgement, judgement->expected_ns) +
                                 in_unseen_guests(judgement, judgement->expected_ns);
    missed[CAUSE_GAP] = coverage->gap_ns;
    missed[CAUSE_LOSS] = lost + judgement->taken_ns - judgement->sampled_ns;
    if (cause != CAUSE_COUNT)
        missed[cause] += rest;
}

static bool exceeds(const struct judgement *judgement, uint64_t ns, uint64_t permille,
                    uint64_t floor_ns) {
    return ns > share_of(judgement->expected_ns, permille, 1000) &&
           less(ns, floor_ns) / FLOOR_PERIODS > judgement->period_ns;
}

static bool is_clearly_short(const struct judgement *judgement) {
    uint64_t unusual = 0, all = 0;

    for (size_t i = 0; i < CAUSE_COUNT; i++) {
        unusual += i < CAUSE_KERNEL ? judgement->missed_ns[i] : 0;
        all += judgement->missed_ns[i];
    }
    return exceeds(judgement, unusual, SHORT_PERMILLE, SHORT_FLOOR_NS) ||
           exceeds(judgement, all, USUAL_PERMILLE, USUAL_FLOOR_NS);
}

static unsigned percent(uint64_t part, uint64_t whole) {
    return (unsigned)(share_of(200, part, MAX(whole, 1)) + 1) / 2;
}

/* Down to two digits. */
static uint64_t round_rate(uint64_t rate) {
    uint64_t unit = 1;

    while (rate / unit >= 100)
        unit *= 10;
    return MAX(rate / unit * unit, 1);
}

static void explain_short_tasks(const struct judgement *judgement, struct buffer *out) {
    struct sampler_config config = sampling_config(judgement->sampling);
    uint64_t tasks = MAX(judgement->coverage->tasks, 1);
    uint64_t rate =
        MAX(scale_count(tasks, ADVISED_SAMPLES_PER_TASK * NS_PER_S, MAX(judgement->expected_ns, 1)),
            4 * NS_PER_S / MAX(judgement->period_ns, 1));
    bool faster = rate <= ADVISED_RATE_MAX;

    buffer_printf(out, " fell in the last, unfinished periods of %" PRIu64 " short-lived tasks.",
                  tasks);
    if (faster)
        buffer_printf(out, " Sample faster, with -F %" PRIu64 ".", round_rate(rate));
    if (sampling_suits_cpus(&config) && !config.target->any_process)
        buffer_printf(out, " %s for the right 'system-sample', with which none is missed.",
                      faster ? "Or ask" : "Ask");
    else if (!faster)
        buffer_text(out, " Sample their cgroup (-G) or whole CPUs (-a) instead.");
}

static void explain_rate(const struct judgement *judgement, struct buffer *out) {
    uint64_t asked = NS_PER_S / MAX(judgement->period_ns, 1);
    uint64_t reached =
        share_of(asked, less(judgement->expected_ns, judgement->missed_ns[CAUSE_RATE]),
                 judgement->expected_ns);

    buffer_printf(
        out, " was skipped because the rate is too high: %s. Sample at -F %" PRIu64 " or less.",
        judgement->totals->throttled ? "the kernel throttled the event"
                                     : "taking a sample outlasted the period",
        round_rate(reached / 5));
}

static void explain_unscheduled(const struct event *event, bool never, struct buffer *out) {
    buffer_printf(
        out,
        " passed while '%.40s' had no counter: %s. Sample cpu-clock, which needs none, or "
        "use fewer hardware events on this host.",
        event->name, never ? "it was never scheduled" : "it was multiplexed");
}

static void explain(const struct judgement *judgement, enum cause cause, struct buffer *out) {
    buffer_printf(out, " %u%%", percent(judgement->missed_ns[cause], judgement->expected_ns));
    switch (cause) {
    case CAUSE_SHORT_TASKS:
        explain_short_tasks(judgement, out);
        break;
    case CAUSE_RATE:
        explain_rate(judgement, out);
        break;
    case CAUSE_UNSCHEDULED:
        explain_unscheduled(judgement->event, !judgement->coverage->running_ns, out);
        break;
    case CAUSE_LOSS:
        buffer_text(out, " was in samples that were lost or dropped: see that warning.");
        break;
    case CAUSE_GAP:
        buffer_text(out, " passed while the daemon restarted. Reset the session, or record again.");
        break;
    case CAUSE_GUEST:
        buffer_text(out, " was spent in KVM guests, which a hardware event leaves out by default. "
                         "Add the modifiers GH to include them, or H to mean that.");
        break;
    case CAUSE_SWITCHES:
        buffer_text(out, " went to the context switches themselves, which --off-cpu makes slower "
                         "and shows as waiting. Record without it to see that time on the CPU.");
        break;
    case CAUSE_KERNEL:
        buffer_printf(out, " was spent in the kernel, which ':u' leaves out. %s",
                      judgement->sampling->ctx->access.user_only
                          ? "Use the system service, with the right 'kernel'."
                          : "Ask the administrator for the right 'kernel'.");
        break;
    default:
        buffer_text(
            out, " passed with the timer held up, as in context switches, with interrupts off, or "
                 "when a hypervisor takes the CPU. Record on a less busy host, or sample cycles.");
        break;
    }
}

/* The largest cause, and the next if it matters too. */
static void explain_shortfall(const struct judgement *judgement, struct buffer *out) {
    const uint64_t *missed = judgement->missed_ns;
    enum cause first = 0, second = 0;

    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        first = missed[cause] > missed[first] ? cause : first;
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        if (cause != first && (second == first || missed[cause] > missed[second]))
            second = cause;
    buffer_printf(out, "The samples stand for only %u%% of %.2f s of CPU time.",
                  percent(judgement->sampled_ns, judgement->expected_ns),
                  (double)judgement->expected_ns / NS_PER_S);
    explain(judgement, first, out);
    if (exceeds(judgement, missed[second], second < CAUSE_KERNEL ? SHORT_PERMILLE : USUAL_PERMILLE,
                SHORT_FLOOR_NS))
        explain(judgement, second, out);
}

/* Another hardware event can go without a counter while the timed one has its own. */
static void explain_other_event(const struct judgement *judgement, struct buffer *out) {
    const struct coverage *coverage = judgement->coverage;
    const struct event_list *events = &judgement->sampling->ctx->events;
    unsigned share = percent(coverage->unscheduled_ns, coverage->enabled_ns);

    if (coverage->unscheduled_event >= events->events.count ||
        coverage->unscheduled_ns < SHORT_FLOOR_NS ||
        coverage->unscheduled_ns <= share_of(coverage->enabled_ns, SHORT_PERMILLE, 1000))
        return;
    buffer_printf(out, "Of the CPU time, %u%%", share);
    explain_unscheduled(&events->events.items[coverage->unscheduled_event], share == 100, out);
}

static int64_t as_reported(uint64_t ns) {
    return (int64_t)MIN(ns, INT64_MAX);
}

void sampling_judge_coverage(struct sampling *sampling, struct store_status *status) {
    CLEANUP(buffer_deinit) struct buffer message = {0};
    const struct coverage *coverage = &status->coverage;
    struct kperf_summary *totals = &status->totals;
    struct judgement judgement = {.sampling = sampling,
                                  .coverage = coverage,
                                  .totals = totals,
                                  .event = find_timed_event(sampling)};

    totals->cpu_ns = coverage->measured ? as_reported(coverage->cpu_ns) : -1;
    totals->sampled_ns = totals->kernel_ns = -1;
    if (!coverage->measured || !judgement.event)
        return;
    measure_samples(&judgement);
    find_causes(&judgement);
    totals->sampled_ns = as_reported(MIN(judgement.sampled_ns, coverage->cpu_ns));
    if (judgement.event->narrowed && all_ticks_ns(&judgement))
        totals->kernel_ns = as_reported(judgement.missed_ns[CAUSE_KERNEL]);
    if (is_clearly_short(&judgement))
        explain_shortfall(&judgement, &message);
    else
        explain_other_event(&judgement, &message);
    if (message.size || message.failed)
        warnings_add(&sampling->ctx->warnings, "undersampled", "%s",
                     buffer_cstring(&message)
                         ?: "The samples stand for only part of the CPU time.");
    else
        warnings_remove(&sampling->ctx->warnings, "undersampled");
}
