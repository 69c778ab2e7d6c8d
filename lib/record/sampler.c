#include "lib/record/sampler.h"

#include "lib/base/clock.h"
#include "lib/proc/proc.h"
#include "lib/record/reader_thread.h"
#include "lib/target/open_need.h"

/* By default, copy as much of the stack as keeps a CPU's samples within this. */
#define AUTO_STACK_BYTES_PER_S (32 * MIB)
#define AUTO_STACK_BYTES_MAX (32 * KIB)

struct sampler {
    struct sampler_config config;
    struct sampling_evlist sampling;
    struct record_processor processor;
    struct reader_thread reader;
    struct charge rate_charge;
    struct charge thread_charge; /* kept while the threads pause, so that they can always go on */
    struct charge fd_charge;     /* for the threads' fds, even while it is stopped */
    bool running;
};

DEFINE_CLEANUP(struct sampler, sampler_free)

static struct sampler *sampler_alloc(const struct sampler_config *config) {
    struct sampler *sampler = calloc(1, sizeof(*sampler));

    if (!sampler)
        return NULL;
    sampler->config = *config;
    record_processor_init(&sampler->processor, config, &sampler->sampling.id_map);
    reader_thread_init(&sampler->reader, &sampler->sampling, &sampler->processor);
    cpu_wide_init(&sampler->reader.cpu_wide, &sampler->config, &sampler->sampling,
                  &sampler->processor);
    sampler->rate_charge.quota = config->quotas->sample_rate;
    sampler->thread_charge.quota = config->quotas->threads;
    sampler->fd_charge.quota = config->quotas->fds;
    charge_force(&sampler->fd_charge, reader_thread_fd_count(&sampler->reader));
    return sampler;
}

void sampler_free(struct sampler *sampler) {
    if (!sampler)
        return;
    reader_thread_stop(&sampler->reader, clock_now_ns(), false);
    pipeline_free(sampler->processor.pipeline);
    coverage_meter_deinit(&sampler->reader.meter);
    record_processor_deinit(&sampler->processor);
    sampling_evlist_deinit(&sampler->sampling);
    charge_deinit(&sampler->rate_charge);
    charge_deinit(&sampler->thread_charge);
    charge_deinit(&sampler->fd_charge);
    free(sampler);
}

static uint64_t sampler_rate(const struct sampler *sampler) {
    uint64_t rate = 0, of_probes = 0;

    /* How often probes fire does not follow from how many there are. */
    ARRAY_FOREACH (event, &sampler->config.events->events) {
        if (event->class == EVENT_PROBE && !event->frequency)
            of_probes = event_rate(event);
        else
            rate += event_rate(event);
    }
    return rate + of_probes;
}

static bool sampler_target_keeps_frame_pointers(struct sampler *sampler) {
    ARRAY_FOREACH (named, &sampler->config.target->tasks) {
        const struct sampled_task *task =
            task_table_get(&sampler->processor.tasks, named->pid, named->tid ?: named->pid);

        if (!task || !task->process->maps)
            return false;
        ARRAY_FOREACH (mapping, &task->process->maps->mappings)
            if (mapping->dso->kind == DSO_FILE &&
                !resolver_has_frame_pointers(sampler->config.resolver, mapping->dso))
                return false;
    }
    return true;
}

/* A trace's system calls and probes fire with no lock held. */
static bool sampler_needs_stack_copies(const struct sampler *sampler) {
    ARRAY_FOREACH (event, &sampler->config.events->events)
        if (!sampler->config.options->trace && !event_allows_user_callchain(event))
            return true;
    return false;
}

static enum kperf_call_graph sampler_choose_call_graph(struct sampler *sampler, bool on_exec) {
    const struct target *target = sampler->config.target;

    if (!unwind_register_mask())
        return KPERF_CALL_GRAPH_FP;
    if (sampler_needs_stack_copies(sampler))
        return KPERF_CALL_GRAPH_DWARF;
    if (target->kind != TARGET_TASKS)
        return cpus_count(&target->cpus) > AUTO_DWARF_CPUS_MAX ? KPERF_CALL_GRAPH_FP
                                                               : KPERF_CALL_GRAPH_DWARF;
    return !on_exec && sampler_target_keeps_frame_pointers(sampler) ? KPERF_CALL_GRAPH_FP
                                                                    : KPERF_CALL_GRAPH_DWARF;
}

static void sampler_set_defaults(struct sampler *sampler, bool on_exec) {
    struct sampling_options *options = sampler->config.options;
    uint64_t bytes = STACK_BYTES_DEFAULT;

    if (options->call_graph == KPERF_CALL_GRAPH_FP && sampler_needs_stack_copies(sampler)) {
        options->call_graph = KPERF_CALL_GRAPH_DWARF;
        warnings_add(sampler->config.warnings, "callGraphChanged",
                     "Stacks are unwound with DWARF, as this architecture's kernel can deadlock "
                     "when it follows frame pointers at a tracepoint or a software event.");
    }
    if (options->call_graph == KPERF_CALL_GRAPH_AUTO) {
        bool steady = true;

        options->call_graph = sampler_choose_call_graph(sampler, on_exec);
        ARRAY_FOREACH (event, &sampler->config.events->events)
            steady &= event->frequency || event_is_clock(event);
        while (steady && !options->ring_bytes && bytes < AUTO_STACK_BYTES_MAX &&
               2 * bytes * sampler_rate(sampler) <= AUTO_STACK_BYTES_PER_S)
            bytes *= 2;
        /*
         * An open event's copy cannot be made larger when stacks come back cut. But the kernel
         * stops at the end of the stack, so asking for the most costs a shallow one only ring
         * space.
         */
        if (bytes == AUTO_STACK_BYTES_MAX && sampling_plan_fits_largest_copy(&sampler->config))
            bytes = STACK_BYTES_MAX;
    }
    options->stack_bytes = options->stack_bytes ?: (uint32_t)bytes;
}

/* Once the events are open. */
static int sampler_prepare(struct sampler *sampler) {
    const struct sampler_config *config = &sampler->config;
    struct record_processor *processor = &sampler->processor;
    uint32_t timed = sampling_evlist_find_timed(&sampler->sampling, config);
    int r = coverage_meter_init(&sampler->reader.meter, config, &sampler->sampling, processor);

    processor->timed_event = timed;
    processor->skips_idle =
        timed != NO_TIMED_EVENT && event_is_clock(&config->events->events.items[timed]);
    return r < 0 ? r : pipeline_new(config, kernel_max_stack(), &processor->pipeline);
}

static void sampler_store_coverage(struct sampler *sampler, uint64_t until) {
    store_set_coverage(sampler->config.store, &sampler->reader.meter.totals);
    store_account(sampler->config.store, &(struct kperf_summary){0}, until);
}

static int sampler_run(struct sampler *sampler) {
    sampler_store_coverage(sampler, clock_now_ns());

    int r = reader_thread_start(&sampler->reader);

    sampler->running = r >= 0;
    return r;
}

static int sampler_charge_threads(struct sampler *sampler, struct error *error) {
    return charge_set(&sampler->thread_charge, reader_thread_count(&sampler->reader), error);
}

/* The resolver holds each process's root directory, and each mapped file twice to read it. */
static uint64_t sampler_count_file_fds(struct sampler *sampler) {
    uint64_t fds = 0;

    ARRAY_FOREACH (named, &sampler->config.target->tasks) {
        const struct sampled_task *task =
            task_table_get(&sampler->processor.tasks, named->pid, named->tid ?: named->pid);

        if (task && task->process->maps)
            fds += 1 + 2 * task->process->maps->mappings.count;
    }
    return fds;
}

int sampler_new(const struct sampler_config *config, const char *filter, bool on_exec,
                struct sampler **sampler, struct error *error) {
    CLEANUP(sampler_freep) struct sampler *made = sampler_alloc(config);
    int r = made ? charge_set(&made->rate_charge, sampler_rate(made), error) : -ENOMEM;
    /* To time the exec itself, a trace starts at once, and discards what comes before. */
    bool early = on_exec && config->options->trace && config->target->tasks.count == 1;

    if (r < 0)
        return r;
    made->processor.tracer.awaits_exec = early;
    on_exec &= !early;
    r = on_exec ? sampler_charge_threads(made, error) : 0;
    if (r < 0)
        return r;
    sampler_set_defaults(made, on_exec);
    r = sampling_evlist_init(&made->sampling, config, filter, on_exec, error);
    if (r == -EDQUOT && config->target->need)
        config->target->need->fds += made->fd_charge.amount + sampler_count_file_fds(made);
    if (r < 0)
        return r;
    r = sampler_prepare(made);
    if (r < 0)
        return r;
    if (on_exec) {
        coverage_meter_skip(&made->reader.meter);
        pipeline_await_late_names(made->processor.pipeline);
    }
    sampler_store_coverage(made, 0);
    r = on_exec ? sampler_run(made) : early ? sampler_start(made, error) : 0;
    if (r < 0)
        return r;
    *sampler = TAKE_PTR(made);
    return 0;
}

bool sampler_has_event(const struct sampler *sampler, size_t event) {
    return sampling_evlist_has_event(&sampler->sampling, event);
}

static void sampler_synthesize_thread(struct sampler *sampler, int32_t pid, int32_t tid) {
    struct sampled_task *task = task_table_get(&sampler->processor.tasks, pid, tid);
    struct proc_stat stat;

    if (!task || !sampler->config.options->off_cpu || proc_read_stat(tid, &stat) < 0 ||
        !task_table_recheck(&sampler->processor.tasks, pid, tid))
        return;
    if (strchr("SDTtI", stat.state))
        offcpu_begin_without_stack(&sampler->processor, task, -1);
    else if (stat.state == 'R')
        offcpu_assume_running(&sampler->processor, task, clock_now_ns());
}

/*
 * Reads from /proc the tasks and maps that predate the records, as perf's synthesized events do. A
 * cgroup's processes are looked up when they are first seen.
 */
static void sampler_synthesize(struct sampler *sampler) {
    CLEANUP(array_cleanup) struct pid_list pids = {0};
    CLEANUP(array_cleanup) struct pid_list tids = {0};
    const struct target *target = sampler->config.target;

    task_table_invalidate(&sampler->processor.tasks);
    if (target->kind == TARGET_TASKS)
        ARRAY_FOREACH (point, &sampler->sampling.evlist.points)
            sampler_synthesize_thread(sampler, point->pid, point->tid);
    if (target->kind != TARGET_SYSTEM || proc_list_processes(&pids) < 0)
        return;
    ARRAY_FOREACH (pid, &pids) {
        tids.count = 0;
        if (sampler->config.options->off_cpu && !target->cpus_given &&
            proc_list_threads(*pid, &tids) >= 0)
            ARRAY_FOREACH (tid, &tids)
                sampler_synthesize_thread(sampler, *pid, *tid);
        else
            task_table_get(&sampler->processor.tasks, *pid, *pid);
    }
}

/* Sideband first: what changes while /proc is read is then applied on top of it. */
static int sampler_enable(struct sampler *sampler) {
    int r = sampling_evlist_enable_dummies(&sampler->sampling, true);

    if (r < 0)
        return r;
    sampler_synthesize(sampler);
    coverage_meter_skip(&sampler->reader.meter);
    r = sampling_evlist_enable_events(&sampler->sampling, true);
    sampler->processor.enabled_at = clock_now_ns();
    offcpu_restart_running(&sampler->processor, sampler->processor.enabled_at);
    call_tracer_lose(&sampler->processor.tracer, clock_now_ns());
    sampler->processor.tracer.complete_until = UINT64_MAX;
    return r < 0 ? r : sampler_run(sampler);
}

static int sampler_disable(struct sampler *sampler) {
    uint64_t now = clock_now_ns();

    sampler->processor.tracer.complete_until = now;

    int events = sampling_evlist_enable_events(&sampler->sampling, false);
    int dummies = sampling_evlist_enable_dummies(&sampler->sampling, false);

    reader_thread_stop(&sampler->reader, now, false);
    charge_deinit(&sampler->thread_charge);
    sampler->running = false;
    return events < 0 ? events : dummies;
}

int sampler_start(struct sampler *sampler, struct error *error) {
    int r = sampler_charge_threads(sampler, error);

    if (r < 0 || sampler->running)
        return r;
    sampling_evlist_discard(&sampler->sampling);
    r = sampler_enable(sampler);
    if (r < 0)
        sampler_disable(sampler);
    return r;
}

int sampler_stop(struct sampler *sampler) {
    int r = sampler_disable(sampler);

    sampling_evlist_cancel_on_exec(&sampler->sampling, sampler->config.target);
    return r;
}

void sampler_flush(struct sampler *sampler) {
    if (sampler)
        reader_thread_flush(&sampler->reader);
}

int sampler_reset(struct sampler *sampler) {
    uint64_t now = clock_now_ns();

    reader_thread_stop(&sampler->reader, now, true);
    store_clear(sampler->config.store);
    stack_faults_clear(sampler->config.faults);
    coverage_meter_reset(&sampler->reader.meter);
    offcpu_restart_running(&sampler->processor, now);
    pipeline_reset(sampler->processor.pipeline);
    return sampler->running ? sampler_run(sampler) : 0;
}

static int sampler_reopen_cpu(struct sampler *sampler, int cpu) {
    int r = sampling_evlist_reopen_cpu(&sampler->sampling, sampler->config.target, cpu);

    if (r < 0 || !sampler->running)
        return r;
    r = sampling_evlist_enable_dummies(&sampler->sampling, true);
    return r < 0 ? r : sampling_evlist_enable_events(&sampler->sampling, true);
}

int sampler_cpu_returned(struct sampler *sampler, int cpu) {
    if (sampler->config.target->kind == TARGET_TASKS)
        return 0;
    reader_thread_stop(&sampler->reader, clock_now_ns(), true);

    int r = sampler_reopen_cpu(sampler, cpu);

    if (!sampler->running)
        return r;
    coverage_meter_skip(&sampler->reader.meter);
    /* Tasks have been running there with no sideband. */
    call_tracer_lose(&sampler->processor.tracer, clock_now_ns());
    task_table_invalidate(&sampler->processor.tasks);

    int resumed = sampler_run(sampler);

    return r < 0 ? r : resumed;
}

void sampler_save(const struct sampler *sampler, struct snapshot *out) {
    sampling_evlist_save(&sampler->sampling, out);
}

int sampler_restore(const struct sampler_config *config, struct snapshot_reader *in, bool running,
                    struct sampler **sampler) {
    CLEANUP(sampler_freep) struct sampler *made = sampler_alloc(config);
    uint64_t since = store_status(config->store).complete_until;
    int r = made ? sampling_evlist_restore(&made->sampling, in, config->quotas) : -ENOMEM;
    uint64_t now = clock_now_ns();

    if (r < 0)
        return r;
    ARRAY_FOREACH (event, &config->events->events)
        if (event_is_clock(event) && !event->period && !event->frequency)
            return -EBADMSG;
    ARRAY_FOREACH (role, &made->sampling.roles)
        if (*role >= (int64_t)config->events->events.count)
            return -EBADMSG;
    r = sampler_prepare(made);
    if (r < 0)
        return r;
    if (running) {
        store_account(config->store, &(struct kperf_summary){.gap_ns = now - MIN(since, now)}, now);
        coverage_meter_add_gap(&made->reader.meter);
        charge_force(&made->thread_charge, reader_thread_count(&made->reader));
        r = sampler_enable(made);
        if (r < 0)
            return r;
    }
    charge_force(&made->rate_charge, sampler_rate(made));
    *sampler = TAKE_PTR(made);
    return 0;
}
