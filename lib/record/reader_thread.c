#include "lib/record/reader_thread.h"

#include "lib/base/clock.h"

#include <sys/eventfd.h>

#define SEND_EVERY_NS (200 * NS_PER_MS)
#define SWEEP_EVERY_NS NS_PER_S
#define FLUSH_TIMEOUT_NS (3 * NS_PER_S)
/* Reading the CPU time visits every fd. It may take one part in this many of the thread's time. */
#define METER_PARTS 1000
#define METER_PARTS_IN_FLUSH 4
/* After a sideband wakeup, the next is put off for this long: an exec makes a dozen records. */
#define SIDEBAND_DELAY_MS 1
#define SIDEBAND_RECORD_MAX (5 * KIB) /* an MMAP2 with the longest path */

void reader_thread_init(struct reader_thread *reader, struct sampling_evlist *sampling,
                        struct record_processor *processor) {
    *reader =
        (struct reader_thread){.sampling = sampling, .processor = processor, .seed = random_u64()};
}

static struct kperf_summary *reader_totals(const struct reader_thread *reader) {
    return pipeline_totals(reader->processor->pipeline);
}

static bool reader_is_sideband(const struct reader_thread *reader, const struct ring_reader *ring) {
    return ring >= reader->ordered.readers.items + reader->sampling->samples.rings.count;
}

static void reader_sideband_lost(struct reader_thread *reader) {
    task_table_invalidate(&reader->processor->tasks);
    warnings_add(
        reader->processor->tasks.warnings, "sidebandLost",
        "Processes started and mapped code faster than that could be followed, so frames of "
        "those that lived briefly may be unknown.");
}

static void reader_switches_lost(struct reader_thread *reader) {
    const struct sampling_options *options = reader->processor->options;

    if (!options->switches && !options->off_cpu)
        return;
    offcpu_drop_all(reader->processor);
    warnings_add(
        reader->processor->tasks.warnings, "switchesLost",
        "A full ring lost context switches, and the waits that were under way were dropped "
        "rather than guessed at. Ask for larger rings.");
}

static void reader_process_lost(struct reader_thread *reader, const struct ordered_event *record) {
    const struct evsel *evsel = id_map_find(&reader->sampling->id_map, record->header);
    struct record_sideband lost;

    if (reader_is_sideband(reader, record->reader)) {
        reader_sideband_lost(reader);
        return;
    }
    reader_switches_lost(reader);
    /* PERF_FORMAT_LOST counts the same losses, and has them sooner. */
    if (!reader->sampling->has_format_lost &&
        record_decode_sideband(&evsel->layout, record->header, &lost) >= 0)
        reader_totals(reader)->lost += lost.lost;
}

/*
 * A task's samples are checked for access when they are processed, and that must be soon after they
 * were taken, so they get no backlog. CPUs and cgroups need no such check.
 */
static bool reader_has_backlog(const struct reader_thread *reader) {
    return reader->processor->tasks.target->kind != TARGET_TASKS;
}

unsigned reader_thread_count(const struct reader_thread *reader) {
    return reader_has_backlog(reader) ? 3 : 2;
}

unsigned reader_thread_fd_count(const struct reader_thread *reader) {
    return reader_has_backlog(reader) ? 2 : 1;
}

static void reader_process_unlocked(struct reader_thread *reader, struct ordered_event record) {
    record.header = memcpy(reader->backlog.record, record.header, record.header->size);
    backlog_thread_unlock(&reader->backlog);
    process_record(reader->processor, &record);
    backlog_thread_lock(&reader->backlog);
}

static void reader_deliver(void *context, const struct ordered_event *record) {
    struct reader_thread *reader = context;

    if (UNLIKELY(record->header->type == PERF_RECORD_LOST))
        reader_process_lost(reader, record);
    else if (!reader->backlog.record)
        process_record(reader->processor, record);
    else if (!process_record_unless_waiting(reader->processor, record))
        reader_process_unlocked(reader, *record);
}

/* PERF_RECORD_LOST comes only with the next record that fits, so the last loss never has one. */
static void reader_count_lost(struct reader_thread *reader, struct ring_reader *ring) {
    if (ring->damaged)
        call_tracer_lose(&reader->processor->tracer, clock_now_ns());
    if (ring->damaged)
        warnings_add(reader->processor->tasks.warnings, "ringDamaged",
                     "Part of a ring could not be read, so the totals may be too low.");
    if (reader_is_sideband(reader, ring)) {
        reader_sideband_lost(reader);
    } else {
        struct lost_counts lost = sampling_evlist_take_lost(
            reader->sampling, (size_t)(ring - reader->ordered.readers.items));

        reader_totals(reader)->lost += lost.samples + cpu_wide_take_lost(&reader->cpu_wide);
        if (lost.switches)
            reader_switches_lost(reader);
    }
    ring->overflowed = ring->damaged = false;
}

static void reader_restart_stalled(struct reader_thread *reader) {
    ARRAY_FOREACH (queue, &reader->processor->spe_queues) {
        if (queue->stalled)
            sampling_evlist_restart_cpu(reader->sampling,
                                        (int)(queue - reader->processor->spe_queues.items));
        queue->stalled = false;
    }
}

static void reader_pass(struct reader_thread *reader) {
    struct record_processor *processor = reader->processor;
    uint64_t limit;

    ordered_events_begin(&reader->ordered);
    while (ordered_events_scan(&reader->ordered, &limit)) {
        if (processor->options->spe)
            processor->spe_clock = spe_clock_now();
        task_table_begin_round(&processor->tasks);
        ordered_events_deliver(&reader->ordered, limit, reader_deliver, reader);
    }
    /* A record that is larger than its ring is lost even when that is empty. */
    ARRAY_FOREACH (ring, &reader->ordered.readers)
        if (ring->overflowed || ring->damaged || ring->ring->size <= ring->largest_record)
            reader_count_lost(reader, ring);
    reader_restart_stalled(reader);
}

static void reader_pass_and_measure(struct reader_thread *reader) {
    backlog_thread_unlock(&reader->backlog);
    coverage_meter_read(&reader->meter);
    backlog_thread_lock(&reader->backlog);
    reader_pass(reader);
    coverage_meter_add_samples(&reader->meter);
    pipeline_set_coverage(reader->processor->pipeline, &reader->meter.totals);
}

/* A CPU-wide SPE event emits no PERF_RECORD_AUX until it reaches aux_watermark. */
static void reader_flush_aux(struct reader_thread *reader) {
    if (reader->processor->options->spe && reader->processor->tasks.target->kind != TARGET_TASKS)
        ARRAY_FOREACH (ring, &reader->sampling->samples.rings)
            sampling_evlist_restart_cpu(reader->sampling, ring->cpu);
}

static void reader_send(struct reader_thread *reader, uint64_t now, uint64_t flush_seq) {
    struct record_processor *processor = reader->processor;
    bool sweeping = now - reader->swept_at >= SWEEP_EVERY_NS;
    bool flushing = flush_seq != reader->sent_flush_seq;

    if (sweeping) {
        backlog_thread_unlock(&reader->backlog);
        task_table_sweep(&processor->tasks, now);
        backlog_thread_lock(&reader->backlog);
        reader->swept_at = now;
    }
    if (flushing && processor->options->off_cpu)
        offcpu_flush(processor, now, true);
    /* Even with nothing to send, so that the store knows up to when it is complete. */
    if (sweeping || flushing || pipeline_has_unsent(processor->pipeline))
        pipeline_send(processor->pipeline, now, flush_seq);
    reader->sent_at = now;
    reader->sent_flush_seq = flush_seq;
}

/* Returns whether sideband woke it. */
static bool reader_sleep(struct reader_thread *reader, bool delaying) {
    size_t count = delaying ? 1 + reader->sampling->samples.rings.count : reader->polled.count;
    uint64_t now = clock_now_ns();
    uint64_t slept = MIN(now - reader->sent_at, SEND_EVERY_NS);
    unsigned prompt_ms = pipeline_hurry(reader->processor->pipeline, now);
    int timeout = delaying ? SIDEBAND_DELAY_MS : (int)((SEND_EVERY_NS - slept) / NS_PER_MS) + 1;
    bool sideband = false;
    eventfd_t wakeups;

    if (prompt_ms)
        timeout = MIN(timeout, (int)prompt_ms);
    if (poll(reader->polled.items, count, timeout) < 0) {
        clock_sleep_ns(NS_PER_MS);
        return false;
    }
    if (reader->polled.items[0].revents)
        eventfd_read(reader->polled.items[0].fd, &wakeups);
    for (size_t i = 1; i < count; i++) {
        struct pollfd *polled = &reader->polled.items[i];

        sideband |= i > reader->sampling->samples.rings.count && polled->revents;
        /* POLLHUP would end every poll at once. The ring is still read at each pass. */
        if (polled->revents & ~POLLIN)
            polled->fd = -1;
    }
    return sideband;
}

static void *reader_main(void *argument) {
    struct reader_thread *reader = argument;

    backlog_thread_lock(&reader->backlog);
    for (bool delaying = false; !reader->stop_at; delaying = reader_sleep(reader, delaying)) {
        uint64_t flush_seq = reader->flush_seq;
        uint64_t now = clock_now_ns();
        bool flushing = flush_seq != reader->sent_flush_seq;
        bool due = flushing || now - reader->sent_at >= SEND_EVERY_NS;

        if (due)
            reader_flush_aux(reader);
        if (due && coverage_meter_is_due(&reader->meter, now,
                                         flushing ? METER_PARTS_IN_FLUSH : METER_PARTS))
            reader_pass_and_measure(reader);
        else
            reader_pass(reader);
        if (due)
            reader_send(reader, now, flush_seq);
        cpu_wide_update(&reader->cpu_wide, now);
        backlog_thread_idle(&reader->backlog);
    }
    cpu_wide_close(&reader->cpu_wide);
    reader_pass_and_measure(reader);
    cpu_wide_deinit(&reader->cpu_wide);
    if (reader->processor->options->off_cpu)
        offcpu_flush(reader->processor, reader->stop_at, reader->pausing);
    call_tracer_lose(&reader->processor->tracer, reader->ordered.lost_until);
    if (!reader->pausing)
        call_tracer_flush(reader->processor);
    pipeline_send(reader->processor->pipeline, reader->stop_at, ++reader->flush_seq);
    backlog_thread_unlock(&reader->backlog);
    return NULL;
}

static void reader_release(struct reader_thread *reader) {
    backlog_thread_stop(&reader->backlog);
    pipeline_stop(reader->processor->pipeline);
    if (reader->polled.count)
        closep(&reader->polled.items[0].fd);
    array_deinit(&reader->polled);
    ordered_events_deinit(&reader->ordered);
}

static int reader_add_rings(struct reader_thread *reader, struct ring_set *set,
                            uint64_t largest_record) {
    ARRAY_FOREACH (ring, &set->rings)
        if (array_push(&reader->polled, (struct pollfd){ring->fd, POLLIN, 0}) < 0 ||
            ordered_events_add_ring(&reader->ordered, &ring->ring, ring->cpu,
                                    (uint32_t)largest_record) < 0)
            return -ENOMEM;
    return 0;
}

static int reader_try_start(struct reader_thread *reader) {
    struct sampling_evlist *sampling = reader->sampling;

    if (array_push(&reader->polled, (struct pollfd){-1, POLLIN, 0}) < 0 ||
        ordered_events_init(&reader->ordered, &sampling->id_map, reader->seed) < 0 ||
        reader_add_rings(reader, &sampling->samples, sampling->sizes.largest_record) < 0 ||
        reader_add_rings(reader, &sampling->sideband, SIDEBAND_RECORD_MAX) < 0)
        return -ENOMEM;
    reader->polled.items[0].fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (reader->polled.items[0].fd < 0)
        return negative_errno();
    reader->stop_at = 0;
    pipeline_set_coverage(reader->processor->pipeline, &reader->meter.totals);
    reader->sent_at = reader->swept_at = clock_now_ns();
    reader->sent_flush_seq = reader->flush_seq;
    reader->ordered.backlog_charge.quota = reader->processor->tasks.charge.quota;

    int r =
        reader_has_backlog(reader) ? backlog_thread_start(&reader->backlog, &reader->ordered) : 0;

    if (r < 0)
        return r;
    r = pipeline_start(reader->processor->pipeline);
    return r < 0 ? r : thread_start(&reader->thread, "kperfd-reader", reader_main, reader);
}

int reader_thread_start(struct reader_thread *reader) {
    int r = reader_try_start(reader);

    if (r < 0)
        reader_release(reader);
    return r;
}

void reader_thread_stop(struct reader_thread *reader, uint64_t time, bool pausing) {
    if (!reader->thread.started)
        return;
    reader->pausing = pausing;
    reader->stop_at = time;
    eventfd_write(reader->polled.items[0].fd, 1);
    thread_join(&reader->thread);
    reader_release(reader);
}

void reader_thread_flush(struct reader_thread *reader) {
    if (!reader->thread.started)
        return;

    uint64_t flush_seq = ++reader->flush_seq;

    eventfd_write(reader->polled.items[0].fd, 1);
    pipeline_wait(reader->processor->pipeline, flush_seq, clock_now_ns() + FLUSH_TIMEOUT_NS);
}
