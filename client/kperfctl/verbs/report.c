/* report: saved profiles, through the filters, into any format. It needs no daemon. */
#include "client/kperfctl/profile/recordings.h"
#include "client/kperfctl/verbs/verbs.h"

static int report_recordings(struct run *run, struct recordings *recordings) {
    CLEANUP(interval_counts_deinit) struct interval_counts rows = {0};
    const struct kperf_recording *recording = recordings_describe(recordings);
    const struct kperf_sample *sample;
    struct report *report = &run->report;
    int r = run_open_report(run, recording->session->kind);

    if (r < 0)
        return r;
    report->info = recording->session;
    report->host = recording->host;
    report->command = recording->command;
    report->subject = recording->subject;
    r = report_begin(report);
    while (r == 0 && (r = recordings_next(recordings, &sample)) > 0)
        r = report_sample(report, sample);
    if (r == 0 && recording->rows)
        r = interval_counts_build(&rows, recording->rows, NULL);
    if (r < 0)
        return r;
    report->rows = recording->rows ? &rows : NULL;
    r = report_end(report);
    report->rows = NULL;
    return r;
}

int verb_report(struct run *run) {
    CLEANUP(recordings_freep) struct recordings *recordings = NULL;
    const struct options *options = &run->options;
    int r = recordings_open(options->arguments, options->argument_count, &options->filter,
                            &recordings, &run->error);

    if (r < 0)
        return r;
    r = recordings_check_outputs(recordings, options->outputs, options->output_count)
            ?: report_recordings(run, recordings);
    return r < 0 ? r : run_finish(run);
}

int verb_script(struct run *run) {
    run->options.format = run->options.format ?: format_script.name;
    return verb_report(run);
}
