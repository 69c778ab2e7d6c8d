#include "lib/record/coverage_meter.h"

#include "lib/base/clock.h"
#include "lib/proc/proc.h"

/* Beyond twice the counter and this, ticks are the history of a process not seen before. */
#define TICKS_SLACK_NS (100 * NS_PER_MS)

/* A counter starts again from 0 when its CPU comes back online. */
static uint64_t growth(uint64_t now, uint64_t before) {
    return now - MIN(now, before);
}

static uint64_t thread_cpu_ns(void) {
    struct timespec now = {0};

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static size_t meter_event_count(const struct coverage_meter *meter) {
    return meter->config->events->events.count;
}

static const struct event *meter_event(const struct coverage_meter *meter, size_t index) {
    return &meter->config->events->events.items[index];
}

/* NULL if there is none. */
static const struct event *meter_timed_event(const struct coverage_meter *meter) {
    uint32_t index = meter->processor->timed_event;

    return index == NO_TIMED_EVENT ? NULL : meter_event(meter, index);
}

int coverage_meter_init(struct coverage_meter *meter, const struct sampler_config *config,
                        const struct sampling_evlist *sampling,
                        struct record_processor *processor) {
    *meter = (struct coverage_meter){
        .config = config,
        .sampling = sampling,
        .processor = processor,
        .totals = store_status(config->store).coverage,
        .events = calloc(config->events->events.count, sizeof(*meter->events)),
    };
    if (!meter->events)
        return -ENOMEM;
    meter->totals.measured = false;
    ARRAY_FOREACH (spec, &sampling->evlist.specs)
        meter->totals.measured |= !!(spec->attr.read_format & PERF_FORMAT_TOTAL_TIME_RUNNING);
    if (meter->totals.unscheduled_event < meter_event_count(meter))
        meter->events[meter->totals.unscheduled_event].unscheduled_ns =
            (int64_t)MIN(meter->totals.unscheduled_ns, INT64_MAX / 2);
    return 0;
}

void coverage_meter_deinit(struct coverage_meter *meter) {
    free(TAKE_PTR(meter->events));
}

/*
 * The spec that gives the targets' time on the CPU whose specs begin at `first`. A sampled clock is
 * best, since it starts and stops with the samples; the sideband event is enabled for longer.
 */
static size_t meter_find_time_base(const struct coverage_meter *meter, size_t first) {
    const struct sampling_evlist *sampling = meter->sampling;
    size_t at = first;

    for (; at + 1 < sampling->roles.count && sampling->roles.items[at] >= 0; at++) {
        const struct event *event = meter_event(meter, (size_t)sampling->roles.items[at]);

        if (event_is_clock(event) && event->group < 0)
            break;
    }
    return at;
}

/* Returns the sum of the time bases. */
static uint64_t meter_read_events(struct coverage_meter *meter) {
    const struct sampling_evlist *sampling = meter->sampling;
    const struct event_spec *specs = sampling->evlist.specs.items;
    struct event_reading base = {0};
    size_t base_spec = 0;
    uint64_t sum = 0;

    for (size_t i = 0; i < meter_event_count(meter); i++) {
        meter->events[i].before = meter->events[i].now;
        meter->events[i].now = (struct timed_reading){0};
    }
    for (size_t i = 0; i < sampling->roles.count; i++) {
        int32_t role = sampling->roles.items[i];

        if (!cpus_has(&meter->config->target->cpus, specs[i].cpu))
            continue;
        if (i == 0 || specs[i].cpu != specs[i - 1].cpu) {
            base_spec = meter_find_time_base(meter, i);
            base = sampling_evlist_read(&sampling->evlist, base_spec);
            sum += base.running_ns;
        }
        if (role < 0 || !event_is_timed(meter_event(meter, (size_t)role)))
            continue;

        struct event_reading own =
            i == base_spec ? base : sampling_evlist_read(&sampling->evlist, i);
        struct timed_reading *times = &meter->events[role].now;

        times->count += own.count;
        times->enabled_ns += base.running_ns;
        times->running_ns += own.running_ns;
    }
    return sum;
}

static void add_task(struct cpu_times *sum, int32_t id, enum proc_file file) {
    CLEANUP(closep) int fd = proc_open(id, file);
    struct proc_stat stat;

    if (fd >= 0 && proc_reread_stat(fd, &stat) >= 0)
        cpu_times_add(sum, stat.times);
}

static bool target_names(const struct target *target, int32_t pid) {
    ARRAY_FOREACH (named, &target->tasks)
        if (named->pid == pid)
            return true;
    return false;
}

/* A descendant's time is its own while it lives, and then passes to the parent that reaps it. */
static void add_tasks(struct cpu_times *sum, const struct task_table *tasks) {
    ARRAY_FOREACH (named, &tasks->target->tasks)
        add_task(sum, named->tid ?: named->pid, named->tid ? PROC_STAT : PROC_PROCESS_STAT);
    TABLE_FOREACH (slot, &tasks->by_pid) {
        const struct sampled_process *process = table_pointer(slot->value);
        const struct sampled_task *leader = task_table_find(tasks, process->pid);

        if (leader && !leader->exited_at && process->pid > 0 &&
            !target_names(tasks->target, process->pid))
            add_task(sum, process->pid, PROC_PROCESS_STAT);
    }
}

struct target_times {
    const struct target *target;
    struct cpu_times sum;
};

static void add_cpu(void *context, size_t cpu, struct cpu_times times) {
    struct target_times *found = context;

    if (cpu < CPUS_MAX && cpus_has(&found->target->cpus, (int)cpu))
        cpu_times_add(&found->sum, times);
}

static bool leaves_out_a_mode(const struct event *event) {
    const struct perf_event_attr *attr = &event->parts[0].attr;

    return attr->exclude_kernel || attr->exclude_user || attr->exclude_guest || attr->exclude_host;
}

/* The sums over the target, since its parts began. What cannot be read is left out. */
static struct cpu_times meter_read_ticks(const struct coverage_meter *meter) {
    const struct target *target = meter->config->target;
    const struct event *timed = meter_timed_event(meter);
    struct target_times found = {.target = target};

    if (!target->creds || (target->kind != TARGET_SYSTEM && !(timed && leaves_out_a_mode(timed))))
        return found.sum;
    if (target->kind == TARGET_TASKS)
        add_tasks(&found.sum, &meter->processor->tasks);
    else if (target->kind == TARGET_SYSTEM)
        cpu_times_for_each_cpu(add_cpu, &found);
    ARRAY_FOREACH (cgroup, &target->cgroups)
        cpu_times_add_cgroup(&found.sum, cgroup->fd);
    return found.sum;
}

void coverage_meter_skip(struct coverage_meter *meter) {
    const struct target *target = meter->config->target;

    meter->totals.counter_ns = meter_read_events(meter);
    meter->ticks = meter_read_ticks(meter);
    meter->processor->sampled = (struct sampled_sums){0};
    if (target->kind == TARGET_TASKS)
        meter->totals.tasks = MAX(meter->totals.tasks, meter->sampling->evlist.points.count);
}

void coverage_meter_add_gap(struct coverage_meter *meter) {
    uint64_t stored = meter->totals.counter_ns;

    coverage_meter_skip(meter);
    if (meter->config->target->kind == TARGET_SYSTEM)
        return;

    uint64_t gap = growth(meter->totals.counter_ns, stored);

    meter->totals.cpu_ns += gap;
    meter->totals.gap_ns += gap;
}

void coverage_meter_reset(struct coverage_meter *meter) {
    meter->totals = (struct coverage){.measured = meter->totals.measured};
    memset(meter->events, 0, meter_event_count(meter) * sizeof(*meter->events));
    coverage_meter_skip(meter);
}

bool coverage_meter_is_due(const struct coverage_meter *meter, uint64_t now, uint64_t parts) {
    return growth(now, meter->read_at) / parts >= meter->cost_ns;
}

/* Returns the CPU time of an interval in which the time bases grew by `counted_ns`. */
static uint64_t meter_add_ticks(struct coverage_meter *meter, uint64_t counted_ns) {
    struct cpu_times before = meter->ticks;
    struct cpu_times now = meter->ticks = meter_read_ticks(meter);
    struct cpu_times grown = {growth(now.user_ns, before.user_ns),
                              growth(now.system_ns, before.system_ns),
                              growth(now.guest_ns, before.guest_ns)};
    uint64_t ticks_ns = grown.user_ns + grown.system_ns;

    /* They fall when a process takes its time out of the target, and then say nothing. */
    if (now.user_ns >= before.user_ns && now.system_ns >= before.system_ns &&
        ticks_ns <= 2 * counted_ns + TICKS_SLACK_NS)
        cpu_times_add(&meter->totals.ticks, grown);
    /* A CPU's own events also run while it is idle. */
    return meter->config->target->kind == TARGET_SYSTEM ? ticks_ns : counted_ns;
}

static void meter_add_event(struct coverage_meter *meter, size_t index) {
    struct metered_event *event = &meter->events[index];
    struct coverage *totals = &meter->totals;
    uint64_t enabled = growth(event->now.enabled_ns, event->before.enabled_ns);
    uint64_t running = growth(event->now.running_ns, event->before.running_ns);

    if (index == meter->processor->timed_event) {
        totals->enabled_ns += enabled;
        totals->running_ns += running;
        totals->count += growth(event->now.count, event->before.count);
    }
    /* Signed, so that the delay between the two reads cancels out from one reading to the next. */
    if (event_traits(meter_event(meter, index))->multiplexed)
        event->unscheduled_ns += (int64_t)(enabled - running);
    if (event->unscheduled_ns > (int64_t)totals->unscheduled_ns) {
        totals->unscheduled_ns = (uint64_t)event->unscheduled_ns;
        totals->unscheduled_event = index;
    }
}

void coverage_meter_read(struct coverage_meter *meter) {
    struct coverage *totals = &meter->totals;
    uint64_t began = thread_cpu_ns();
    uint64_t before = totals->counter_ns;

    totals->counter_ns = meter_read_events(meter);
    totals->cpu_ns += meter_add_ticks(meter, growth(totals->counter_ns, before));
    totals->unscheduled_ns = 0;
    for (size_t i = 0; i < meter_event_count(meter); i++)
        meter_add_event(meter, i);
    meter->read_at = clock_now_ns();
    meter->cost_ns = growth(thread_cpu_ns(), began);
}

void coverage_meter_add_samples(struct coverage_meter *meter) {
    struct sampled_sums sums = meter->processor->sampled;

    meter->processor->sampled = (struct sampled_sums){0};
    meter->totals.periods += sums.periods;
    meter->totals.throttled_ns += sums.throttled_ns;
    meter->totals.tasks += sums.tasks;
    meter->totals.trimmed_ns += sums.trimmed_ns;
}
