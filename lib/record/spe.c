/*
 * The hardware writes SPE records to the AUX area, and the kernel announces each chunk of them with
 * PERF_RECORD_AUX. So they arrive late, and do not always say which thread they belong to.
 */
#include "lib/record/record_processor.h"

#define TIMESLICES_MAX 65536

static struct spe_queue *spe_get_queue(struct record_processor *processor, int32_t cpu) {
    while (processor->spe_queues.count <= (size_t)cpu)
        if (array_push(&processor->spe_queues, (struct spe_queue){0}) < 0)
            return NULL;
    return &processor->spe_queues.items[cpu];
}

void spe_add_timeslice(struct record_processor *processor, int32_t cpu,
                       struct timeslice timeslice) {
    struct spe_queue *queue = spe_get_queue(processor, cpu);

    if (queue && (queue->timeslices.count == TIMESLICES_MAX ||
                  array_push(&queue->timeslices, timeslice) < 0))
        queue->timeslices_missing = true;
}

/* Who ran at `time`, which is 0 if unknown. `last` is who ran at the PERF_RECORD_AUX. */
static struct timeslice queue_find_timeslice(const struct spe_queue *queue, uint64_t time,
                                             struct timeslice last) {
    const struct timeslice *items = queue->timeslices.items;
    size_t count = queue->timeslices.count;
    size_t i = address_upper_bound(items, count, sizeof(*items), time - 1);

    if (queue->timeslices_missing || (!time && count))
        return (struct timeslice){.pid = -1, .tid = -1};
    return i < count ? items[i] : last;
}

static struct sampled_task *spe_find_task(struct record_processor *processor,
                                          const struct spe_queue *queue,
                                          const struct spe_record *record, uint64_t time,
                                          struct timeslice last) {
    struct task_table *tasks = &processor->tasks;
    const struct sampled_task *known =
        record->has_context ? task_table_find(tasks, (int32_t)record->context) : NULL;

    if (known)
        return task_table_get(tasks, known->process->pid, known->tid);
    /* A per-thread event emits PERF_RECORD_AUX whenever its thread leaves the CPU. */
    if (tasks->target->kind != TARGET_TASKS)
        last = queue_find_timeslice(queue, time, last);
    return task_table_get(tasks, last.pid, last.tid);
}

static void spe_emit(struct record_processor *processor, const struct spe_queue *queue,
                     struct raw_sample raw, struct timeslice last) {
    bool timed = raw.spe->timestamp && processor->spe_clock.hertz;
    uint64_t time = timed ? spe_clock_convert(&processor->spe_clock, raw.spe->timestamp) : 0;
    struct sampled_task *task = spe_find_task(processor, queue, raw.spe, time, last);
    int32_t cgroup = raw.identity.cgroup;

    if (!task) {
        pipeline_totals(processor->pipeline)->dropped++;
        return;
    }
    raw.has_stack = raw.spe->has_pc;
    raw.sample.ip = raw.spe->pc;
    raw.sample.time = timed ? time : last.until;
    raw.identity = task->identity;
    raw.identity.cgroup = cgroup;
    raw.maps = raw.sample.time < task->process->exec_time ? task->process->maps_before_exec
                                                          : task->process->maps;
    record_processor_emit(processor, task, &raw);
}

void spe_process_aux(struct record_processor *processor, struct ring_reader *reader,
                     const struct evsel *evsel, const struct record_sideband *record) {
    struct spe_queue *queue = reader->ring->aux ? spe_get_queue(processor, reader->cpu) : NULL;
    struct kperf_summary *totals = pipeline_totals(processor->pipeline);
    uint64_t end = record->aux.offset + MIN(record->aux.size, reader->ring->aux_size);
    struct timeslice last = {record->time, record->pid, record->tid};
    struct spe_record decoded;
    struct raw_sample raw = {
        .cpu = reader->cpu,
        .identity.cgroup = evsel->cgroup,
        .sample.period = evsel->period,
        .spe = &decoded,
    };

    if (!queue)
        return;
    if (queue->decoder.position + queue->decoder.held_size != record->aux.offset)
        spe_decoder_restart(&queue->decoder, record->aux.offset);
    for (uint64_t at = record->aux.offset; at != end;) {
        struct cursor span = ring_aux_span(reader->ring, at, end);

        at += span.left;
        while (spe_decoder_record(&queue->decoder, &span, &decoded))
            spe_emit(processor, queue, raw, last);
    }
    ring_aux_release(reader->ring, end);
    if (record->aux.flags & (PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL))
        spe_decoder_restart(&queue->decoder, end);
    queue->stalled |= !!(record->aux.flags & PERF_AUX_FLAG_TRUNCATED);
    totals->spe_truncations += !!(record->aux.flags & PERF_AUX_FLAG_TRUNCATED);
    totals->spe_collisions += !!(record->aux.flags & PERF_AUX_FLAG_COLLISION);
    totals->spe_bad_packets += queue->decoder.bad_packets;
    queue->decoder.bad_packets = 0;
    queue->timeslices.count = 0;
    queue->timeslices_missing = false;
}
