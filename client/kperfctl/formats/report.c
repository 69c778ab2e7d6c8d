#include "client/kperfctl/formats/report.h"

#include "client/kperfctl/output/text.h"

#include <strings.h>

static const struct format *const formats[] = {
    &format_text,       &format_json,      &format_jsonl,  &format_folded, &format_csv,
    &format_flamegraph, &format_pprof,     &format_perf,   &format_trace,  &format_prometheus,
    &format_stat_csv,   &format_stat_json, &format_script,
};

const struct format *format_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcasecmp(formats[i]->name, name) == 0)
            return formats[i];
    return NULL;
}

/* The longest extension wins, so that "x.trace.json" is a trace. */
const struct format *format_of_path(const char *path) {
    const struct format *best = NULL;
    size_t best_length = 0, path_length = strlen(path);

    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        for (const char *at = formats[i]->extensions; *at; at += strcspn(at, " ") + 1) {
            size_t length = strcspn(at, " ");

            if (length > best_length && length <= path_length &&
                strncasecmp(path + path_length - length, at, length) == 0) {
                best = formats[i];
                best_length = length;
            }
        }
    }
    return best;
}

bool format_shows(const struct format *format, enum kperf_kind kind) {
    return kind == KPERF_KIND_COUNTING ? format->counts != NULL : format->sample || format->end;
}

void format_list(struct buffer *out, enum kperf_kind kind) {
    const char *separator = "";

    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (format_shows(formats[i], kind)) {
            buffer_printf(out, "%s%s", separator, formats[i]->name);
            separator = ", ";
        }
    }
}

void report_set_format(struct report *report, const struct format *format, struct output *out,
                       struct error *error) {
    report->format = format;
    report->out = out;
    report->error = error;
    if (!(format->flags & FORMAT_ROWS))
        report->sort.keys = format == &format_pprof ? KEY_CGROUP : 0;
}

void report_deinit(struct report *report) {
    if (report->state && report->format->deinit)
        report->format->deinit(report->state);
    free(report->state);
    profile_deinit(&report->profile);
    hardware_deinit(&report->hardware);
    warnings_deinit(&report->warnings);
    warnings_deinit(&report->own_warnings);
    kperf_result_free(report->topology);
    intern_deinit(&report->printed);
}

const char *report_subject(const struct report *report) {
    return report->subject ?: report->info->target;
}

const struct kperf_event_info *report_event(const struct report *report, uint32_t index) {
    return index < report->info->event_count ? report->info->events[index] : NULL;
}

static void warnings_add_all(struct warnings *warnings, const struct kperf_warning *const *list,
                             size_t count) {
    for (size_t i = 0; i < count; i++)
        warnings_add(warnings, list[i]->code, "%s", list[i]->message);
}

void warnings_gather(struct warnings *warnings, const struct kperf_session_info *info,
                     const struct interval_counts *interval) {
    const struct kperf_summary *summary = info->summary;

    warnings->list.count = 0;
    if ((interval ? interval->counts->state : info->state) == KPERF_STATE_REVOKED)
        warnings_add(warnings, "revoked",
                     "Collection ended early, because you may no longer observe the target.");
    warnings_add_all(warnings, info->warnings, info->warning_count);
    if (interval)
        warnings_add_all(warnings, interval->counts->warnings, interval->counts->warning_count);
    if (summary && summary->overwritten)
        warnings_add(warnings, "overwritten",
                     "%s older samples have aged out of the flight recorder.",
                     figure_count(summary->overwritten).text);
    if (summary && summary->spe_bad_packets)
        warnings_add(warnings, "speBadPackets",
                     "%s SPE packets could not be decoded, and were skipped.",
                     figure_count(summary->spe_bad_packets).text);
}

void report_gather_warnings(struct report *report, const struct kperf_session_info *info,
                            const struct interval_counts *interval) {
    warnings_gather(&report->warnings, info, interval);
    ARRAY_FOREACH (warning, &report->own_warnings.list)
        warnings_add(&report->warnings, warning->code, "%s", warning->message);
}

size_t report_print_warnings(struct report *report, struct output *out) {
    size_t count = 0;

    ARRAY_FOREACH (warning, &report->warnings.list) {
        if (intern_find(&report->printed, warning->message, strlen(warning->message)))
            continue;
        intern_add(&report->printed, warning->message, strlen(warning->message));
        text_notice(out, STYLE_YELLOW, "Warning", warning->message);
        count++;
    }
    return count;
}

void report_warn_on_stderr(struct report *report) {
    CLEANUP(output_deinit) struct output out = OUTPUT_IN_MEMORY;

    /* Having nowhere to warn is no reason to withhold the result. */
    if (!report->quiet && output_open(&out, NULL, OUTPUT_STDERR, NULL) == 0 &&
        report_print_warnings(report, &out))
        (void)!output_flush(&out, NULL);
}

static int report_finish(struct report *report) {
    int r = output_flush(report->out, report->error);

    if (r == 0 && !(report->format->flags & FORMAT_HAS_WARNINGS) && report->out->fd >= 0)
        report_warn_on_stderr(report);
    return r;
}

int report_interval_counts(struct report *report, const struct interval_counts *interval) {
    report_gather_warnings(report, report->info, interval);

    int r = report->format->counts(report, interval);

    report->readings++;
    return r < 0 ? r : report_finish(report);
}

int report_counts(struct report *report, const struct kperf_counts *counts,
                  const struct kperf_counts *earlier) {
    CLEANUP(interval_counts_deinit) struct interval_counts interval = {0};
    int r = interval_counts_build(&interval, counts, earlier);

    return r < 0 ? r : report_interval_counts(report, &interval);
}

int report_begin(struct report *report) {
    const struct format *format = report->format;

    if (format->state_size && !(report->state = calloc(1, format->state_size)))
        return -ENOMEM;
    if ((format->flags & FORMAT_PROFILE) &&
        profile_init(&report->profile, report->info, report->sort.keys) < 0)
        return -ENOMEM;
    if ((format->flags & FORMAT_ROWS) && report->info->off_cpu &&
        profile_split_already_waiting(&report->profile) < 0)
        return -ENOMEM;
    return format->begin ? format->begin(report) : 0;
}

int report_sample(struct report *report, const struct kperf_sample *sample) {
    const struct format *format = report->format;
    int r = format->flags & FORMAT_PROFILE ? profile_add(&report->profile, sample) : 0;

    if (r < 0)
        return r;
    if ((sample->branch_count || sample->spe) && (format->flags & FORMAT_HARDWARE))
        r = hardware_add(&report->hardware, &report->profile, sample);
    if (r < 0 || !format->sample)
        return r;
    r = format->sample(report, sample);
    if (r < 0)
        return r;
    return output_spill(report->out) < 0 ? output_flush(report->out, report->error) : 0;
}

static bool profile_has_lines(const struct profile *profile) {
    for (uint32_t id = 1; id <= profile->frames.entries.count; id++)
        if (profile_frame(profile, id)->file)
            return true;
    return false;
}

static void report_add_own_warnings(struct report *report) {
    unsigned keys = report->sort.keys;

    if (report->cut_short)
        warnings_add(
            &report->warnings, "cutShort",
            "kperfd went away during the run. These are the samples that had arrived by then; "
            "the summary, the time and the losses are unknown, and show as 0.");
    if ((keys & (KEY_FILE | KEY_LINE)) && report->profile.samples &&
        !profile_has_lines(&report->profile))
        warnings_add(
            &report->warnings, "noLines",
            "No frame has a source line. Start the session with --lines, and build the program "
            "with -g or install its debug symbols.");
    if ((keys & (KEY_PROCESS | KEY_THREAD | KEY_CPU)) && report->info->aggregate)
        warnings_add(
            &report->warnings, "aggregated",
            "An aggregating session does not keep a sample's process, thread or CPU. Leave out "
            "--aggregate to sort by them.");
    if (report->hardware.records_omitted)
        warnings_add(&report->warnings, "cacheLines",
                     "%s records are left out of the cache lines, of which only the first %s are "
                     "kept. Narrow the session with --spe=min-latency=CYCLES.",
                     figure_count(report->hardware.records_omitted).text,
                     figure_count(CACHE_LINES_MAX).text);
}

int report_end(struct report *report) {
    report_gather_warnings(report, report->info, report->rows);
    report_add_own_warnings(report);

    int r = report->format->end ? report->format->end(report) : 0;

    return r < 0 ? r : report_finish(report);
}
