/* diff: two profiles or two reports of counts, and the gate for CI. */
#include "client/kperfctl/cli/outputs.h"
#include "client/kperfctl/diff/comparison.h"
#include "client/kperfctl/formats/flamegraph/flamegraph.h"
#include "client/kperfctl/profile/recordings.h"
#include "client/kperfctl/verbs/verbs.h"

#define STATUS_WORSE 3

struct diff {
    struct comparison comparison;
    struct recordings *recordings[SIDES];
    struct profile profiles[SIDES];
    struct output outputs[OUTPUTS_MAX];
    size_t output_count;
};

static void diff_deinit(struct diff *diff) {
    comparison_deinit(&diff->comparison);
    for (enum side side = BEFORE; side < SIDES; side++) {
        profile_deinit(&diff->profiles[side]);
        recordings_free(diff->recordings[side]);
    }
    for (size_t i = 0; i < diff->output_count; i++)
        output_deinit(&diff->outputs[i]);
}

static int open_diff_output(struct run *run, struct diff *diff, bool of_counts) {
    const struct options *options = &run->options;
    const struct format *format = outputs_format(options, diff->output_count);
    const char *path = options->outputs[diff->output_count];
    struct output *out = &diff->outputs[diff->output_count++];

    *out = OUTPUT_IN_MEMORY;
    if (format != &format_text && format != &format_json &&
        (format != &format_flamegraph || of_counts))
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Use text or json, or for profiles flamegraph (.html).",
                         "diff has no format '%s' for %s.", format ? format->name : options->format,
                         of_counts ? "counts" : "profiles");

    int r = output_check_spares(path, options->arguments[BEFORE], &run->error) ?: output_check_spares(path, options->arguments[AFTER], &run->error) ?: output_open(out, path, 0, &run->error);

    if (r == 0 && out->terminal && (format->flags & FORMAT_BINARY))
        return error_set(&run->error, ERROR_INVALID_ARGUMENT, "Name a file with -o.",
                         "The format %s is not for a terminal.", format->name);
    for (const struct output *other = diff->outputs; r == 0 && other < out; other++)
        if (output_is_same(other, out))
            return error_set(&run->error, ERROR_INVALID_ARGUMENT, "Give each -o a file of its own.",
                             "Two outputs would be written to %.300s.", out->name);
    return r;
}

static int diff_profiles(struct run *run, struct diff *diff) {
    const struct filter_options *filter = &run->options.filter;

    diff->comparison.filters_stacks =
        filter->focus || filter->ignore || filter->show || filter->hide;
    for (enum side side = BEFORE; side < SIDES; side++) {
        int r = recordings_open(&run->options.arguments[side], 1, &run->options.filter,
                                &diff->recordings[side], &run->error)
                    ?: recordings_check_outputs(diff->recordings[side], run->options.outputs, run->options.output_count) ?: recordings_load(diff->recordings[side], &diff->profiles[side],
                                       run->options.all_frames ? KEY_ALL_FRAMES : 0);

        if (r < 0)
            return r;

        const struct kperf_recording *recording = recordings_describe(diff->recordings[side]);

        diff->profiles[side].info = recording->session;
        diff->comparison.of_targets |= !recording->subject;
    }
    return compare_profiles(&diff->comparison, diff->profiles, run->options.sort, &run->error);
}

static int diff_counts(struct run *run, struct diff *diff) {
    int r = filter_new(&run->options.filter, &run->filter, &run->error);

    if (r == 0 && run->filter)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Leave them out, or compare profiles.",
                         "Filters are for samples, and these are counts.");
    return r ?: compare_count_reports(&diff->comparison, &run->error);
}

static int check_gate(struct run *run, struct comparison *comparison) {
    if (comparison->has_gate && comparison->unfit)
        return error_set(&run->error, ERROR_FAILED,
                         "Without --fail-above, diff shows what there is.",
                         "--fail-above cannot judge these, as %s.", comparison->unfit);
    ARRAY_FOREACH (change, &comparison->rows)
        if (comparison->has_gate && change->gates && !change_fails(comparison, change) &&
            MAX(change_percent(change), change->percent_of_all_runs) > comparison->fail_above)
            warnings_add(
                &comparison->warnings, "inconclusive",
                "%.100s grew by more than --fail-above, but by less than its noise. Longer "
                "runs, or more of them with 'stat -r', would tell.",
                change->name);
    return 0;
}

static int write_diff(struct run *run, struct diff *diff, size_t index) {
    struct comparison *comparison = &diff->comparison;
    const struct format *format = outputs_format(&run->options, index);
    struct output *out = &diff->outputs[index];

    if (format == &format_text) {
        comparison_print(comparison, run->options.limit, out);
    } else if (format == &format_json) {
        comparison_json(comparison, run->options.limit, out);
    } else {
        const char *subject = arena_printf(&comparison->arena, "%s to %s",
                                           comparison->paths[BEFORE], comparison->paths[AFTER]);

        if (!subject || flamegraph_write_diff(out, &diff->profiles[BEFORE], &diff->profiles[AFTER],
                                              subject, &comparison->warnings) < 0)
            return -ENOMEM;
    }
    return output_commit(out, false, &run->error);
}

/* A log of CI should say why the gate failed, wherever the report went. */
static void tell_stderr(const struct run *run, const struct diff *diff) {
    CLEANUP(output_deinit) struct output out = OUTPUT_IN_MEMORY;

    for (size_t i = 0; i < diff->output_count; i++)
        if (outputs_format(&run->options, i) == &format_text && !diff->outputs[i].owns_fd)
            return;
    if (run->options.quiet || output_open(&out, NULL, OUTPUT_STDERR, NULL) < 0)
        return;
    if (outputs_format(&run->options, 0) == &format_flamegraph)
        comparison_print_warnings(&diff->comparison, &out);
    comparison_print_verdict(&diff->comparison, &out);
    (void)!output_flush(&out, NULL);
}

int verb_diff(struct run *run) {
    const struct options *options = &run->options;

    if (options->argument_count != SIDES)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Name two .kperf files, or two reports from 'kperfctl stat -o FILE.json'.",
                         "diff needs what was before, and what is after.");

    const char *before = options->arguments[BEFORE], *after = options->arguments[AFTER];
    CLEANUP(diff_deinit)
    struct diff diff = {.comparison = {.paths = {before, after},
                                       .warnings = WARNINGS_INIT,
                                       .has_gate = options->has_gate,
                                       .fail_above = options->fail_above}};
    bool of_counts = path_holds_json(before) || path_holds_json(after);
    int r = 0;

    if (of_counts &&
        (format_of_path(before) == &format_kperf || format_of_path(after) == &format_kperf))
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Name two .kperf files, or two reports from 'kperfctl stat -o FILE.json'.",
                         "A profile cannot be compared with JSON.");
    while (r == 0 && diff.output_count < MAX(options->output_count, 1))
        r = open_diff_output(run, &diff, of_counts);
    r = r ?: (of_counts ? diff_counts : diff_profiles)(run, &diff) ?: check_gate(run, &diff.comparison);
    for (size_t i = 0; r == 0 && i < diff.output_count; i++)
        r = write_diff(run, &diff, i);
    if (r < 0)
        return r;
    tell_stderr(run, &diff);
    return comparison_fails(&diff.comparison) ? STATUS_WORSE : 0;
}
