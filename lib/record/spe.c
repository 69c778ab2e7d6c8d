/*
 * The hardware writes SPE records to the AUX area, and the kernel announces each chunk of them with
 * an AUX record. So they arrive late, and without the thread that they are of.
 */
#include "lib/proc/proc.h"
#include "lib/record/record_processor.h"

static struct spe_feed *spe_feed(struct intake *intake, int32_t cpu) {
    while (intake->feeds.count <= (size_t)cpu)
        if (array_push(&intake->feeds, (struct spe_feed){0}) < 0)
            return NULL;
    return &intake->feeds.items[cpu];
}

void spe_note_turn(struct intake *intake, int32_t cpu, struct turn turn) {
    struct spe_feed *feed = spe_feed(intake, cpu);

    if (feed && (feed->turns.count == INTAKE_TURNS_MAX || array_push(&feed->turns, turn) < 0))
        feed->turns_missing = true;
}

/* Who ran at `time`, which is 0 if unknown. `last` is who ran when the chunk was closed. */
static struct turn feed_find_turn(const struct spe_feed *feed, uint64_t time, struct turn last) {
    const struct turn nobody = {.pid = -1, .tid = -1};
    size_t low = 0;

    if (feed->turns_missing || (!time && feed->turns.count))
        return nobody;
    for (size_t high = feed->turns.count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (feed->turns.items[middle].until < time)
            low = middle + 1;
        else
            high = middle;
    }
    return low < feed->turns.count ? feed->turns.items[low] : last;
}

static struct task *spe_find_task(struct intake *intake, const struct spe_feed *feed,
                                  const struct spe_record *record, uint64_t time,
                                  struct turn last) {
    struct tasks *tasks = &intake->tasks;
    const struct task *known =
        record->has_context ? tasks_find(tasks, (int32_t)record->context) : NULL;

    if (known)
        return tasks_get(tasks, known->process->pid, known->tid);
    /* An event that follows a thread closes its chunk whenever the thread leaves the CPU. */
    if (tasks->target->kind != TARGET_TASKS)
        last = feed_find_turn(feed, time, last);
    return tasks_get(tasks, last.pid, last.tid);
}

static void spe_emit(struct intake *intake, const struct spe_feed *feed, struct raw_sample raw,
                     struct turn last) {
    bool timed = raw.spe->timestamp && intake->spe_clock.hertz;
    uint64_t time = timed ? spe_clock_convert(&intake->spe_clock, raw.spe->timestamp) : 0;
    struct task *task = spe_find_task(intake, feed, raw.spe, time, last);
    int32_t cgroup = raw.identity.cgroup;

    if (!task) {
        pipeline_totals(intake->pipeline)->dropped++;
        return;
    }
    raw.has_stack = raw.spe->has_pc;
    raw.sample.ip = raw.spe->pc;
    raw.sample.time = timed ? time : last.until;
    raw.identity = task->identity;
    raw.identity.cgroup = cgroup;
    raw.maps = raw.sample.time < task->process->exec_time ? task->process->maps_before_exec
                                                          : task->process->maps;
    intake_emit(intake, task, &raw);
}

void spe_take_chunk(struct intake *intake, struct ring_reader *reader, const struct evsel *evsel,
                    const struct record_sideband *record) {
    struct spe_feed *feed = reader->ring.aux ? spe_feed(intake, reader->cpu) : NULL;
    struct kperf_summary *totals = pipeline_totals(intake->pipeline);
    uint64_t end = record->aux.offset + MIN(record->aux.size, reader->ring.aux_size);
    struct turn last = {record->time, record->pid, record->tid};
    struct spe_record decoded;
    struct raw_sample raw = {
        .cpu = reader->cpu,
        .identity.cgroup = evsel->cgroup,
        .sample.period = evsel->period,
        .spe = &decoded,
    };

    if (!feed)
        return;
    if (feed->decoder.position + feed->decoder.held_size != record->aux.offset)
        spe_decoder_restart(&feed->decoder, record->aux.offset);
    for (uint64_t at = record->aux.offset; at != end;) {
        struct cursor span = ring_aux_span(&reader->ring, at, end);

        at += span.left;
        while (spe_decoder_record(&feed->decoder, &span, &decoded))
            spe_emit(intake, feed, raw, last);
    }
    ring_aux_release(&reader->ring, end);
    if (record->aux.flags & (PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL))
        spe_decoder_restart(&feed->decoder, end);
    feed->stalled |= !!(record->aux.flags & PERF_AUX_FLAG_TRUNCATED);
    totals->spe_truncations += !!(record->aux.flags & PERF_AUX_FLAG_TRUNCATED);
    totals->spe_collisions += !!(record->aux.flags & PERF_AUX_FLAG_COLLISION);
    totals->spe_bad_packets += feed->decoder.bad_packets;
    feed->decoder.bad_packets = 0;
    feed->turns.count = 0;
    feed->turns_missing = false;
}
