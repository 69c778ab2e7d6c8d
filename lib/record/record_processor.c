#include "lib/record/record_processor.h"

#include "lib/base/clock.h"

#define THROTTLE_MAX_NS (10 * NS_PER_MS) /* the next tick ends it, if the task is still running */
#define EXIT_TAIL_NS (2 * NS_PER_MS)

void record_processor_init(struct record_processor *processor, const struct sampler_config *config,
                           const struct id_map *id_map) {
    *processor = (struct record_processor){
        .options = config->options,
        .id_map = id_map,
        .offcpu_event = (uint32_t)config->events->events.count - 1,
        .timed_event = NO_TIMED_EVENT,
        .balances_clock = config->options->off_cpu && config->target->kind == TARGET_TASKS &&
                          event_is_clock(config->events->events.items),
    };
    task_table_init(&processor->tasks, config);
    processor->probes_may_miss =
        config->target->kind == TARGET_TASKS && event_list_has_probe(config->events, false);
    call_tracer_init(&processor->tracer, config);
}

void record_processor_deinit(struct record_processor *processor) {
    ARRAY_FOREACH (queue, &processor->spe_queues)
        array_deinit(&queue->timeslices);
    array_deinit(&processor->spe_queues);
    table_deinit(&processor->throttled_at);
    call_tracer_deinit(&processor->tracer);
    task_table_deinit(&processor->tasks);
}

static bool is_in_cpu_wide_span(const struct record_processor *processor, uint64_t time) {
    return time < processor->cpu_wide_until && time >= processor->cpu_wide_since;
}

/*
 * Whether a sample is to be passed over, because it is of no target or another event has its task.
 * Only the inherited events' records bring a task into the table, so all those there are targets.
 */
static bool is_left_to_twin(const struct record_processor *processor, const struct evsel *evsel,
                            const struct perf_sample *sample) {
    if (!is_in_cpu_wide_span(processor, sample->time))
        return evsel->cpu_wide;

    const struct sampled_task *task = task_table_find(&processor->tasks, sample->tid);

    if (!task || task->process->pid != sample->pid ||
        task->generation <= processor->tasks.generation)
        return evsel->cpu_wide;
    /* After its EXIT a task only frees its memory, unless that was for a privileged exec. */
    if (task->exited_at &&
        (!address_is_kernel(sample->ip) || sample->time > task->exited_at + EXIT_TAIL_NS))
        return evsel->cpu_wide;
    return !evsel->cpu_wide;
}

/* A guest's addresses mean nothing in the host's kernel, nor in its VMM's mappings. */
static void label_if_in_guest(struct perf_sample *sample, uint16_t misc) {
    unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;

    if (mode != PERF_RECORD_MISC_GUEST_KERNEL && mode != PERF_RECORD_MISC_GUEST_USER)
        return;
    sample->ip =
        mode == PERF_RECORD_MISC_GUEST_USER ? PERF_CONTEXT_GUEST_USER : PERF_CONTEXT_GUEST_KERNEL;
    sample->chain = sample->registers = NULL;
    sample->stack = NULL;
    sample->chain_length = sample->register_count = sample->stack_size = sample->branch_count = 0;
}

static bool process_sample(struct record_processor *processor, const struct ordered_event *record,
                           const struct evsel *evsel, bool may_wait) {
    struct sampled_task *task = NULL;
    struct raw_sample raw;

    processor->tracer.lost_until = record->lost_until;
    if (evsel && record_decode_sample(&evsel->layout, record->header, &raw.sample) >= 0) {
        if (is_left_to_twin(processor, evsel, &raw.sample))
            return true;
        if (!may_wait && !task_table_has_loaded(&processor->tasks, raw.sample.pid, raw.sample.tid))
            return false;
        task = task_table_get(&processor->tasks, raw.sample.pid, raw.sample.tid);
    }
    if (!task) {
        call_tracer_lose(&processor->tracer, clock_now_ns());
        pipeline_totals(processor->pipeline)->dropped++;
        return true;
    }
    raw.kind = KPERF_SAMPLE_EVENT;
    raw.cpu = record->reader->cpu;
    raw.event = evsel->event;
    raw.has_stack = true;
    raw.truncated = false;
    raw.identity = task->identity;
    raw.identity.cgroup = evsel->cgroup;
    raw.maps = task->process->maps;
    raw.image = task->process->image;
    raw.chain_hash = record->chain_hash;
    raw.spe = NULL;
    if (record->chain_hash && record->upcoming)
        pipeline_prefetch(processor->pipeline, &raw, record->upcoming->chain_hash,
                          record->upcoming->ip);
    label_if_in_guest(&raw.sample, record->header->misc);
    if (!(evsel->layout.sample_type & PERF_SAMPLE_PERIOD))
        raw.sample.period = evsel->period;
    if (processor->balances_clock && raw.event == 0)
        offcpu_weigh_sample(processor, task, &raw);
    if (raw.event == processor->timed_event && (task->tid || !processor->skips_idle)) {
        processor->sampled.periods += raw.sample.period;
        processor->recent.samples++;
    }
    if (processor->options->trace)
        call_tracer_sample(processor, task, &raw);
    else if (processor->options->off_cpu && raw.event == processor->offcpu_event)
        offcpu_begin(processor, task, &raw);
    else
        record_processor_emit(processor, task, &raw);
    return true;
}

static enum kperf_sample_kind switch_kind(uint16_t misc) {
    if (!(misc & PERF_RECORD_MISC_SWITCH_OUT))
        return KPERF_SAMPLE_SWITCH_IN;
    return misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? KPERF_SAMPLE_SWITCH_OUT_PREEMPTED
                                                      : KPERF_SAMPLE_SWITCH_OUT;
}

static void process_switch(struct record_processor *processor, const struct ordered_event *record,
                           const struct evsel *evsel, const struct record_sideband *sideband) {
    struct raw_sample raw = {
        .kind = switch_kind(record->header->misc),
        .cpu = record->reader->cpu,
        .sample.time = sideband->time,
    };

    if (processor->options->spe && raw.kind != KPERF_SAMPLE_SWITCH_IN)
        spe_add_timeslice(processor, raw.cpu,
                          (struct timeslice){sideband->time, sideband->pid, sideband->tid});

    struct sampled_task *task = task_table_get(&processor->tasks, sideband->pid, sideband->tid);

    if (!task)
        return;
    raw.identity = task->identity;
    raw.identity.cgroup = evsel->cgroup;
    if (processor->options->off_cpu)
        offcpu_switch(processor, task, &raw);
    if (processor->options->switches && cpus_has(&processor->tasks.target->cpus, raw.cpu))
        record_processor_emit(processor, task, &raw);
}

static void process_task(struct record_processor *processor, const struct perf_event_header *header,
                         const struct record_sideband *sideband) {
    bool is_exec = header->type == PERF_RECORD_COMM && header->misc & PERF_RECORD_MISC_COMM_EXEC;

    if (header->type == PERF_RECORD_FORK && sideband->pid != sideband->parent.pid &&
        processor->probes_may_miss)
        warnings_add(processor->tasks.warnings, WARNING_PROBES_MAY_MISS);
    if (header->type == PERF_RECORD_FORK)
        processor->sampled.tasks += processor->tasks.target->kind == TARGET_TASKS;
    processor->recent.exits += header->type == PERF_RECORD_EXIT;
    task_table_apply(&processor->tasks, header, sideband);
    if (is_exec)
        pipeline_note_exec(processor->pipeline);

    struct sampled_task *task =
        processor->balances_clock ? task_table_find(&processor->tasks, sideband->tid) : NULL;

    if (task && header->type == PERF_RECORD_EXIT)
        offcpu_exit(processor, task, sideband->time);
    else if (task && is_exec)
        offcpu_assume_running(processor, task, sideband->time);
}

static void process_throttle(struct record_processor *processor, const struct ordered_event *record,
                             const struct evsel *evsel, uint64_t time) {
    uint64_t cpu = (uint32_t)record->reader->cpu;
    uint64_t since = table_get(&processor->throttled_at, cpu);
    bool begins = record->header->type == PERF_RECORD_THROTTLE;

    pipeline_totals(processor->pipeline)->throttled += begins;
    /* A whole CPU's event is paused for other tasks' time too, and shows in the periods' sum. */
    if (evsel->event != processor->timed_event || evsel->cpu_wide ||
        is_in_cpu_wide_span(processor, time))
        return;
    if (since && time > since)
        processor->sampled.throttled_ns += MIN(time - since, THROTTLE_MAX_NS);
    if (!begins || !time || table_put(&processor->throttled_at, cpu, time) < 0)
        table_remove(&processor->throttled_at, cpu, 0);
}

static bool sideband_may_wait(struct record_processor *processor, uint32_t type,
                              const struct record_sideband *sideband) {
    return (type != PERF_RECORD_SWITCH && type != PERF_RECORD_SWITCH_CPU_WIDE) ||
           !task_table_has_loaded(&processor->tasks, sideband->pid, sideband->tid);
}

static bool process_any(struct record_processor *processor, const struct ordered_event *record,
                        bool may_wait) {
    const struct evsel *evsel = id_map_find(processor->id_map, record->header);
    struct record_sideband sideband;

    if (record->header->type == PERF_RECORD_SAMPLE)
        return process_sample(processor, record, evsel, may_wait);
    if (record_decode_sideband(&evsel->layout, record->header, &sideband) < 0)
        return true;
    if (!may_wait && sideband_may_wait(processor, record->header->type, &sideband))
        return false;
    switch (record->header->type) {
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
    case PERF_RECORD_COMM:
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        if (processor->options->trace)
            call_tracer_sideband(processor, record->header, &sideband);
        process_task(processor, record->header, &sideband);
        break;
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
        process_switch(processor, record, evsel, &sideband);
        break;
    case PERF_RECORD_AUX:
        spe_process_aux(processor, record->reader, evsel, &sideband);
        break;
    case PERF_RECORD_THROTTLE:
    case PERF_RECORD_UNTHROTTLE:
        process_throttle(processor, record, evsel, sideband.time);
        break;
    case PERF_RECORD_LOST_SAMPLES: /* by the hardware, so not in PERF_FORMAT_LOST */
        pipeline_totals(processor->pipeline)->lost += sideband.lost;
        break;
    default:
        break;
    }
    return true;
}

void process_record(struct record_processor *processor, const struct ordered_event *record) {
    process_any(processor, record, true);
}

bool process_record_unless_waiting(struct record_processor *processor,
                                   const struct ordered_event *record) {
    return process_any(processor, record, false);
}
