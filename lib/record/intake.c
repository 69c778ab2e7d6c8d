#include "lib/record/intake.h"

void intake_deinit(struct intake *intake) {
    ARRAY_FOREACH (feed, &intake->feeds)
        array_deinit(&feed->turns);
    array_deinit(&intake->feeds);
    tasks_deinit(&intake->tasks);
}

void intake_emit(struct intake *intake, struct task *task, const struct hit *hit) {
    if (tasks_permit(&intake->tasks, task))
        pipeline_add(intake->pipeline, hit);
    else
        pipeline_totals(intake->pipeline)->dropped += !row_kind_is_switch(hit->kind);
}

static void intake_sample(struct intake *intake, const struct merged *record,
                          const struct stream *stream) {
    struct task *task = NULL;
    struct hit hit;

    if (stream && record_decode_sample(&stream->layout, record->header, &hit.sample) >= 0)
        task = tasks_get(&intake->tasks, hit.sample.pid, hit.sample.tid);
    if (!task) {
        pipeline_totals(intake->pipeline)->dropped++;
        return;
    }
    hit.kind = ROW_EVENT;
    hit.cpu = record->lane->cpu;
    hit.event = stream->event;
    hit.has_stack = true;
    hit.cut = false;
    hit.identity = task->identity;
    hit.identity.cgroup = stream->cgroup;
    hit.space = task->process->space;
    hit.chain_hash = record->chain_hash;
    hit.spe = NULL;
    if (!(stream->layout.sample_type & PERF_SAMPLE_PERIOD))
        hit.sample.period = stream->period;
    if (intake->options->off_cpu && hit.event == intake->wait_event)
        waits_begin(intake, task, &hit);
    else
        intake_emit(intake, task, &hit);
}

static enum row_kind switch_kind(uint16_t misc) {
    if (!(misc & PERF_RECORD_MISC_SWITCH_OUT))
        return ROW_SWITCH_IN;
    return misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? ROW_SWITCH_OUT_PREEMPTED : ROW_SWITCH_OUT;
}

static void intake_switch(struct intake *intake, const struct merged *record,
                          const struct stream *stream, const struct record_sideband *sideband) {
    struct hit hit = {
        .kind = switch_kind(record->header->misc),
        .cpu = record->lane->cpu,
        .sample.time = sideband->time,
    };

    if (intake->options->spe && hit.kind != ROW_SWITCH_IN)
        spe_note_turn(intake, hit.cpu, (struct turn){sideband->time, sideband->pid, sideband->tid});

    struct task *task = tasks_get(&intake->tasks, sideband->pid, sideband->tid);

    if (!task)
        return;
    hit.identity = task->identity;
    hit.identity.cgroup = stream->cgroup;
    if (intake->options->off_cpu)
        waits_switch(intake, task, &hit);
    if (intake->options->switches && cpus_has(&intake->tasks.target->cpus, hit.cpu))
        intake_emit(intake, task, &hit);
}

void intake_record(struct intake *intake, const struct merged *record) {
    const struct stream *stream = streams_find(intake->streams, record->header);
    struct record_sideband sideband;

    if (record->header->type == PERF_RECORD_SAMPLE) {
        intake_sample(intake, record, stream);
        return;
    }
    if (record_decode_sideband(&stream->layout, record->header, &sideband) < 0)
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
        intake_switch(intake, record, stream, &sideband);
        break;
    case PERF_RECORD_AUX:
        spe_take_chunk(intake, record->lane, stream, &sideband);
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
