#include "lib/record/record_processor.h"

void record_processor_init(struct record_processor *processor, const struct sampler_config *config,
                           const struct id_map *id_map) {
    *processor = (struct record_processor){
        .options = config->options,
        .id_map = id_map,
        .offcpu_event = (uint32_t)config->events->events.count - 1,
    };
    task_table_init(&processor->tasks, config);
}

void record_processor_deinit(struct record_processor *processor) {
    ARRAY_FOREACH (queue, &processor->spe_queues)
        array_deinit(&queue->timeslices);
    array_deinit(&processor->spe_queues);
    task_table_deinit(&processor->tasks);
}

static bool process_sample(struct record_processor *processor, const struct ordered_event *record,
                           const struct evsel *evsel, bool may_wait) {
    struct sampled_task *task = NULL;
    struct raw_sample raw;

    if (evsel && record_decode_sample(&evsel->layout, record->header, &raw.sample) >= 0) {
        if (!may_wait && !task_table_has_loaded(&processor->tasks, raw.sample.pid, raw.sample.tid))
            return false;
        task = task_table_get(&processor->tasks, raw.sample.pid, raw.sample.tid);
    }
    if (!task) {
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
    raw.chain_hash = record->chain_hash;
    raw.spe = NULL;
    if (!(evsel->layout.sample_type & PERF_SAMPLE_PERIOD))
        raw.sample.period = evsel->period;
    if (processor->options->off_cpu && raw.event == processor->offcpu_event)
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
        task_table_apply(&processor->tasks, record->header, &sideband);
        break;
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
        process_switch(processor, record, evsel, &sideband);
        break;
    case PERF_RECORD_AUX:
        spe_process_aux(processor, record->reader, evsel, &sideband);
        break;
    case PERF_RECORD_THROTTLE:
        pipeline_totals(processor->pipeline)->throttled++;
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
