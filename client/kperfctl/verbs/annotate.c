/* annotate: a saved profile's samples, on a function's source and instructions. */
#include "client/kperfctl/annotate/annotation.h"
#include "client/kperfctl/cli/outputs.h"
#include "client/kperfctl/formats/json.h"
#include "client/kperfctl/profile/recordings.h"
#include "client/kperfctl/verbs/verbs.h"

#include <sys/stat.h>

static int check_annotate(struct run *run) {
    const struct options *options = &run->options;
    const struct format *format = outputs_format(options, 0);
    struct stat status;

    if (format != &format_text && format != &format_json)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT, "Use --format text or --format json.",
                         "annotate has no format '%s'.", format ? format->name : options->format);
    if (options->filter.show || options->filter.hide)
        return error_set(
            &run->error, ERROR_INVALID_ARGUMENT,
            "Use --focus or --ignore. The column Total charges callees to their calls.",
            "--show and --hide would move samples to instructions that did not run.");
    if (options->source_dir && (stat(options->source_dir, &status) < 0 || !S_ISDIR(status.st_mode)))
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Give --source-dir the top of the source tree.", "%.300s is not a folder.",
                         options->source_dir);
    return 0;
}

/* A function may share its name with a program or a folder here, so a lone word is a function's. */
static bool names_profile(const char *word) {
    return format_of_path(word) == &format_kperf || (strchr(word, '/') && access(word, F_OK) == 0);
}

static int write_annotations(struct run *run, const struct annotator *annotator) {
    struct report *report = &run->report;
    struct buffer *out = &run->out.buffer;

    report_gather_warnings(report, report->info, NULL);
    ARRAY_FOREACH (warning, &annotator->warnings.list)
        warnings_add(&report->warnings, warning->code, "%s", warning->message);
    if (outputs_format(&run->options, 0) == &format_text) {
        if (report_print_warnings(report, &run->out))
            buffer_byte(out, '\n');
        return annotations_print(annotator, run->options.limit, &run->out);
    }
    json_begin(out, NULL, '{');
    json_warnings(out, &report->warnings);
    json_origin(out, report);
    annotations_json(annotator, &run->out);
    json_end(out, "}\n");
    return 0;
}

static int annotate_recordings(struct run *run, struct recordings *recordings, const char *name) {
    CLEANUP(profile_deinit) struct profile profile = {0};
    CLEANUP(annotator_deinit)
    struct annotator annotator = {&profile, run->options.binary, run->options.source_dir,
                                  .warnings = WARNINGS_INIT};
    int r = run_open_output(run) ?: recordings_load(recordings, &profile, KEY_ALL_FRAMES)
                                        ?: annotator_find(&annotator, name, &run->error);

    for (size_t i = 0; r == 0 && i < annotator.annotations.count; i++)
        r = annotator_read_code(&annotator, &annotator.annotations.items[i]);
    if (r < 0)
        return r;

    const struct kperf_recording *recording = recordings_describe(recordings);

    run->report.info = recording->session;
    run->report.host = recording->host;
    run->report.command = recording->command;
    return write_annotations(run, &annotator);
}

int verb_annotate(struct run *run) {
    CLEANUP(recordings_freep) struct recordings *recordings = NULL;
    const struct options *options = &run->options;
    char **words = options->arguments;
    size_t files = options->argument_count == 2 || (words[0] && names_profile(words[0]));
    int r = check_annotate(run)
                ?: recordings_open(words, files, &options->filter, &recordings, &run->error) ?: recordings_check_outputs(recordings, options->outputs, options->output_count);

    return r ?: annotate_recordings(run, recordings, words[files]) ?: run_finish(run);
}
