/* read and record: the two verbs that move samples from a session into a report. */
#include "client/kperfctl/cli/progress.h"
#include "client/kperfctl/cli/signals.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/verbs/verbs.h"
#include "lib/base/clock.h"

#include <stdio.h>

#define BURST 4096 /* samples between looks at the clock and the signals */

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
        if ((r = report_sample(&run->report, sample)) < 0)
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
    if (!(run->report.format->flags & FORMAT_STREAMS))
        return 0;

    int r = output_flush(&run->out, &run->error);

    if (r < 0 || !run->options.consume || !run->unreleased)
        return r;
    run->unreleased = false;
    return run_check(run, kperf_reader_release(run->reader));
}

static void show_progress(const struct run *run, struct progress *progress) {
    char what[64];

    snprintf(what, sizeof(what), "%s sample%s", figure_count(run->samples).text,
             plural(run->samples));
    progress_show(progress, what);
}

/* Reads until the run is over. With no COMMAND to wait for, the end of the session ends it too. */
static int read_follow(struct run *run, unsigned flags) {
    int r = kperf_reader_new(run->session, flags, &run->reader);

    if (r < 0)
        return run_check(run, r);

    CLEANUP(progress_clear) struct progress progress;

    progress_init(&progress, run->report.format->flags & FORMAT_STREAMS ? &run->out : NULL);
    while (!run_is_over(run)) {
        int state = read_burst(run, 0);

        r = state < 0 ? state : flush_and_release(run);
        if (r < 0 || (state == READ_END && !run->child.pid))
            return r;
        if (clock_now_ns() >= progress.next_ns)
            show_progress(run, &progress);
        if (state != READ_MORE)
            signals_wait(state == READ_IDLE ? kperf_reader_fd(run->reader) : -1, -1,
                         MIN(progress.next_ns, run->deadline_ns));
    }
    return 0;
}

static int add_rows(struct run *run, struct interval_counts *rows) {
    bool wanted = run->options.per || run->report.info->per > KPERF_PER_SYSTEM;

    if (!wanted || !(run->report.format->flags & FORMAT_ROWS))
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
    int r = run_check(run, kperf_session_refresh(run->session));

    if (r < 0)
        return r;
    run->report.info = kperf_session_info(run->session);
    r = add_rows(run, &rows);
    if (r < 0)
        return r;
    r = report_end(&run->report);
    run->report.rows = NULL;
    return r;
}

/* If the daemon went away, the samples that we have are the only copy. Passes on the failure. */
static int write_partial_report(struct run *run, int r) {
    if (r == -ECONNRESET && run->samples) {
        run->report.cut_short = true;
        run->report.error = NULL;
        if (report_end(&run->report) == 0)
            (void)!output_commit(&run->out, false, NULL);
    }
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
        !(run->options.consume && (run->report.format->flags & FORMAT_STREAMS)))
        return error_set(
            &run->error, ERROR_INVALID_ARGUMENT,
            "Use --follow --consume --format jsonl, or leave out --follow.",
            "An aggregating session can be followed only by consuming it as a stream.");
    return signals_catch();
}

static int read_samples(struct run *run) {
    bool consume = run->options.consume;
    bool follow = run->options.follow;
    int r = run_open_report(run, run->report.info->kind);

    if (r < 0)
        return r;
    r = report_begin(&run->report);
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
    r = output_commit(&run->out, consume, &run->error);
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
    /* A session that bounds its own store is read only at its end. */
    bool keeps = run->options.keeps;
    /* The rows of --per count the samples that the daemon still holds. */
    unsigned flags = KPERF_READ_FOLLOW | (run->options.per ? 0 : KPERF_READ_CONSUME);
    int r = keeps ? run_wait(run, "sampling") : read_follow(run, flags);

    if (r < 0)
        return r;
    r = run_stop(run);
    if (r < 0)
        return r;
    r = read_to_end(run);
    return r < 0 ? r : finish_report(run);
}

int verb_record(struct run *run) {
    int r = run_launch(run, run_sampling_kind(run));

    if (r < 0)
        return r;
    r = record_samples(run);
    return r < 0 ? write_partial_report(run, r) : run_finish(run);
}
