/* read and record: the two verbs that move samples from a session into a report. */
#include "client/kperfctl/cli/progress.h"
#include "client/kperfctl/cli/signals.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/verbs/verbs.h"
#include "lib/base/clock.h"

#include <stdio.h>

#define BURST 4096 /* samples between looks at the clock and the signals */

struct read_loop {
    struct run *run;
    struct kperf_reader *reader;
    uint64_t samples;
    bool unreleased; /* something has been read since the latest release */
};

static void read_loop_deinit(struct read_loop *loop) {
    kperf_reader_free(loop->reader);
}

static int read_loop_open(struct read_loop *loop, unsigned flags) {
    return run_check(loop->run, kperf_reader_new(loop->run->session, flags, &loop->reader));
}

enum read_state {
    READ_END,  /* the end */
    READ_MORE, /* there is more at hand */
    READ_IDLE, /* there may be more later */
};

static int read_loop_burst(struct read_loop *loop, int timeout_ms) {
    for (size_t i = 0; i < BURST; i++) {
        const struct kperf_sample *sample;
        int r = kperf_reader_next(loop->reader, timeout_ms, &sample);

        if (r <= 0)
            return r == 0 ? READ_END : r == -EAGAIN ? READ_IDLE : run_check(loop->run, r);
        loop->unreleased = true;
        loop->samples += sample_kind_is_switch(sample->kind) ? 0 : sample->count;
        if ((r = report_sample(&loop->run->report, sample)) < 0)
            return r;
    }
    return READ_MORE;
}

static int read_loop_drain(struct read_loop *loop) {
    int r;

    while ((r = read_loop_burst(loop, -1)) > 0) {
    }
    return r;
}

/* With --follow, flushes what has been read, and with --consume releases it. */
static int read_loop_publish(struct read_loop *loop) {
    struct run *run = loop->run;

    if (!(run->report.format->flags & FORMAT_STREAMS))
        return 0;

    int r = output_flush(&run->out, &run->error);

    if (r < 0 || !run->options.consume || !loop->unreleased)
        return r;
    loop->unreleased = false;
    return run_check(run, kperf_reader_release(loop->reader));
}

static void read_loop_show_progress(struct read_loop *loop, struct progress *progress) {
    char what[64];

    snprintf(what, sizeof(what), "%s sample%s", figure_count(loop->samples).text,
             plural(loop->samples));
    progress_show(progress, loop->reader ? what : "sampling");
}

/* Reads until the run is over. With no COMMAND to wait for, the end of the session ends it too. */
static int read_loop_follow(struct read_loop *loop) {
    CLEANUP(progress_clear) struct progress progress;
    struct run *run = loop->run;

    progress_init(&progress, run->report.format->flags & FORMAT_STREAMS ? &run->out : NULL);
    while (!run_is_over(run)) {
        int state = read_loop_burst(loop, 0);
        int r = state < 0 ? state : read_loop_publish(loop);

        if (r < 0 || (state == READ_END && !run->child.pid))
            return r;
        if (clock_now_ns() >= progress.next_ns)
            read_loop_show_progress(loop, &progress);
        if (state != READ_MORE)
            signals_wait(state == READ_IDLE ? kperf_reader_fd(loop->reader) : -1, -1,
                         MIN(progress.next_ns, run->deadline_ns));
    }
    return 0;
}

static int add_rows(struct run *run, const struct kperf_counts **counts,
                    struct interval_counts *rows) {
    bool wanted = run->options.per || run->report.info->per > KPERF_PER_SYSTEM;

    if (!wanted || !(run->report.format->flags & FORMAT_ROWS))
        return 0;

    int r = run_check(run, kperf_session_counts(run->session, run->options.per, counts));

    if (r < 0)
        return r;
    r = interval_counts_build(rows, *counts, NULL);
    run->report.rows = r < 0 ? NULL : rows;
    return r;
}

/* Ends the report, with the session's latest summary and any rows that --per asks for. */
static int finish_report(struct run *run) {
    CLEANUP(resultp) const struct kperf_counts *counts = NULL;
    CLEANUP(interval_counts_deinit) struct interval_counts rows = {0};
    int r = run_check(run, kperf_session_refresh(run->session));

    if (r < 0)
        return r;
    run->report.info = kperf_session_info(run->session);
    r = add_rows(run, &counts, &rows);
    if (r < 0)
        return r;
    r = report_end(&run->report);
    run->report.rows = NULL;
    return r;
}

/* If the daemon went away, the samples that we have are the only copy. Passes on the failure. */
static int write_partial_report(struct read_loop *loop, int r) {
    struct run *run = loop->run;

    if (r == -ECONNRESET && loop->samples) {
        run->report.cut_short = true;
        run->report.error = NULL;
        if (report_end(&run->report) == 0)
            (void)!output_commit(&run->out, false, NULL);
    }
    return r;
}

static int read_counts(struct run *run) {
    CLEANUP(resultp) const struct kperf_counts *counts = NULL;

    if (run->options.follow || run->options.consume)
        return error_set(
            &run->error, ERROR_INVALID_ARGUMENT,
            "Use 'kperfctl reset' to count from zero, or 'kperfctl stat -I' to watch counts.",
            "--follow and --consume are for samples, and session %s counts.",
            run->options.arguments[0]);

    int r = run_open_report(run, KPERF_KIND_COUNTING);

    if (r < 0)
        return r;
    r = run_check(run, kperf_session_counts(run->session, run->options.per, &counts));
    if (r < 0)
        return r;
    r = report_counts(&run->report, counts, NULL);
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
    CLEANUP(read_loop_deinit) struct read_loop loop = {.run = run};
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
    r = read_loop_open(&loop, follow ? KPERF_READ_FOLLOW : 0);
    if (r < 0)
        return r;
    r = follow ? read_loop_follow(&loop) : read_loop_drain(&loop);
    if (r < 0)
        return r;
    r = finish_report(run);
    if (r < 0)
        return r;
    r = output_commit(&run->out, consume, &run->error);
    if (r < 0)
        return r;
    return consume ? run_check(run, kperf_reader_release(loop.reader)) : 0;
}

int verb_read(struct run *run) {
    int r = run_find_session(run);

    if (r < 0)
        return r;
    run->report.info = kperf_session_info(run->session);
    return run->report.info->kind == KPERF_KIND_COUNTING ? read_counts(run) : read_samples(run);
}

/* For a session that is read only at its end. */
static int record_wait(struct read_loop *loop) {
    CLEANUP(kperf_watch_freep) struct kperf_watch *watch = NULL;
    CLEANUP(progress_clear) struct progress progress;
    struct run *run = loop->run;
    int r = run_watch(run, &watch);

    progress_init(&progress, NULL);
    if (r < 0)
        return r;
    while (!run_is_over(run) && (r = run_has_ended(run, watch)) == 0) {
        if (clock_now_ns() >= progress.next_ns)
            read_loop_show_progress(loop, &progress);
        signals_wait(watch ? kperf_watch_fd(watch) : -1, -1,
                     MIN(progress.next_ns, run->deadline_ns));
    }
    return MIN(r, 0);
}

static int record_samples(struct read_loop *loop) {
    struct run *run = loop->run;
    bool keeps = run->options.keeps;
    /* The rows of --per count the samples that the daemon still holds. */
    unsigned flags = KPERF_READ_FOLLOW | (run->options.per ? 0 : KPERF_READ_CONSUME);
    int r = keeps ? 0 : read_loop_open(loop, flags);

    if (r < 0)
        return r;
    r = keeps ? record_wait(loop) : read_loop_follow(loop);
    if (r < 0)
        return r;
    r = run_stop(run);
    if (r < 0)
        return r;
    r = keeps ? read_loop_open(loop, 0) : 0;
    if (r < 0)
        return r;
    r = read_loop_drain(loop);
    return r < 0 ? r : finish_report(run);
}

int verb_record(struct run *run) {
    CLEANUP(read_loop_deinit) struct read_loop loop = {.run = run};
    int r = run_launch(run, run_sampling_kind(run));

    if (r < 0)
        return r;
    r = record_samples(&loop);
    return r < 0 ? write_partial_report(&loop, r) : run_finish(run);
}
