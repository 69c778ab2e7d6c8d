#include "lib/record/sampler.h"

#include "lib/base/clock.h"
#include "lib/proc/proc.h"
#include "lib/record/reader_thread.h"

/* Copying stacks from every CPU of a larger machine costs too much to do unasked. */
#define AUTO_DWARF_CPUS_MAX 16
/* Left to itself, it copies as much of the stack as keeps a CPU's samples within this. */
#define AUTO_STACK_BYTES_PER_S (32 * MIB)
#define AUTO_STACK_BYTES_MAX (32 * KIB)

struct sampler {
    struct sampler_config config;
    struct source source;
    struct intake intake;
    struct drain drain;
    struct charge rate_charge;
    bool running;
};

DEFINE_CLEANUP(struct sampler, sampler_free)

static struct sampler *sampler_alloc(const struct sampler_config *config) {
    struct sampler *sampler = calloc(1, sizeof(*sampler));

    if (!sampler)
        return NULL;
    sampler->config = *config;
    sampler->intake = (struct intake){
        .options = config->options,
        .id_map = &sampler->source.id_map,
        .wait_event = (uint32_t)config->events->events.count - 1,
        .tasks = {config->target, config->resolver, config->warnings,
                  .charge.quota = config->quotas->stored_bytes},
    };
    sampler->drain = (struct drain){.source = &sampler->source, .intake = &sampler->intake};
    sampler->rate_charge.quota = config->quotas->sample_rate;
    return sampler;
}

void sampler_free(struct sampler *sampler) {
    if (!sampler)
        return;
    drain_stop(&sampler->drain, clock_now_ns(), false);
    pipeline_free(sampler->intake.pipeline);
    intake_deinit(&sampler->intake);
    source_deinit(&sampler->source);
    charge_deinit(&sampler->rate_charge);
    free(sampler);
}

static uint64_t sampler_rate(const struct sampler *sampler) {
    uint64_t rate = 0;

    ARRAY_FOREACH (event, &sampler->config.events->events)
        rate += event_rate(event);
    return rate;
}

static bool sampler_target_keeps_frame_pointers(struct sampler *sampler) {
    ARRAY_FOREACH (named, &sampler->config.target->tasks) {
        const struct task *task =
            tasks_get(&sampler->intake.tasks, named->pid, named->tid ?: named->pid);

        if (!task || !task->process->maps)
            return false;
        ARRAY_FOREACH (mapping, &task->process->maps->mappings)
            if (mapping->dso->kind == DSO_FILE &&
                !resolver_has_frame_pointers(sampler->config.resolver, mapping->dso))
                return false;
    }
    return true;
}

static enum kperf_call_graph sampler_choose_unwinding(struct sampler *sampler, bool on_exec) {
    const struct target *target = sampler->config.target;

    if (!unwind_register_mask())
        return KPERF_CALL_GRAPH_FP;
    if (target->kind != TARGET_TASKS)
        return cpus_count(&target->cpus) > AUTO_DWARF_CPUS_MAX ? KPERF_CALL_GRAPH_FP
                                                               : KPERF_CALL_GRAPH_DWARF;
    return !on_exec && sampler_target_keeps_frame_pointers(sampler) ? KPERF_CALL_GRAPH_FP
                                                                    : KPERF_CALL_GRAPH_DWARF;
}

static void sampler_settle_options(struct sampler *sampler, bool on_exec) {
    struct sampling_options *options = sampler->config.options;
    uint64_t bytes = STACK_BYTES_DEFAULT;

    if (options->call_graph == KPERF_CALL_GRAPH_AUTO) {
        bool steady = true;

        options->call_graph = sampler_choose_unwinding(sampler, on_exec);
        ARRAY_FOREACH (event, &sampler->config.events->events)
            steady &= event->frequency || event_is_clock(event);
        while (steady && !options->ring_bytes && bytes < AUTO_STACK_BYTES_MAX &&
               2 * bytes * sampler_rate(sampler) <= AUTO_STACK_BYTES_PER_S)
            bytes *= 2;
    }
    options->stack_bytes = options->stack_bytes ?: (uint32_t)bytes;
}

static int sampler_add_pipeline(struct sampler *sampler) {
    const struct sampler_config *config = &sampler->config;
    struct pipeline_config pipeline = {
        .options = config->options,
        .target = config->target,
        .store = config->store,
        .resolver = config->resolver,
        .stored_bytes = config->quotas->stored_bytes,
        .warnings = config->warnings,
        .chain_limit = kernel_max_stack(),
        .stored = config->stored,
        .context = config->context,
    };

    return pipeline_new(&pipeline, &sampler->intake.pipeline);
}

static int sampler_attach(struct sampler *sampler, const char *filter, bool on_exec,
                          struct error *error) {
    const struct sampler_config *config = &sampler->config;
    CLEANUP(plan_deinit) struct plan plan = {0};
    struct plan_request request = {
        .options = config->options,
        .events = config->events,
        .target = config->target,
        .topology = config->topology,
        .filter = filter,
        .on_exec = on_exec,
        .ring_room = quota_room(config->quotas->ring_bytes),
        .warnings = config->warnings,
    };
    int r = plan_init(&plan, &request, error);

    if (r < 0)
        return r;
    return source_init(&sampler->source, &plan, config->target, config->quotas, config->warnings,
                       error);
}

static int sampler_run(struct sampler *sampler) {
    store_account(sampler->config.store, &(struct kperf_summary){0}, clock_now_ns());

    int r = drain_start(&sampler->drain);

    sampler->running = r >= 0;
    return r;
}

int sampler_new(const struct sampler_config *config, const char *filter, bool on_exec,
                struct sampler **sampler, struct error *error) {
    CLEANUP(sampler_freep) struct sampler *made = sampler_alloc(config);
    int r = made ? charge_set(&made->rate_charge, sampler_rate(made), error) : -ENOMEM;

    if (r < 0)
        return r;
    sampler_settle_options(made, on_exec);
    r = sampler_attach(made, filter, on_exec, error);
    if (r >= 0)
        r = sampler_add_pipeline(made);
    if (r >= 0 && on_exec)
        r = sampler_run(made);
    if (r >= 0)
        *sampler = TAKE_PTR(made);
    return r;
}

bool sampler_has_event(const struct sampler *sampler, size_t event) {
    return source_has_event(&sampler->source, event);
}

static void sampler_survey_thread(struct sampler *sampler, int32_t pid, int32_t tid) {
    struct task *task = tasks_get(&sampler->intake.tasks, pid, tid);
    struct proc_stat stat;

    if (task && sampler->config.options->off_cpu && proc_read_stat(tid, &stat) >= 0 &&
        strchr("SDTtI", stat.state) && tasks_vouch(&sampler->intake.tasks, pid, tid))
        waits_assume(&sampler->intake, task, -1);
}

/*
 * Learns what the records will not tell, since it happened before them. Of a cgroup, each process
 * is looked up when it is first seen.
 */
static void sampler_survey(struct sampler *sampler) {
    CLEANUP(array_cleanup) struct pid_list pids = {0};
    CLEANUP(array_cleanup) struct pid_list tids = {0};
    const struct target *target = sampler->config.target;

    tasks_distrust(&sampler->intake.tasks);
    if (target->kind == TARGET_TASKS)
        ARRAY_FOREACH (point, &sampler->source.evlist.points)
            sampler_survey_thread(sampler, point->pid, point->tid);
    if (target->kind != TARGET_SYSTEM || proc_list_processes(&pids) < 0)
        return;
    ARRAY_FOREACH (pid, &pids) {
        tids.count = 0;
        if (sampler->config.options->off_cpu && !target->cpus_given &&
            proc_list_threads(*pid, &tids) >= 0)
            ARRAY_FOREACH (tid, &tids)
                sampler_survey_thread(sampler, *pid, *tid);
        else
            tasks_get(&sampler->intake.tasks, *pid, *pid);
    }
}

/* Sideband first: what changes during the survey is then played over what that found. */
static int sampler_enable(struct sampler *sampler) {
    int r = source_switch_dummies(&sampler->source, true);

    if (r < 0)
        return r;
    sampler_survey(sampler);
    r = source_switch_events(&sampler->source, true);
    sampler->intake.began = clock_now_ns();
    return r < 0 ? r : sampler_run(sampler);
}

static int sampler_disable(struct sampler *sampler) {
    uint64_t now = clock_now_ns();
    int events = source_switch_events(&sampler->source, false);
    int dummies = source_switch_dummies(&sampler->source, false);

    drain_stop(&sampler->drain, now, false);
    sampler->running = false;
    return events < 0 ? events : dummies;
}

int sampler_start(struct sampler *sampler) {
    int r = sampler->running ? 0 : sampler_enable(sampler);

    if (r < 0)
        sampler_disable(sampler);
    return r;
}

int sampler_stop(struct sampler *sampler) {
    return sampler_disable(sampler);
}

void sampler_flush(struct sampler *sampler) {
    drain_flush(&sampler->drain);
}

int sampler_reset(struct sampler *sampler) {
    drain_stop(&sampler->drain, clock_now_ns(), true);
    store_clear(sampler->config.store);
    pipeline_reset(sampler->intake.pipeline);
    return sampler->running ? sampler_run(sampler) : 0;
}

int sampler_cpu_returned(struct sampler *sampler, int cpu) {
    if (sampler->config.target->kind == TARGET_TASKS)
        return 0;
    drain_stop(&sampler->drain, clock_now_ns(), true);

    int r = source_reopen_cpu(&sampler->source, sampler->config.target, cpu);

    if (!sampler->running)
        return r;
    /* Tasks have been running there unseen. */
    tasks_distrust(&sampler->intake.tasks);
    if (r >= 0)
        r = source_switch_dummies(&sampler->source, true);
    if (r >= 0)
        r = source_switch_events(&sampler->source, true);

    int resumed = sampler_run(sampler);

    return r < 0 ? r : resumed;
}

void sampler_save(const struct sampler *sampler, struct snapshot *out) {
    source_save(&sampler->source, out);
}

int sampler_restore(const struct sampler_config *config, struct snapshot_reader *in, bool running,
                    struct sampler **sampler) {
    CLEANUP(sampler_freep) struct sampler *made = sampler_alloc(config);
    uint64_t since = store_status(config->store).complete_until;
    int r = made ? source_restore(&made->source, in, config->quotas) : -ENOMEM;
    uint64_t now = clock_now_ns();

    if (r >= 0)
        r = sampler_add_pipeline(made);
    if (r >= 0 && running) {
        store_account(config->store, &(struct kperf_summary){.gap_ns = now - MIN(since, now)}, now);
        r = sampler_enable(made);
    }
    if (r < 0)
        return r;
    charge_force(&made->rate_charge, sampler_rate(made));
    *sampler = TAKE_PTR(made);
    return 0;
}
