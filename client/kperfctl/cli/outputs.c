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

static int check_format(const struct output_request *request, const struct format *format) {
    if (request->options->interval_ns && !(format->flags & FORMAT_INTERVALS))
        return error_set(request->error, ERROR_INVALID_ARGUMENT,
                         "Use text, json, jsonl or csv with -I.",
                         "The format %s cannot show intervals.", format->name);
    if (request->kind != KPERF_KIND_COUNTING && request->options->per > KPERF_PER_SYSTEM &&
        !(format->flags & (FORMAT_ROWS | FORMAT_SAVES)))
        return error_set(request->error, ERROR_INVALID_ARGUMENT,
                         "Use text, json or csv with --per.",
                         "The format %s has no rows to split samples into.", format->name);
    return 0;
}

static int pick_format(const struct output_request *request, const struct format *format) {
    CLEANUP(buffer_deinit) struct buffer names = {0};
    enum kperf_kind kind = request->kind;
    const char *subject = kind == KPERF_KIND_COUNTING ? "counts" : "samples";

    if (format && format_shows(format, kind))
        return check_format(request, format);
    if (format)
        error_set(request->error, ERROR_INVALID_ARGUMENT, "", "The format %s cannot show %s.",
                  format->name, subject);
    else
        error_set(request->error, ERROR_INVALID_ARGUMENT, "", "There is no format '%s'.",
                  request->options->format);
    format_list(&names, kind);
    error_remedy(request->error, "For %s, --format takes %s.", subject,
                 buffer_cstring(&names) ?: "");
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

static int check_distinct(const struct report *first, const struct report *latest,
                          struct error *error) {
    for (const struct report *at = first; at != latest; at = at->next)
        if (output_is_same(at->out, latest->out))
            return error_set(error, ERROR_INVALID_ARGUMENT, "Give each -o a file of its own.",
                             "Two outputs would be written to %.300s.", latest->out->name);
    return 0;
}

static int open_one(const struct output_request *request, size_t index, struct report *report,
                    struct output *out) {
    const struct options *options = request->options;
    const struct format *format = outputs_format(options, index);
    int r = pick_format(request, format);

    if (r < 0)
        return r;

    bool live = options->interval_ns || (options->follow && (format->flags & FORMAT_STREAMS)) ||
                (request->launching && (format->flags & FORMAT_SAVES));

    r = output_open(out, options->outputs[index],
                    (request->has_command ? OUTPUT_STDERR : 0U) | (live ? OUTPUT_IN_PLACE : 0U),
                    request->error);
    if (r < 0)
        return r;
    if (out->terminal && (format->flags & FORMAT_BINARY))
        return error_set(request->error, ERROR_INVALID_ARGUMENT, "Name a file with -o.",
                         "The format %s is not for a terminal.", format->name);
    if (options->outputs[index] && !options->format)
        warn_of_unknown_extension(options->outputs[index], request->kind);
    report_set_format(report, format, out, request->error);
    return 0;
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

int outputs_open(const struct output_request *request, struct report *first, struct output *out) {
    struct report *latest = first;
    int r = open_one(request, 0, first, out);

    for (size_t i = 1; r == 0 && i < request->options->output_count; i++) {
        struct further_output *further = malloc(sizeof(*further));

        if (!further)
            return -ENOMEM;
        *further = (struct further_output){REPORT_INIT, OUTPUT_IN_MEMORY};
        latest = latest->next = &further->report;
        r = open_one(request, i, latest, &further->out)
                ?: check_distinct(first, latest, request->error);
    }
    if (r == 0)
        choose_who_warns(first);
    return r;
}

void outputs_deinit(struct report *first, struct output *out) {
    for (struct report *next = TAKE_PTR(first->next); next;) {
        struct further_output *further = CONTAINER_OF(next, struct further_output, report);

        next = next->next;
        report_deinit(&further->report);
        output_deinit(&further->out);
        free(further);
    }
    report_deinit(first);
    output_deinit(out);
}
