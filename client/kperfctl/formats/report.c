#include "client/kperfctl/formats/report.h"

#include "client/kperfctl/output/text.h"
#include "client/kperfctl/profile/filter.h"
#include "lib/profile/wall_clock.h"

#include <strings.h>

static const struct format *const formats[] = {
    &format_text,       &format_json,      &format_jsonl,  &format_folded, &format_csv,
    &format_flamegraph, &format_pprof,     &format_perf,   &format_trace,  &format_prometheus,
    &format_stat_csv,   &format_stat_json, &format_script, &format_kperf,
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

void format_list_extensions(struct buffer *out, enum kperf_kind kind) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (format_shows(formats[i], kind))
            buffer_printf(out, "%s%s (%.*s)", out->size ? ", " : "", formats[i]->name,
                          (int)strcspn(formats[i]->extensions, " "), formats[i]->extensions);
}

void report_set_format(struct report *report, const struct format *format, struct output *out,
                       struct error *error) {
    report->format = format;
    report->out = out;
    report->error = error;
}

void report_restart(struct report *report) {
    if (report->state && report->format->deinit)
        report->format->deinit(report->state);
    free(TAKE_PTR(report->state));
    profile_deinit(&report->profile);
    hardware_deinit(&report->hardware);
    call_stats_deinit(&report->calls);
    wait_stats_deinit(&report->waits);
    report->hardware = (struct hardware_stats){0};
    report->calls = (struct call_stats){0};
}

void report_deinit(struct report *report) {
    report_restart(report);
    metric_values_deinit(&report->metrics);
    warnings_deinit(&report->warnings);
    intern_deinit(&report->printed);
    if (report->borrows)
        return;
    warnings_deinit(&report->own_warnings);
    kperf_result_free(report->topology);
}

void report_inherit(struct report *report, const struct report *from) {
    size_t start = offsetof(struct report, error);

    report->borrows = true;
    memcpy((char *)report + start, (const char *)from + start,
           offsetof(struct report, profile) - start);
}

bool report_all_formats(const struct report *report, enum format_flags flag) {
    while (report && (report->format->flags & flag))
        report = report->next;
    return !report;
}

bool report_any_format(const struct report *report, enum format_flags flag) {
    while (report && !(report->format->flags & flag))
        report = report->next;
    return report;
}

/* Takes a step in each report that has not failed. It fails once they all have. */
static inline int for_each_report(struct report *first,
                                  int (*step)(struct report *report, const void *argument),
                                  const void *argument) {
    bool alive = first->failure == 0 && (first->failure = step(first, argument)) == 0;

    for (struct report *at = first->next; at; at = at->next) {
        report_inherit(at, first);
        if (!at->failure)
            at->failure = step(at, argument);
        alive |= !at->failure;
    }
    return alive ? 0 : first->failure;
}

uint64_t report_started_at(const struct report *report) {
    return wall_time(report->info, report->info->start_time);
}

const char *report_subject(const struct report *report) {
    return report->subject ?: report->info->target;
}

uint64_t report_slower_than(const struct report *report) {
    return report->slower_than_ns ?: report->info->slower_than_ns;
}

static bool report_sums_calls(const struct report *report) {
    return report->info->trace && report->format->calls;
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
        if (strcmp(warning->code, WARNING_FILTERED) == 0)
            text_notice(out, STYLE_BOLD, "Filtered", warning->message);
        else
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

    if (r == 0 && !(report->format->flags & FORMAT_HAS_WARNINGS) && report->out->fd >= 0 &&
        !report->warned_elsewhere)
        report_warn_on_stderr(report);
    return r;
}

static int counts_step(struct report *report, const void *argument) {
    const struct interval_counts *interval = argument;

    report_gather_warnings(report, report->info, interval);
    if (report->plan && metric_values_compute(&report->metrics, report->plan, report->info,
                                              report->metric_window ?: interval) < 0)
        return -ENOMEM;

    int r = report->format->counts(report, interval);

    report->readings++;
    return r < 0 ? r : report_finish(report);
}

int report_interval_counts(struct report *report, const struct interval_counts *interval) {
    return for_each_report(report, counts_step, interval);
}

int report_counts(struct report *report, const struct kperf_counts *counts,
                  const struct kperf_counts *earlier) {
    CLEANUP(interval_counts_deinit) struct interval_counts interval = {0};
    int r = interval_counts_build(&interval, counts, earlier);

    return r < 0 ? r : report_interval_counts(report, &interval);
}

static unsigned report_keys(const struct report *report) {
    if (report->format->flags & FORMAT_ROWS)
        return report->sort.keys;
    if (report->format == &format_flamegraph)
        return KEY_THREAD;
    return report->format == &format_pprof ? KEY_CGROUP : 0;
}

static int begin_one(struct report *report) {
    const struct format *format = report->format;

    if (report_sums_calls(report))
        return 0;
    if (report->info->trace && !(format->flags & FORMAT_CALLS))
        return error_set(report->error, ERROR_INVALID_ARGUMENT, "Use one of " TRACE_FORMATS ".",
                         "The format %s cannot show a trace's calls.", format->name);
    if (format->state_size && !(report->state = calloc(1, format->state_size)))
        return -ENOMEM;
    if ((format->flags & FORMAT_PROFILE) &&
        profile_init(&report->profile, report->info,
                     report_keys(report) | (report->all_frames ? KEY_ALL_FRAMES : 0)) < 0)
        return -ENOMEM;
    if ((format->flags & FORMAT_ROWS) && report->info->off_cpu &&
        profile_split_already_waiting(&report->profile) < 0)
        return -ENOMEM;
    report->profile.split = report->sort.split;
    return format->begin ? format->begin(report) : 0;
}

int report_begin(struct report *report) {
    int r = sample_split_check(&report->sort.split, report->info, report->error);

    for (struct report *at = report; at && r == 0; at = at->next) {
        if (at != report)
            report_inherit(at, report);
        r = begin_one(at);
    }
    return r;
}

static inline int sample_step(struct report *report, const void *argument) {
    const struct kperf_sample *sample = argument;
    const struct format *format = report->format;

    report->profile.info = report->info;

    bool trace = report->info->trace;

    if (report_sums_calls(report))
        return call_stats_add(&report->calls, sample, report_slower_than(report));
    if (trace && sample->period < report_slower_than(report) && !(format->flags & FORMAT_SAVES))
        return 0;

    int r = format->flags & FORMAT_PROFILE && !trace ? profile_add(&report->profile, sample) : 0;

    if (r == 0 && report->info->off_cpu && format->flags & FORMAT_WAITS)
        r = wait_stats_add(&report->waits, &report->profile, sample);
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

int report_sample(struct report *report, const struct kperf_sample *sample) {
    return for_each_report(report, sample_step, sample);
}

static int flush_step(struct report *report, const void *everything) {
    if (!(report->format->flags & FORMAT_STREAMS))
        return 0;

    int r = report->format->flush ? report->format->flush(report, *(const bool *)everything) : 0;

    return r < 0 ? r : output_flush(report->out, report->error);
}

static int first_failure(const struct report *report) {
    while (report && !report->failure)
        report = report->next;
    return report ? report->failure : 0;
}

int report_flush(struct report *report, bool everything) {
    int r = for_each_report(report, flush_step, &everything);

    report->clock_changed = false;
    return everything ? first_failure(report) : r;
}

static bool profile_has_lines(const struct profile *profile) {
    for (uint32_t id = 1; id <= profile->frames.entries.count; id++)
        if (profile_frame(profile, id)->file)
            return true;
    return false;
}

static void report_add_own_warnings(struct report *report) {
    unsigned keys = report_keys(report);

    if (report->cut_short)
        warnings_add(
            &report->warnings, "cutShort",
            "kperfd went away during the run. These are the samples that had arrived by then; "
            "the losses and the other totals are lower bounds, and the CPU time is unknown.");
    if ((keys & (KEY_FILE | KEY_LINE)) && report->profile.samples &&
        !profile_has_lines(&report->profile))
        warnings_add(
            &report->warnings, "noLines",
            "No frame has a source line. Start the session with --lines, and build the program "
            "with -g or install its debug symbols.");
    if ((keys & (KEY_PROCESS | KEY_THREAD | KEY_CPU | KEY_TIME | KEY_FIELD)) &&
        report->info->aggregate)
        warnings_add(
            &report->warnings, "aggregated",
            "An aggregating session does not keep a sample's process, thread, CPU, time or fields. "
            "Leave out --aggregate to sort by them.");
    if (report->hardware.records_omitted)
        warnings_add(&report->warnings, "cacheLines",
                     "%s records are left out of the cache lines, of which only the first %s are "
                     "kept. Narrow the session with --spe=min-latency=CYCLES.",
                     figure_count(report->hardware.records_omitted).text,
                     figure_count(CACHE_LINES_MAX).text);
}

static int end_step(struct report *report, const void *unused) {
    profile_end(&report->profile);
    report_gather_warnings(report, report->info, report->rows);
    report_add_own_warnings(report);

    int (*end)(struct report *) =
        report_sums_calls(report) ? report->format->calls : report->format->end;

    call_stats_sort(&report->calls, report->limit ?: SIZE_MAX);
    wait_stats_finish(&report->waits);

    int r = end ? end(report) : 0;

    return r < 0 ? r : report_finish(report);
}

int report_end(struct report *report) {
    return for_each_report(report, end_step, NULL);
}

static int commit_step(struct report *report, const void *durable) {
    return output_commit(report->out, *(const bool *)durable, report->error);
}

int report_commit(struct report *report, bool durable) {
    return for_each_report(report, commit_step, &durable) ?: first_failure(report);
}
