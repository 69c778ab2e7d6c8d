#include "lib/record/sampling_plan.h"

#include "lib/base/clock.h"
#include "lib/base/compat.h"
#include "lib/base/file.h"
#include "lib/perf/ring.h"
#include "lib/target/event_spec.h"

#include <fcntl.h>
#include <inttypes.h>

#define NOMINAL_RATE 1000
#define HARDWARE_EVENTS_PER_S (4 * NS_PER_S) /* cycles or instructions, on a fast core */
#define RAW_BYTES_MAX 8192                   /* the kernel's limit on a tracepoint's data */
#define TRACE_RAW_BYTES_MAX 256              /* with room for a PERF_RECORD_LOST */
#define BRANCHES_MAX 64

/* A default ring holds this much of a busy CPU's samples. Setting one up is not free. */
#define RING_HOLDS_MS 120
#define RING_MIN (256 * KIB)
#define RING_MIN_WITH_BRANCHES (2 * MIB)
#define RING_MAX (16 * MIB)
#define RING_FOR_TRACEPOINTS (32 * MIB)
#define RING_FOR_OCCURRENCES (4 * MIB)
#define RING_FOR_SPE (8 * MIB)
#define RINGS_TOTAL_MAX (512 * MIB)
/*
 * A ring wakes its reader when it is a quarter full. With few CPUs, few samples share that cost, so
 * a quarter should last until the reader wakes anyway.
 */
#define ROOMY_RING_HOLDS_MS 800
#define ROOMY_RING_MAX (4 * MIB)
#define ROOMY_RINGS_TOTAL_MAX (32 * MIB)

static uint64_t kernel_setting(const char *path, int64_t fallback) {
    int64_t value;

    return (uint64_t)(file_read_int(AT_FDCWD, path, &value) < 0 || value <= 0 ? fallback : value);
}

uint64_t kernel_max_sample_rate(void) {
    return kernel_setting("/proc/sys/kernel/perf_event_max_sample_rate",
                          KERNEL_SAMPLE_RATE_DEFAULT);
}

size_t kernel_max_stack(void) {
    return kernel_setting("/proc/sys/kernel/perf_event_max_stack", PERF_MAX_STACK_DEPTH);
}

uint64_t event_rate(const struct event *event) {
    if (event->frequency)
        return event->frequency;
    if (event_is_clock(event))
        return MAX(NS_PER_S / event->period, 1);
    /* SPE takes no interrupt for a record. */
    if (!event_traits(event)->core_pmu || !event->period ||
        strncmp(event->parts[0].pmu ?: "", "arm_spe", strlen("arm_spe")) == 0)
        return NOMINAL_RATE;
    return MIN(MAX(HARDWARE_EVENTS_PER_S / event->period, 1), KERNEL_SAMPLE_RATE_DEFAULT);
}

uint64_t event_list_rate(const struct event_list *list) {
    uint64_t rate = 0;

    ARRAY_FOREACH (event, &list->events)
        rate += event_rate(event);
    return rate;
}

void sampling_plan_deinit(struct sampling_plan *plan) {
    array_deinit(&plan->specs);
    array_deinit(&plan->roles);
}

bool sampling_suits_cpus(const struct sampler_config *config) {
    const struct target *target = config->target;

    ARRAY_FOREACH (event, &config->events->events)
        if (!event_is_timed(event) || event_is_pinned(event))
            return false;
    return target->kind == TARGET_TASKS && target->creds && !target->creds->confined &&
           !config->options->spe &&
           (config->options->call_graph != KPERF_CALL_GRAPH_DWARF ||
            cpus_count(&target->cpus) <= AUTO_DWARF_CPUS_MAX);
}

bool sampling_may_use_cpus(const struct sampler_config *config) {
    return config->target->any_process && sampling_suits_cpus(config);
}

/* What all the records in a session's rings must agree on. */
static void attr_set_common(struct perf_event_attr *attr, const struct sampler_config *config) {
    attr->sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
    if (config->events->events.count > 1 || config->target->cgroups.count > 1 ||
        sampling_may_use_cpus(config))
        attr->sample_type |= PERF_SAMPLE_IDENTIFIER;
    attr->sample_id_all = 1;
    attr->use_clockid = 1;
    attr->clockid = CLOCK_MONOTONIC;
    attr->disabled = 1;
}

static void attr_set_rate(struct perf_event_attr *attr, const struct event *event) {
    attr->freq = event->frequency && !event_is_clock(event);
    if (attr->freq)
        attr->sample_freq = event->frequency;
    else
        attr->sample_period = event->frequency ? NS_PER_S / event->frequency : event->period;
    /*
     * With PERF_SAMPLE_PERIOD, a software event samples at each occurrence, whatever its
     * period. That is right for a period of 1, where one occurrence can weigh more than 1.
     */
    if (attr->freq || (attr->sample_period == 1 && event_traits(event)->has_fields))
        attr->sample_type |= PERF_SAMPLE_PERIOD;
}

static void attr_set_stacks(struct perf_event_attr *attr, const struct sampling_options *options) {
    if (options->call_graph == KPERF_CALL_GRAPH_NONE)
        return;
    attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
    attr->exclude_callchain_kernel = !options->kernel;
    if (options->call_graph != KPERF_CALL_GRAPH_DWARF)
        return;
    attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr->sample_regs_user = unwind_register_mask();
    attr->sample_stack_user = options->stack_bytes;
}

/*
 * A call's stack is taken at its return; a probe that ends no call says so by
 * exclude_callchain_user. One register at a system call's entry tells a 32-bit task.
 */
static void attr_set_trace(struct perf_event_attr *attr, const struct sampler_config *config,
                           const struct event *event) {
    attr->sample_type = (attr->sample_type & ~(uint64_t)PERF_SAMPLE_PERIOD) | PERF_SAMPLE_RAW;
    if (!trace_source_is_entry(config->events, event)) {
        if (!attr->exclude_callchain_user)
            attr_set_stacks(attr, config->options);
        attr->exclude_callchain_user = 0;
        return;
    }
    attr->sample_type |= PERF_SAMPLE_REGS_USER;
    attr->sample_regs_user = 1;
}

static struct perf_event_attr event_attr(const struct sampler_config *config,
                                         const struct event *event, const struct event_part *part,
                                         uint64_t read_format) {
    const struct sampling_options *options = config->options;
    struct perf_event_attr attr = part->attr;

    attr_set_common(&attr, config);
    attr_set_rate(&attr, event);
    if (options->spe)
        return attr;
    attr.read_format = read_format | PERF_FORMAT_TOTAL_TIME_RUNNING;
    if (options->trace) {
        attr_set_trace(&attr, config, event);
        return attr;
    }
    attr_set_stacks(&attr, options);
    if (attr.sample_type & PERF_SAMPLE_CALLCHAIN)
        attr.exclude_callchain_user = !event_allows_user_callchain(event);
    if (options->off_cpu &&
        event == &config->events->events.items[config->events->events.count - 1])
        return attr;
    attr.sample_type |= PERF_SAMPLE_IP;
    if (event_traits(event)->has_fields && !options->retention.aggregate)
        attr.sample_type |= PERF_SAMPLE_RAW;
    if (options->branch_type && event_traits(event)->core_pmu) {
        attr.sample_type |= PERF_SAMPLE_BRANCH_STACK;
        attr.branch_sample_type = options->branch_type;
    }
    return attr;
}

/* Sets a bit of `usable` for each part that the kernel takes. */
static int try_event(const struct sampler_config *config, const struct event *event,
                     uint64_t *usable, struct error *error) {
    *usable = 0;
    for (size_t i = 0; i < MIN(event->part_count, 64); i++) {
        const struct event_part *part = &event->parts[i];
        struct perf_event_attr attr = event_attr(config, event, part, 0);
        int cpu = part_first_cpu(part, &config->target->cpus, &config->topology->online);

        if (cpu < 0)
            continue;

        /* The kernel has these for certain, and closing a tracepoint again is slow. */
        int r = event_traits(event)->no_trial_open || event_is_clock(event)
                    ? 0
                    : target_try(config->target, &attr, cpu);

        if (r < 0 && !open_errno_is_unsupported(r))
            return open_errno_explain(r, event->name, error);
        *usable |= (uint64_t)(r >= 0) << i;
    }
    return 0;
}

int sampling_plan_add(struct sampling_plan *plan, struct event_spec spec, int32_t role) {
    return array_push(&plan->specs, spec) < 0 ? -ENOMEM : array_push(&plan->roles, role);
}

static int plan_add_events(struct sampling_plan *plan, const struct sampler_config *config,
                           const uint64_t *usable, uint64_t read_format, int cpu) {
    int32_t group = -1;
    int32_t members = 0;

    if (!cpus_has(&config->target->cpus, cpu))
        return 0;
    for (size_t i = 0; i < config->events->events.count; i++) {
        const struct event *event = &config->events->events.items[i];
        const struct event_part *part = event_nth_part(event, cpu, 0);

        if (!part || part - event->parts >= 64 || !(usable[i] >> (part - event->parts) & 1))
            continue;
        members = event->group >= 0 && event->group == group ? members + 1 : 0;
        group = event->group;

        struct event_spec spec = {.attr = event_attr(config, event, part, read_format),
                                  .cpu = cpu,
                                  .leader = members,
                                  .name = event->name};

        if (sampling_plan_add(plan, spec, (int32_t)i) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* A task maps and wakes wherever it runs, so these are on every CPU, sampled or not. */
static int plan_add_dummies(struct sampling_plan *plan, const struct sampler_config *config,
                            uint64_t read_format, int cpu) {
    const struct sampling_options *options = config->options;
    struct event_spec sideband = {.attr = dummy_attr(), .cpu = cpu};

    attr_set_common(&sideband.attr, config);

    struct event_spec switches = sideband;

    sideband.attr.mmap = sideband.attr.mmap2 = 1;
    sideband.attr.comm = sideband.attr.comm_exec = 1;
    sideband.attr.task = 1;
    if (event_list_has_probe(config->events, true))
        sideband.attr.sample_type |= SAMPLE_TYPE_STAYS_WITH_TASK;
    sideband.attr.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING;
    switches.attr.context_switch = 1;
    switches.attr.read_format = read_format;

    if (sampling_plan_add(plan, sideband, ROLE_SIDEBAND) < 0)
        return -ENOMEM;
    if (options->switches || options->off_cpu ||
        (options->spe && config->target->kind != TARGET_TASKS))
        return sampling_plan_add(plan, switches, ROLE_SWITCHES);
    return 0;
}

static int explain_no_event(const struct sampler_config *config, struct error *error) {
    const char *name = config->events->events.items[0].name;

    if (config->options->branch_type)
        return error_set(error, ERROR_UNSUPPORTED,
                         "Branch stacks need Intel LBR, AMD LBR or Arm BRBE, which most virtual "
                         "machines hide; on AMD Zen 3, the event branch-brs with a period. Sample "
                         "without them, or "
                         "try another filter.",
                         "This machine cannot sample '%s' with these branches.", name);
    return error_set(error, ERROR_UNSUPPORTED,
                     "Sample cpu-clock, task-clock or page-faults, which every machine has.",
                     "This machine cannot sample '%s'%s.", name,
                     config->events->events.count > 1 ? ", nor any of the other events" : "");
}

static int plan_add_specs(struct sampling_plan *plan, const struct sampler_config *config,
                          struct error *error) {
    struct perf_event_attr with_lost = dummy_attr();
    uint64_t usable[EVENTS_MAX + 1];
    bool any = false;

    for (size_t i = 0; i < config->events->events.count; i++) {
        const struct event *event = &config->events->events.items[i];
        int r = try_event(config, event, &usable[i], error);

        if (r < 0)
            return r;
        if (!usable[i])
            warnings_add(config->warnings, "unsupported",
                         "This machine cannot sample '%s', so it is left out.", event->name);
        any |= usable[i] && (!config->options->branch_type || event_traits(event)->core_pmu);
    }
    if (!any)
        return explain_no_event(config, error);
    with_lost.read_format = PERF_FORMAT_LOST;
    if (target_try(&(struct target){.kind = TARGET_TASKS}, &with_lost, -1) == -EINVAL)
        with_lost.read_format = 0;
    CPUS_FOREACH (cpu, &config->topology->present)
        if (plan_add_events(plan, config, usable, with_lost.read_format, cpu) < 0 ||
            plan_add_dummies(plan, config, with_lost.read_format, cpu) < 0)
            return -ENOMEM;
    return 0;
}

static uint64_t record_bytes(const struct sampler_config *config, size_t frames) {
    const struct sampling_options *options = config->options;
    uint64_t bytes = 64;

    if (options->call_graph != KPERF_CALL_GRAPH_NONE)
        bytes += 8 * frames;
    if (options->call_graph == KPERF_CALL_GRAPH_DWARF)
        bytes += 8 * UNWIND_REGISTERS_MAX + 24 + options->stack_bytes;
    if (options->branch_type)
        bytes += 16 + BRANCHES_MAX * sizeof(struct perf_branch_entry);
    return MIN(bytes, RING_RECORD_MAX);
}

/* Of a busy CPU. */
static uint64_t bytes_per_ms(const struct sampler_config *config) {
    return event_list_rate(config->events) * record_bytes(config, 32) / 1000;
}

static uint64_t default_ring_size(const struct sampler_config *config) {
    const struct sampling_options *options = config->options;
    uint64_t least = options->branch_type ? RING_MIN_WITH_BRANCHES : RING_MIN;

    if (options->spe)
        return RING_FOR_SPE;
    if (options->switches)
        least = RING_FOR_OCCURRENCES;
    ARRAY_FOREACH (event, &config->events->events) {
        if (event_traits(event)->has_fields || options->trace)
            return RING_FOR_TRACEPOINTS;
        if (!event->frequency && !event_is_clock(event))
            least = options->call_graph == KPERF_CALL_GRAPH_DWARF ? RING_MAX : RING_FOR_OCCURRENCES;
    }
    return ring_size_for(MAX(MIN(bytes_per_ms(config) * RING_HOLDS_MS, RING_MAX), least));
}

static uint64_t shrink_to_fit(uint64_t size, uint64_t room, uint64_t least) {
    while (size > room && size / 2 >= ring_size_for(least))
        size /= 2;
    return size;
}

/* For each CPU: half of what is left, so that the user's next session has some too. */
static uint64_t ring_room(const struct sampler_config *config) {
    return MIN(quota_room(config->quotas->ring_bytes) / 2, RINGS_TOTAL_MAX) /
           cpus_count(&config->topology->present);
}

bool sampling_plan_fits_largest_copy(const struct sampler_config *config) {
    struct sampling_options options = *config->options;
    struct sampler_config largest = *config;

    options.stack_bytes = STACK_BYTES_MAX;
    largest.options = &options;
    return default_ring_size(&largest) <= ring_room(config);
}

/* Larger than it need be, to be read less often. */
static uint64_t roomy_ring_size(const struct sampler_config *config) {
    uint64_t size = ring_size_for(MIN(bytes_per_ms(config) * ROOMY_RING_HOLDS_MS, ROOMY_RING_MAX));
    /* What is read at one wakeup has to fit in the quota on stored bytes too. */
    uint64_t room = MIN(ROOMY_RINGS_TOTAL_MAX, quota_room(config->quotas->stored_bytes) / 4) /
                    cpus_count(&config->topology->present);

    return MAX(shrink_to_fit(size, MIN(room, ring_room(config) / 4), RING_MIN),
               default_ring_size(config));
}

static int plan_size_rings(struct sampling_plan *plan, const struct sampler_config *config,
                           struct error *error) {
    const struct sampling_options *options = config->options;
    struct ring_sizes *sizes = &plan->sizes;
    uint64_t record = record_bytes(config, kernel_max_stack() + 8);
    uint64_t room = ring_room(config);

    sizes->largest_record = record + (options->trace ? TRACE_RAW_BYTES_MAX : RAW_BYTES_MAX);
    sizes->sideband = shrink_to_fit(ring_size_for(RING_FOR_SIDEBAND), room / 4, 32 * KIB);
    sizes->samples = options->ring_bytes ? ring_size_for(options->ring_bytes)
                                         : shrink_to_fit(roomy_ring_size(config), room, 4 * record);
    if (sizes->samples <= record)
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Ask for larger rings, or copy less of the stack.",
                         "A ring of %" PRIu64 " bytes cannot hold one sample of %" PRIu64 ".",
                         sizes->samples, record);
    if (options->spe) {
        /* The driver wants at least two pages. */
        sizes->aux = MAX(sizes->samples, 2 * ring_size_for(1));
        sizes->samples = sizes->sideband;
    }
    return 0;
}

int sampling_plan_init(struct sampling_plan *plan, const struct sampler_config *config,
                       const char *filter, bool on_exec, struct error *error) {
    *plan = (struct sampling_plan){0};

    int r = plan_size_rings(plan, config, error);

    if (r < 0)
        return r;
    r = plan_add_specs(plan, config, error);
    if (r < 0)
        return r;
    for (size_t i = 0; i < plan->specs.count; i++) {
        int32_t role = plan->roles.items[i];

        plan->specs.items[i].attr.enable_on_exec = on_exec;
        if (role >= 0 && config->events->events.items[role].class == EVENT_TRACEPOINT)
            plan->specs.items[i].filter = filter;
    }
    return 0;
}
