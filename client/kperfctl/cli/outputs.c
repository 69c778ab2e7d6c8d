#include "client/kperfctl/cli/outputs.h"

#include "client/kperfctl/output/text.h"

/* An output after the first. */
struct further_output {
    struct report report;
    struct output out;
};

/* Among several outputs, --format is for those whose extension names none. */
const struct format *outputs_format(const struct options *options, size_t index) {
    const struct format *named = format_of_path(options->outputs[index] ?: "");

    if (options->format && !(named && options->output_count > 1))
        return format_named(options->format);
    return named ?: &format_text;
}

static int check_format(struct run *run, const struct format *format, enum kperf_kind kind) {
    if (run->options.interval_ns && !(format->flags & FORMAT_INTERVALS))
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Use text, json, jsonl or csv with -I.",
                         "The format %s cannot show intervals.", format->name);
    if (kind != KPERF_KIND_COUNTING && run->options.per > KPERF_PER_SYSTEM &&
        !(format->flags & (FORMAT_ROWS | FORMAT_SAVES)))
        return error_set(&run->error, ERROR_INVALID_ARGUMENT, "Use text, json or csv with --per.",
                         "The format %s has no rows to split samples into.", format->name);
    return 0;
}

static int pick_format(struct run *run, const struct format *format, enum kperf_kind kind) {
    CLEANUP(buffer_deinit) struct buffer names = {0};
    const char *subject = kind == KPERF_KIND_COUNTING ? "counts" : "samples";

    if (format && format_shows(format, kind))
        return check_format(run, format, kind);
    if (format)
        error_set(&run->error, ERROR_INVALID_ARGUMENT, "", "The format %s cannot show %s.",
                  format->name, subject);
    else
        error_set(&run->error, ERROR_INVALID_ARGUMENT, "", "There is no format '%s'.",
                  run->options.format);
    format_list(&names, kind);
    error_remedy(&run->error, "For %s, --format takes %s.", subject, buffer_cstring(&names) ?: "");
    return -EINVAL;
}

/* A name such as f.svg promises something that the text table is not. */
static void warn_of_unknown_extension(const char *path, enum kperf_kind kind) {
    CLEANUP(buffer_deinit) struct buffer known = {0};
    const char *leaf = path_leaf(path), *extension = strrchr(leaf, '.');

    if (!extension || extension == leaf || format_of_path(path) || strcmp(extension, ".log") == 0 ||
        strcmp(extension, ".out") == 0 || !extension[1 + strspn(extension + 1, "0123456789")])
        return;
    format_list_extensions(&known, kind);
    text_warn("No format has the extension of %.200s, so it gets the text table. The formats are "
              "%s. Give --format text to mean that.",
              path, buffer_cstring(&known) ?: "");
}

static int check_distinct(struct run *run, const struct report *latest) {
    for (const struct report *at = &run->report; at != latest; at = at->next)
        if (output_is_same(at->out, latest->out))
            return error_set(&run->error, ERROR_INVALID_ARGUMENT, "Give each -o a file of its own.",
                             "Two outputs would be written to %.300s.", latest->out->name);
    return 0;
}

static int open_one(struct run *run, size_t index, enum kperf_kind kind, struct report *report,
                    struct output *out) {
    const struct options *options = &run->options;
    const struct format *format = outputs_format(options, index);
    int r = pick_format(run, format, kind);

    if (r < 0)
        return r;

    bool live = options->interval_ns || (options->follow && (format->flags & FORMAT_STREAMS)) ||
                (run->launching && (format->flags & FORMAT_SAVES));

    r = output_open(out, options->outputs[index],
                    (run->child.pid ? OUTPUT_STDERR : 0U) | (live ? OUTPUT_IN_PLACE : 0U),
                    &run->error);
    if (r < 0)
        return r;
    if (out->terminal && (format->flags & FORMAT_BINARY))
        return error_set(&run->error, ERROR_INVALID_ARGUMENT, "Name a file with -o.",
                         "The format %s is not for a terminal.", format->name);
    if (options->outputs[index] && !options->format)
        warn_of_unknown_extension(options->outputs[index], kind);
    report_set_format(report, format, out, &run->error);
    return check_distinct(run, report);
}

/* Standard error gets the warnings once, and not at all beside a report that shows them there. */
static void choose_who_warns(struct report *first) {
    bool shown = false;

    for (const struct report *at = first; at; at = at->next)
        shown |= at->format == &format_text && !at->out->owns_fd;
    for (struct report *at = first; at; at = at->next) {
        at->warned_elsewhere = shown;
        shown |= !(at->format->flags & FORMAT_HAS_WARNINGS);
    }
}

static int open_rotation(struct run *run) {
    const struct options *options = &run->options;
    const char *problem = NULL;

    if (!options->rotation.every_ns)
        problem = "--retain needs --rotate.";
    else if (options->output_count != 1 || strcmp(options->outputs[0], "-") == 0)
        problem = "--rotate needs one -o, which names a folder.";
    else if (options->format && format_named(options->format) != &format_kperf)
        problem =
            "--rotate writes only the format kperf, from which 'kperfctl report' makes others.";
    else if (options->keeps || options->per || filter_needs_end(run->filter))
        problem = "--rotate cannot go with --keep, --aggregate, --per or a time before the end.";
    if (problem)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Write it as: kperfctl record TARGET --rotate 10min --retain 7d -o DIR",
                         "%s", problem);
    report_set_format(&run->report, &format_kperf, &run->out, &run->error);
    run->report.baseline = &run->baseline;
    return rotation_init(&run->rotation, options->outputs[0], options->rotation, &run->error)
               ?: rotation_open(&run->rotation, &run->out, &run->error);
}

int outputs_open(struct run *run, enum kperf_kind kind) {
    const struct rotation_limits *rotation = &run->options.rotation;
    struct report *latest = &run->report;

    if (rotation->every_ns || rotation->retain_ns || rotation->retain_bytes)
        return open_rotation(run);

    int r = open_one(run, 0, kind, latest, &run->out);

    for (size_t i = 1; r == 0 && i < run->options.output_count; i++) {
        struct further_output *further = malloc(sizeof(*further));

        if (!further)
            return -ENOMEM;
        *further = (struct further_output){REPORT_INIT, OUTPUT_IN_MEMORY};
        latest = latest->next = &further->report;
        r = open_one(run, i, kind, latest, &further->out);
    }
    if (r == 0)
        choose_who_warns(&run->report);
    return r;
}

void outputs_deinit(struct run *run) {
    for (struct report *next = TAKE_PTR(run->report.next); next;) {
        struct further_output *further = CONTAINER_OF(next, struct further_output, report);

        next = next->next;
        report_deinit(&further->report);
        output_deinit(&further->out);
        free(further);
    }
    report_deinit(&run->report);
    output_deinit(&run->out);
}
