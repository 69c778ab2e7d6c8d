/* read and record: the two verbs that move samples from a session into a report. */
#include "client/kperfctl/cli/progress.h"
#include "client/kperfctl/cli/signals.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/verbs/verbs.h"
#include "lib/base/clock.h"

#include <stdio.h>

#define BURST 4096 /* samples between looks at the clock and the signals */

struct pump {
    struct run *run;
    struct kperf_reader *reader;
    uint64_t samples;
    bool unreleased; /* something has been read since the latest release */
};

static void pump_deinit(struct pump *pump) {
    kperf_reader_free(pump->reader);
}

static int pump_open(struct pump *pump, unsigned flags) {
    return run_check(pump->run, kperf_reader_new(pump->run->session, flags, &pump->reader));
}

enum pumped {
    PUMPED_ALL,  /* the end */
    PUMPED_SOME, /* there is more at hand */
    PUMPED_IDLE, /* there may be more later */
};

static int pump_burst(struct pump *pump, int timeout_ms) {
    for (size_t i = 0; i < BURST; i++) {
        const struct kperf_sample *sample;
        int r = kperf_reader_next(pump->reader, timeout_ms, &sample);

        if (r <= 0)
            return r == 0 ? PUMPED_ALL : r == -EAGAIN ? PUMPED_IDLE : run_check(pump->run, r);
        pump->unreleased = true;
        pump->samples += sample_is_switch(sample) ? 0 : sample->count;
        if ((r = report_sample(&pump->run->report, sample)) < 0)
            return r;
    }
    return PUMPED_SOME;
}

static int pump_drain(struct pump *pump) {
    int r;

    while ((r = pump_burst(pump, -1)) > 0) {
    }
    return r;
}

/* A follower shows what it has as it goes, and with --consume lets go of what it has shown. */
static int pump_publish(struct pump *pump) {
    struct run *run = pump->run;

    if (!(run->report.format->flags & FORMAT_STREAMS))
        return 0;

    int r = output_flush(&run->out, &run->error);

    if (r < 0 || !run->options.consume || !pump->unreleased)
        return r;
    pump->unreleased = false;
    return run_check(run, kperf_reader_release(pump->reader));
}

static void pump_show_progress(struct pump *pump, struct progress *progress) {
    char what[64];

    snprintf(what, sizeof(what), "%s sample%s", figure_count(pump->samples).text,
             plural(pump->samples));
    progress_show(progress, pump->reader ? what : "sampling");
}

/* Reads until the run is over. With no COMMAND to wait for, the end of the session ends it too. */
static int pump_follow(struct pump *pump) {
    CLEANUP(progress_clear) struct progress progress;
    struct run *run = pump->run;

    progress_init(&progress, run->report.format->flags & FORMAT_STREAMS ? &run->out : NULL);
    while (!run_is_over(run)) {
        int pumped = pump_burst(pump, 0), r = pumped < 0 ? pumped : pump_publish(pump);

        if (r < 0 || (pumped == PUMPED_ALL && !run->child.pid))
            return r;
        if (clock_now_ns() >= progress.next_ns)
            pump_show_progress(pump, &progress);
        if (pumped != PUMPED_SOME)
            signals_wait(pumped == PUMPED_IDLE ? kperf_reader_fd(pump->reader) : -1, -1,
                         MIN(progress.next_ns, run->deadline_ns));
    }
    return 0;
}

static int add_rows(struct run *run, const struct kperf_counts **counts, struct tallies *rows) {
    bool wanted = run->options.per || run->report.info->per > KPERF_PER_SYSTEM;

    if (!wanted || !(run->report.format->flags & FORMAT_ROWS))
        return 0;
    run->report.rows = rows;

    int r = run_check(run, kperf_session_counts(run->session, run->options.per, counts));

    return r ?: tallies_build(rows, *counts, NULL);
}

/* Ends the report, with the session's latest summary and any rows that --per asks for. */
static int finish_report(struct run *run) {
    CLEANUP(resultp) const struct kperf_counts *counts = NULL;
    CLEANUP(tallies_deinit) struct tallies rows = {0};
    int r = run_check(run, kperf_session_refresh(run->session));

    if (r < 0)
        return r;
    run->report.info = kperf_session_info(run->session);
    r = add_rows(run, &counts, &rows) ?: report_end(&run->report);
    run->report.rows = NULL;
    return r;
}

/* If the daemon went away, the samples that we have are the only copy. Passes on the failure. */
static int salvage(struct pump *pump, int r) {
    struct run *run = pump->run;

    if (r == -ECONNRESET && pump->samples) {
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

    if (r == 0)
        r = run_check(run, kperf_session_counts(run->session, run->options.per, &counts));
    return r ?: report_counts(&run->report, counts, NULL) ?: run_finish(run);
}

/* An aggregating session sums what it holds, so a follower must let go of what it has seen. */
static int check_follower(struct run *run) {
    if (!run->report.info->aggregate ||
        (run->options.consume && (run->report.format->flags & FORMAT_STREAMS)))
        return 0;
    return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                     "Use --follow --consume --format jsonl, or leave out --follow.",
                     "An aggregating session can be followed only by consuming it as a stream.");
}

static int read_samples(struct run *run) {
    CLEANUP(pump_deinit) struct pump pump = {.run = run};
    bool consume = run->options.consume;
    int r = run_open_report(run, run->report.info->kind) ?: report_begin(&run->report);

    if (r == 0 && run->options.follow)
        r = check_follower(run);
    if (r < 0)
        return r;
    if (run->options.follow)
        r = signals_catch() ?: pump_open(&pump, KPERF_READ_FOLLOW) ?: pump_follow(&pump);
    else
        r = pump_open(&pump, 0) ?: pump_drain(&pump);
    r = r ?: finish_report(run) ?: output_commit(&run->out, consume, &run->error);
    return r == 0 && consume ? run_check(run, kperf_reader_release(pump.reader)) : r;
}

int verb_read(struct run *run) {
    int r = run_find_session(run);

    if (r < 0)
        return r;
    run->report.info = kperf_session_info(run->session);
    return run->report.info->kind == KPERF_KIND_COUNTING ? read_counts(run) : read_samples(run);
}

/* For a session that is read only at its end. */
static int record_wait(struct pump *pump) {
    CLEANUP(kperf_watch_freep) struct kperf_watch *watch = NULL;
    CLEANUP(progress_clear) struct progress progress;
    struct run *run = pump->run;
    int r = run_watch(run, &watch);

    progress_init(&progress, NULL);
    while (r == 0 && !run_is_over(run) && (r = run_has_ended(run, watch)) == 0) {
        if (clock_now_ns() >= progress.next_ns)
            pump_show_progress(pump, &progress);
        signals_wait(watch ? kperf_watch_fd(watch) : -1, -1,
                     MIN(progress.next_ns, run->deadline_ns));
    }
    return MIN(r, 0);
}

int verb_record(struct run *run) {
    CLEANUP(pump_deinit) struct pump pump = {.run = run};
    /* The rows of --per count the samples that the daemon still holds. */
    unsigned flags = KPERF_READ_FOLLOW | (run->options.per ? 0 : KPERF_READ_CONSUME);
    int r = run_launch(run, run_sampling_kind(run));

    if (r < 0)
        return r;
    if (run->options.keeps)
        r = record_wait(&pump) ?: run_stop(run) ?: pump_open(&pump, 0);
    else
        r = pump_open(&pump, flags) ?: pump_follow(&pump) ?: run_stop(run);
    r = r ?: pump_drain(&pump) ?: finish_report(run);
    return r < 0 ? salvage(&pump, r) : run_finish(run);
}
