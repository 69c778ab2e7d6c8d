#include "lib/record/record_processor.h"

void intake_deinit(struct intake *intake) {
    ARRAY_FOREACH (feed, &intake->feeds)
        array_deinit(&feed->turns);
    array_deinit(&intake->feeds);
    tasks_deinit(&intake->tasks);
}

void intake_emit(struct intake *intake, struct task *task, const struct raw_sample *raw) {
    if (tasks_permit(&intake->tasks, task))
        pipeline_add(intake->pipeline, raw);
    else
        pipeline_totals(intake->pipeline)->dropped += !sample_kind_is_switch(raw->kind);
}

static void intake_sample(struct intake *intake, const struct ordered_event *record,
                          const struct evsel *evsel) {
    struct task *task = NULL;
    struct raw_sample raw;

    if (evsel && record_decode_sample(&evsel->layout, record->header, &raw.sample) >= 0)
        task = tasks_get(&intake->tasks, raw.sample.pid, raw.sample.tid);
    if (!task) {
        pipeline_totals(intake->pipeline)->dropped++;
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
    if (intake->options->off_cpu && raw.event == intake->wait_event)
        waits_begin(intake, task, &raw);
    else
        intake_emit(intake, task, &raw);
}

static enum kperf_sample_kind switch_kind(uint16_t misc) {
    if (!(misc & PERF_RECORD_MISC_SWITCH_OUT))
        return KPERF_SAMPLE_SWITCH_IN;
    return misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? KPERF_SAMPLE_SWITCH_OUT_PREEMPTED
                                                      : KPERF_SAMPLE_SWITCH_OUT;
}

static void intake_switch(struct intake *intake, const struct ordered_event *record,
                          const struct evsel *evsel, const struct record_sideband *sideband) {
    struct raw_sample raw = {
        .kind = switch_kind(record->header->misc),
        .cpu = record->reader->cpu,
        .sample.time = sideband->time,
    };

    if (intake->options->spe && raw.kind != KPERF_SAMPLE_SWITCH_IN)
        spe_note_turn(intake, raw.cpu, (struct turn){sideband->time, sideband->pid, sideband->tid});

    struct task *task = tasks_get(&intake->tasks, sideband->pid, sideband->tid);

    if (!task)
        return;
    raw.identity = task->identity;
    raw.identity.cgroup = evsel->cgroup;
    if (intake->options->off_cpu)
        waits_switch(intake, task, &raw);
    if (intake->options->switches && cpus_has(&intake->tasks.target->cpus, raw.cpu))
        intake_emit(intake, task, &raw);
}

void intake_record(struct intake *intake, const struct ordered_event *record) {
    const struct evsel *evsel = id_map_find(intake->id_map, record->header);
    struct record_sideband sideband;

    if (record->header->type == PERF_RECORD_SAMPLE) {
        intake_sample(intake, record, evsel);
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
        tasks_apply(&intake->tasks, record->header, &sideband);
        break;
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
        intake_switch(intake, record, evsel, &sideband);
        break;
    case PERF_RECORD_AUX:
        spe_take_chunk(intake, record->reader, evsel, &sideband);
        break;
    case PERF_RECORD_THROTTLE:
        pipeline_totals(intake->pipeline)->throttled++;
        break;
    case PERF_RECORD_LOST_SAMPLES: /* by the hardware, and so in no count of the ring's */
        pipeline_totals(intake->pipeline)->lost += sideband.lost;
        break;
    default:
        break;
    }
}
