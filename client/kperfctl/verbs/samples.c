/* read and record: the two verbs that move samples from a session into a report. */
#include "client/kperfctl/cli/progress.h"
#include "client/kperfctl/cli/signals.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/verbs/verbs.h"
#include "lib/profile/wall_clock.h"

#include <stdio.h>

#define BURST 4096 /* samples between looks at the clock and the signals */
#define REFRESH_NS (10 * NS_PER_S)

enum read_state {
    READ_END,  /* the end */
    READ_MORE, /* there is more at hand */
    READ_IDLE, /* there may be more later */
};

static int read_burst(struct run *run, int timeout_ms) {
    for (size_t i = 0; i < BURST; i++) {
        const struct kperf_sample *sample;
        int r = kperf_reader_next(run->reader, timeout_ms, &sample);

        if (r <= 0)
            return r == 0 ? READ_END : r == -EAGAIN ? READ_IDLE : run_check(run, r);
        run->unreleased = true;
        run->samples += sample_kind_is_switch(sample->kind) ? 0 : sample->count;
        last_recording_add(&run->last, kperf_session_info(run->session), sample);
        r = filter_apply(run->filter, run->report.info, &sample);
        if (r < 0 || (r > 0 && (r = report_sample(&run->report, sample)) < 0))
            return r;
    }
    return READ_MORE;
}

int read_to_end(struct run *run) {
    int r = run->reader ? 0 : kperf_reader_new(run->session, 0, &run->reader);

    if (r < 0)
        return run_check(run, r);
    while ((r = read_burst(run, -1)) > 0) {
    }
    return r;
}

/* With --follow, flushes what has been read, and with --consume releases it. */
static int flush_and_release(struct run *run) {
    bool releases = run->options.consume && report_all_formats(&run->report, FORMAT_STREAMS);
    int r = report_flush(&run->report, releases);

    if (r < 0 || !releases || !run->unreleased)
        return r;
    run->unreleased = false;
    return run_check(run, kperf_reader_release(run->reader));
}

static int refresh_info(struct run *run) {
    return run_check(run, kperf_session_refresh(run->session)) ?: run_renew_info(run);
}

/* Keeps the totals that a file is written with fresh, and learns at once of a change of clock. */
static int refresh_if_due(struct run *run, struct kperf_clock *refreshed) {
    struct kperf_clock now = wall_clock_read();

    run->report.clock_changed |= wall_clock_stepped(&now, refreshed);
    if (!run->report.clock_changed && now.time - refreshed->time < REFRESH_NS)
        return 0;
    *refreshed = now;
    return refresh_info(run);
}

/* One reader goes on across the files, so a sample is in exactly one of them. */
static int rotate_if_due(struct run *run) {
    if (!rotation_is_due(&run->rotation, &run->out))
        return 0;

    int r = refresh_info(run) ?: report_end(&run->report) ?: report_commit(&run->report, true);

    if (r < 0)
        return r;

    const struct kperf_session_info *info = kperf_session_info(run->session);

    run->baseline =
        (struct report_baseline){*info->summary, info->end_time, run->report.info->elapsed_ns};
    filter_recount(run->filter);
    report_restart(&run->report);
    output_deinit(&run->out);
    r = rotation_open(&run->rotation, &run->out, &run->error) ?: report_begin(&run->report);
    return r ?: rotation_prune(&run->rotation, &run->error);
}

static void show_progress(const struct run *run, struct progress *progress) {
    char what[64];

    snprintf(what, sizeof(what), "%s sample%s", figure_count(run->samples).text,
             plural(run->samples));
    progress_show(progress, what);
}

/* A file gets what it has held back, even if no more samples come. */
static uint64_t next_wake(const struct run *run, const struct progress *progress) {
    bool saves = report_any_format(&run->report, FORMAT_SAVES);

    return MIN(MIN(progress->next_ns, run->deadline_ns),
               saves ? MIN(run->rotation.due_ns, clock_now_ns() + NS_PER_S) : NO_DEADLINE);
}

/* Reads until the run is over. With no COMMAND to wait for, the end of the session ends it too. */
static int read_follow(struct run *run, unsigned flags) {
    int r = kperf_reader_new(run->session, flags, &run->reader);

    if (r < 0)
        return run_check(run, r);

    CLEANUP(progress_clear) struct progress progress;
    struct kperf_clock refreshed = wall_clock_read();

    progress_init(&progress, run->report.format->flags & FORMAT_STREAMS ? &run->out : NULL);
    while (!run_is_over(run)) {
        int state = refresh_if_due(run, &refreshed) ?: rotate_if_due(run) ?: read_burst(run, 0);

        r = state < 0 ? state : flush_and_release(run);
        if (r < 0 || (state == READ_END && !run->child.pid))
            return r;
        if (clock_now_ns() >= progress.next_ns)
            show_progress(run, &progress);
        if (state != READ_MORE)
            signals_wait(state == READ_IDLE ? kperf_reader_fd(run->reader) : -1, -1,
                         next_wake(run, &progress));
    }
    return 0;
}

static int add_rows(struct run *run, struct interval_counts *rows) {
    bool wanted = run->options.per || run->report.info->per > KPERF_PER_SYSTEM;

    if (!wanted || filter_narrows(run->filter) ||
        !report_any_format(&run->report, FORMAT_ROWS | FORMAT_SAVES))
        return 0;

    int r = run_check(run, kperf_session_counts(run->session, run->options.per, &run->counts));

    if (r < 0)
        return r;
    r = interval_counts_build(rows, run->counts, NULL);
    run->report.rows = r < 0 ? NULL : rows;
    return r;
}

/* Ends the report, with the session's latest summary and any rows that --per asks for. */
static int finish_report(struct run *run) {
    CLEANUP(interval_counts_deinit) struct interval_counts rows = {0};
    int r = refresh_info(run) ?: add_rows(run, &rows);

    if (r < 0)
        return r;
    last_recording_end(&run->last, &run->report, kperf_session_info(run->session));
    r = report_end(&run->report);
    run->report.rows = NULL;
    return r;
}

/* If the daemon went away, the samples that we have are the only copy. Passes on the failure. */
static int write_partial_report(struct run *run, int r) {
    if (r != -ECONNRESET || !run->samples)
        return r;

    struct kperf_session_info info = *kperf_session_info(run->session);
    struct kperf_summary summary = *info.summary;
    uint64_t now = clock_now_ns();

    summary.samples = run->samples;
    summary.cpu_ns = summary.sampled_ns = summary.kernel_ns = -1;
    info.summary = &summary;
    info.state = KPERF_STATE_STOPPED;
    info.elapsed_ns += now - MIN(now, info.end_time);
    info.end_time = now;
    run->report.cut_short = true;
    run->report.error = NULL;
    last_recording_end(&run->last, &run->report, &info);
    run->report.info = filter_describe(run->filter, &info);
    if (run->report.info && report_end(&run->report) == 0)
        (void)!report_commit(&run->report, false);
    run->report.info = NULL;
    return r;
}

static int read_counts(struct run *run) {
    if (run->options.follow || run->options.consume)
        return error_set(
            &run->error, ERROR_INVALID_ARGUMENT,
            "Use 'kperfctl reset' to count from zero, or 'kperfctl stat -I' to watch counts.",
            "--follow and --consume are for samples, and session %s counts.",
            run->options.arguments[0]);

    int r = run_open_report(run, KPERF_KIND_COUNTING);

    if (r < 0)
        return r;
    r = run_report_counts(run);
    return r < 0 ? r : run_finish(run);
}

/* An aggregating session sums what it holds, so --follow must release what it has read. */
static int prepare_follow(struct run *run) {
    if (run->report.info->aggregate &&
        !(run->options.consume && report_all_formats(&run->report, FORMAT_STREAMS)))
        return error_set(
            &run->error, ERROR_INVALID_ARGUMENT,
            "Use --follow --consume --format jsonl, or leave out --follow.",
            "An aggregating session can be followed only by consuming it as a stream.");
    if (filter_needs_end(run->filter))
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Give a time of day, or leave out --follow.",
                         "With --follow there is no end to count a time back from.");
    return signals_catch();
}

static int read_samples(struct run *run) {
    bool consume = run->options.consume;
    bool follow = run->options.follow;
    int r = run_open_report(run, run->report.info->kind);

    if (r < 0)
        return r;
    if (consume && !follow && filter_narrows(run->filter))
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Save them all with --consume -o FILE.kperf, and filter that with report.",
                         "--consume would also discard the samples that the filters leave out.");
    r = run_begin_samples(run);
    if (r < 0)
        return r;
    r = follow ? prepare_follow(run) : 0;
    if (r < 0)
        return r;
    r = follow ? read_follow(run, KPERF_READ_FOLLOW) : read_to_end(run);
    if (r < 0)
        return r;
    r = finish_report(run);
    if (r < 0)
        return r;
    r = report_commit(&run->report, consume);
    if (r < 0)
        return r;
    return consume ? run_check(run, kperf_reader_release(run->reader)) : 0;
}

int verb_read(struct run *run) {
    int r = run_find_session(run);

    if (r < 0)
        return r;
    run->report.info = kperf_session_info(run->session);
    return run->report.info->kind == KPERF_KIND_COUNTING ? read_counts(run) : read_samples(run);
}

static int record_samples(struct run *run) {
    /* A session that bounds its own store is read only at its end, as is one for --since -5s. */
    bool keeps = run->options.keeps || filter_needs_end(run->filter);
    /* The rows of --per count the samples that the daemon still holds. */
    unsigned flags = KPERF_READ_FOLLOW | (run->options.per ? 0 : KPERF_READ_CONSUME);
    int r = keeps ? run_wait(run, "sampling") : read_follow(run, flags);

    if (r < 0)
        return r;
    r = run_stop(run);
    if (r < 0)
        return r;
    if (filter_needs_end(run->filter))
        r = run_fit_filter(run);
    r = r ?: read_to_end(run);
    /* Its tables make room for those of the formats. */
    kperf_reader_free(TAKE_PTR(run->reader));
    return r < 0 ? r : finish_report(run);
}

int verb_record(struct run *run) {
    int r = run_launch(run, run_sampling_kind(run));

    if (r < 0)
        return r;
    if (run->report.baseline)
        r = rotation_prune(&run->rotation, &run->error);
    else
        last_recording_begin(&run->last, &run->report, kperf_session_info(run->session));
    r = r ?: record_samples(run);
    return r < 0 ? write_partial_report(run, r) : run_finish(run);
}
