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

static void process_sample(struct record_processor *processor, const struct ordered_event *record,
                           const struct evsel *evsel) {
    struct sampled_task *task = NULL;
    struct raw_sample raw;

    if (evsel && record_decode_sample(&evsel->layout, record->header, &raw.sample) >= 0)
        task = task_table_get(&processor->tasks, raw.sample.pid, raw.sample.tid);
    if (!task) {
        pipeline_totals(processor->pipeline)->dropped++;
        return;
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

void process_record(struct record_processor *processor, const struct ordered_event *record) {
    const struct evsel *evsel = id_map_find(processor->id_map, record->header);
    struct record_sideband sideband;

    if (record->header->type == PERF_RECORD_SAMPLE) {
        process_sample(processor, record, evsel);
        return;
    }
    if (record_decode_sideband(&evsel->layout, record->header, &sideband) < 0)
        return;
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
}
