#include "lib/record/reader_thread.h"

#include "lib/base/clock.h"

#include <sys/eventfd.h>

#define SEND_EVERY_NS (200 * NS_PER_MS)
#define SWEEP_EVERY_NS NS_PER_S
#define FLUSH_PATIENCE_NS (3 * NS_PER_S)
/* After sideband, more is let to gather for this long: an exec makes a dozen records. */
#define SIDEBAND_NAP_MS 1

static struct kperf_summary *drain_totals(const struct drain *drain) {
    return pipeline_totals(drain->intake->pipeline);
}

static bool drain_is_sideband(const struct drain *drain, const struct ring_reader *reader) {
    return reader >= drain->source->readers.items + drain->source->cpu_count;
}

static void drain_lose_sideband(struct drain *drain) {
    tasks_distrust(&drain->intake->tasks);
    warnings_add(
        drain->intake->tasks.warnings, "sidebandLost",
        "Processes started and mapped code faster than that could be followed, so frames of "
        "those that lived briefly may be unknown.");
}

static void drain_lose_switches(struct drain *drain) {
    const struct sampling_options *options = drain->intake->options;

    if (!options->switches && !options->off_cpu)
        return;
    waits_abandon(drain->intake);
    warnings_add(
        drain->intake->tasks.warnings, "switchesLost",
        "A full ring lost context switches, and the waits that were under way were dropped "
        "rather than guessed at. Ask for larger rings.");
}

static void drain_take_lost_record(struct drain *drain, const struct ordered_event *record) {
    const struct evsel *evsel = id_map_find(&drain->source->id_map, record->header);
    struct record_sideband lost;

    if (drain_is_sideband(drain, record->reader)) {
        drain_lose_sideband(drain);
        return;
    }
    drain_lose_switches(drain);
    /* The probes count the same losses, and have them sooner. */
    if (!drain->source->counts_losses &&
        record_decode_sideband(&evsel->layout, record->header, &lost) >= 0)
        drain_totals(drain)->lost += lost.lost;
}

static void drain_deliver(void *context, const struct ordered_event *record) {
    struct drain *drain = context;

    if (UNLIKELY(record->header->type == PERF_RECORD_LOST))
        drain_take_lost_record(drain, record);
    else
        intake_record(drain->intake, record);
}

/* A LOST record is only written with the next that fits, so the last loss never has one. */
static void drain_look_for_losses(struct drain *drain, struct ring_reader *reader) {
    if (reader->damaged)
        warnings_add(drain->intake->tasks.warnings, "ringDamaged",
                     "Part of a ring could not be read, so the totals may be too low.");
    if (drain_is_sideband(drain, reader)) {
        drain_lose_sideband(drain);
    } else {
        struct losses losses =
            source_take_losses(drain->source, (size_t)(reader - drain->source->readers.items));

        drain_totals(drain)->lost += losses.samples;
        if (losses.switches)
            drain_lose_switches(drain);
    }
    reader->overflowed = reader->damaged = false;
}

static void drain_revive_stalled(struct drain *drain) {
    ARRAY_FOREACH (feed, &drain->intake->feeds) {
        if (feed->stalled)
            source_revive(drain->source, (int)(feed - drain->intake->feeds.items));
        feed->stalled = false;
    }
}

static void drain_pass(struct drain *drain) {
    struct intake *intake = drain->intake;
    uint64_t limit;

    ordered_events_begin(&drain->ordered);
    while (ordered_events_scan(&drain->ordered, &limit)) {
        if (intake->options->spe)
            intake->spe_clock = spe_clock_now();
        tasks_begin_round(&intake->tasks);
        ordered_events_deliver(&drain->ordered, limit, drain_deliver, drain);
    }
    /* A record that is larger than its ring is lost even when that is empty. */
    ARRAY_FOREACH (reader, &drain->source->readers)
        if (reader->overflowed || reader->damaged || reader->ring.size <= reader->largest_record)
            drain_look_for_losses(drain, reader);
    drain_revive_stalled(drain);
}

/* An event of a whole CPU holds on to its SPE data until it has enough to wake us for. */
static void drain_close_chunks(struct drain *drain) {
    if (drain->intake->options->spe && drain->intake->tasks.target->kind != TARGET_TASKS)
        for (size_t i = 0; i < drain->source->cpu_count; i++)
            source_revive(drain->source, drain->source->readers.items[i].cpu);
}

static void drain_send(struct drain *drain, uint64_t now, uint64_t ticket) {
    struct intake *intake = drain->intake;
    bool sweeping = now - drain->swept_at >= SWEEP_EVERY_NS;
    bool flushing = ticket != drain->sent_ticket;

    if (sweeping) {
        tasks_sweep(&intake->tasks, now);
        drain->swept_at = now;
    }
    if (flushing && intake->options->off_cpu)
        waits_settle(intake, now, true);
    /* Even with no news, so that the store knows how long it has been kept up. */
    if (sweeping || flushing || pipeline_has_news(intake->pipeline))
        pipeline_send(intake->pipeline, now, ticket);
    drain->sent_at = now;
    drain->sent_ticket = ticket;
}

/* Returns whether sideband woke it. */
static bool drain_sleep(struct drain *drain, bool napping) {
    size_t count = napping ? 1 + drain->source->cpu_count : drain->polled.count;
    uint64_t slept = MIN(clock_now_ns() - drain->sent_at, SEND_EVERY_NS);
    int timeout = napping ? SIDEBAND_NAP_MS : (int)((SEND_EVERY_NS - slept) / NS_PER_MS) + 1;
    bool sideband = false;
    eventfd_t wakeups;

    if (poll(drain->polled.items, count, timeout) < 0) {
        clock_sleep_ns(NS_PER_MS);
        return false;
    }
    if (drain->polled.items[0].revents)
        eventfd_read(drain->polled.items[0].fd, &wakeups);
    for (size_t i = 1; i < count; i++) {
        struct pollfd *polled = &drain->polled.items[i];

        sideband |= i > drain->source->cpu_count && polled->revents;
        /* A ring that has hung up would never let us sleep; it is still read at each pass. */
        if (polled->revents & ~POLLIN)
            polled->fd = -1;
    }
    return sideband;
}

static void *drain_main(void *argument) {
    struct drain *drain = argument;

    for (bool napping = false; !drain->stop_at; napping = drain_sleep(drain, napping)) {
        uint64_t ticket = drain->ticket;
        uint64_t now = clock_now_ns();
        bool due = ticket != drain->sent_ticket || now - drain->sent_at >= SEND_EVERY_NS;

        if (due)
            drain_close_chunks(drain);
        drain_pass(drain);
        if (due)
            drain_send(drain, now, ticket);
    }
    drain_pass(drain);
    if (drain->intake->options->off_cpu)
        waits_settle(drain->intake, drain->stop_at, drain->pausing);
    pipeline_send(drain->intake->pipeline, drain->stop_at, ++drain->ticket);
    return NULL;
}

static void drain_release(struct drain *drain) {
    if (drain->polled.count)
        closep(&drain->polled.items[0].fd);
    array_deinit(&drain->polled);
    ordered_events_deinit(&drain->ordered);
}

static int drain_prepare(struct drain *drain) {
    struct source *source = drain->source;

    if (array_reserve(&drain->polled, 1 + source->outlets.count) < 0)
        return -ENOMEM;

    int wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (wakeup < 0)
        return negative_errno();
    drain->polled.items[drain->polled.count++] = (struct pollfd){wakeup, POLLIN, 0};
    ARRAY_FOREACH (outlet, &source->outlets)
        drain->polled.items[drain->polled.count++] = (struct pollfd){outlet->fd, POLLIN, 0};
    drain->seed = drain->seed ?: random_u64();
    drain->stop_at = 0;
    drain->sent_at = drain->swept_at = clock_now_ns();
    drain->sent_ticket = drain->ticket;
    return ordered_events_init(&drain->ordered, source->readers.items, source->readers.count,
                               &source->id_map, drain->seed);
}

int drain_start(struct drain *drain) {
    int r = drain_prepare(drain);

    if (r >= 0)
        r = pipeline_start(drain->intake->pipeline);
    if (r >= 0)
        r = thread_start(&drain->thread, "kperfd-drain", drain_main, drain);
    if (r < 0) {
        pipeline_stop(drain->intake->pipeline);
        drain_release(drain);
    }
    return r;
}

void drain_stop(struct drain *drain, uint64_t time, bool pausing) {
    if (!drain->thread.started)
        return;
    drain->pausing = pausing;
    drain->stop_at = time;
    eventfd_write(drain->polled.items[0].fd, 1);
    thread_join(&drain->thread);
    pipeline_stop(drain->intake->pipeline);
    drain_release(drain);
}

void drain_flush(struct drain *drain) {
    if (!drain->thread.started)
        return;

    uint64_t ticket = ++drain->ticket;

    eventfd_write(drain->polled.items[0].fd, 1);
    pipeline_wait(drain->intake->pipeline, ticket, clock_now_ns() + FLUSH_PATIENCE_NS);
}
