/* A profile for people: what was lost, the hottest functions, and who calls them. */
#include "client/kperfctl/formats/text.h"

#include "client/kperfctl/formats/calls.h"
#include "client/kperfctl/output/date.h"
#include "client/kperfctl/output/grid.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/profile/filter.h"
#include "proto/enum_names.h"

#include <inttypes.h>

#define DEFAULT_ROWS 20
#define DEFAULT_ROWS_OFF_CPU 30 /* what matters there is a caller, further down */
#define CALLER_TREES 3
#define CALLER_DEPTH 5
#define CALLER_LEAST_PERCENT 2.0

void text_heading(struct output *out, const char *heading) {
    output_style(out, STYLE_BOLD);
    text_wrap(out, 0, heading);
    output_style(out, STYLE_PLAIN);
}

static void add_columns(struct grid *grid, const struct profile *profile,
                        const struct profile_series *series, unsigned keys) {
    grid_column(grid, "Self", GRID_RIGHT);
    if (keys & KEYS_OF_CODE)
        grid_column(grid, "Total", GRID_RIGHT);
    if (series->off_cpu) {
        grid_column(grid, "On CPU", GRID_RIGHT);
        grid_column(grid, "Blocked", GRID_RIGHT);
        grid_column(grid, "Preempted", GRID_RIGHT);
    } else {
        grid_column(grid, "Samples", GRID_RIGHT);
    }
    if (keys & KEY_TIME)
        grid_column(grid, "Time", 0);
    for (size_t i = 0; (keys & KEY_FIELD) && i < profile->split.field_count; i++)
        grid_column(grid, profile->split.fields[i], GRID_SHRINKS);
    if (keys & KEY_ADDRESS)
        grid_column(grid, "Address", GRID_RIGHT);
    if (keys & KEY_CPU)
        grid_column(grid, "CPU", GRID_RIGHT);
    if (keys & KEY_PROCESS)
        grid_column(grid, "PID", GRID_RIGHT);
    if (keys & KEY_THREAD)
        grid_column(grid, "TID", GRID_RIGHT);
    grid_column(grid, "Command", GRID_SHRINKS);
    grid_column(grid, "Cgroup", GRID_SHRINKS);
    grid_column(grid, keys & KEY_LINE ? "Line" : "File", GRID_SHRINKS);
    grid_column(grid, "Function", GRID_SHRINKS);
    grid_column(grid, "Module", GRID_SHRINKS);
}

static void add_costs(struct grid *grid, const struct profile_series *series,
                      const struct rank *row, unsigned keys) {
    double percent = percent_of(row->self.weight, series->total.weight);

    grid_text(grid, figure_percent(row->self.weight, series->total.weight).text);
    grid_style(grid, percent >= 20 ? STYLE_RED : percent >= 5 ? STYLE_YELLOW : NULL);
    if (keys & KEYS_OF_CODE)
        grid_text(grid, figure_percent(row->total.weight, series->total.weight).text);
    if (!series->off_cpu)
        grid_text(grid, figure_count(row->self.samples).text);
    for (size_t i = 0; series->off_cpu && i < ACTIVITY_COUNT; i++)
        grid_text(grid, row->total_by_activity[i] ? figure_duration(row->total_by_activity[i]).text
                                                  : "-");
}

static void add_keys(struct grid *grid, const struct profile *profile, const struct rank *row,
                     unsigned keys) {
    const char *file = profile_string(profile, row->code.file);
    const char *module = profile_string(profile, row->code.module);

    if (keys & KEY_TIME)
        grid_text(grid, row->context.slice ? figure_local(row->context.slice).text : "?");
    for (size_t i = 0; (keys & KEY_FIELD) && i < profile->split.field_count; i++)
        grid_text(grid, split_value_text(profile_string(profile, row->context.fields[i])) ?: "-");
    if (keys & KEY_ADDRESS)
        grid_printf(grid, row->code.address ? "0x%" PRIx64 : "?", row->code.address);
    if (keys & KEY_CPU)
        grid_printf(grid, "%d", row->context.cpu);
    if (keys & KEY_PROCESS)
        grid_printf(grid, "%d", row->context.pid);
    if (keys & KEY_THREAD)
        grid_printf(grid, "%d", row->context.tid);
    grid_text(grid, profile_string(profile, row->context.comm));
    grid_text(grid, profile_string(profile, row->context.cgroup));
    if (file && (keys & KEY_LINE))
        grid_printf(grid, "%s:%u", path_leaf(file), row->code.line);
    else
        grid_text(grid, keys & (KEY_FILE | KEY_LINE) ? file ?: "?" : NULL);
    grid_text(grid, row->code.function ? profile_function_name(profile, row->code.function) : NULL);
    grid_text(grid, module ? path_leaf(module) : NULL);
    grid_style(grid, STYLE_DIM);
}

void text_ranking(struct output *out, const struct profile *profile, uint32_t series,
                  const rank_list *ranking, unsigned keys, size_t limit) {
    CLEANUP(grid_deinit) struct grid grid = {0};

    add_columns(&grid, profile, &profile->series.items[series], keys);
    for (size_t i = 0; i < MIN(limit, ranking->count); i++) {
        add_costs(&grid, &profile->series.items[series], &ranking->items[i], keys);
        add_keys(&grid, profile, &ranking->items[i], keys);
    }
    grid_print(&grid, out);
}

static void print_series_heading(struct report *report, const struct profile_series *series) {
    CLEANUP(buffer_deinit) struct buffer line = {0};

    if (series->off_cpu)
        buffer_printf(&line, "%s on the CPU, %s blocked and %s preempted, in %s sample%s",
                      figure_duration(series->by_activity[ACTIVITY_ON_CPU]).text,
                      figure_duration(series->by_activity[ACTIVITY_BLOCKED]).text,
                      figure_duration(series->by_activity[ACTIVITY_PREEMPTED]).text,
                      figure_count(series->total.samples).text, plural(series->total.samples));
    else
        buffer_printf(&line, "%s sample%s of %s", figure_count(series->total.samples).text,
                      plural(series->total.samples), series->name);
    if (series->timed && !series->off_cpu)
        buffer_printf(&line, ", about %s of CPU time", figure_duration(series->total.weight).text);
    buffer_byte(&report->out->buffer, '\n');
    text_heading(report->out, buffer_cstring(&line) ?: "");
}

static int print_caller_trees(struct report *report, uint32_t series, const rank_list *ranking) {
    const struct profile *profile = &report->profile;

    for (size_t i = 0; i < MIN(CALLER_TREES, ranking->count); i++) {
        const struct rank *row = &ranking->items[i];

        if (percent_of(row->self.weight, profile->series.items[series].total.weight) <
            CALLER_LEAST_PERCENT)
            break;
        buffer_byte(&report->out->buffer, '\n');
        if (i == 0)
            text_heading(report->out, "Callers");
        if (text_callers(report->out, profile, series, row->code.function, CALLER_LEAST_PERCENT,
                         CALLER_DEPTH) < 0)
            return -ENOMEM;
    }
    return 0;
}

static void print_already_waiting(struct report *report, const struct profile_series *series,
                                  const rank_list *ranking, size_t limit) {
    CLEANUP(buffer_deinit) struct buffer line = {0};
    CLEANUP(grid_deinit) struct grid grid = {0};

    buffer_printf(&line, "Already waiting at the start, with no stack: %s in %s thread%s",
                  figure_duration(series->total.weight).text, figure_count(ranking->count).text,
                  plural(ranking->count));
    buffer_byte(&report->out->buffer, '\n');
    text_heading(report->out, buffer_cstring(&line) ?: "");
    grid_column(&grid, "Waited", GRID_RIGHT);
    grid_column(&grid, "TID", GRID_RIGHT);
    grid_column(&grid, "Command", GRID_SHRINKS);
    for (size_t i = 0; i < MIN(limit, ranking->count); i++) {
        const struct rank *row = &ranking->items[i];

        grid_text(&grid, figure_duration(row->self.weight).text);
        grid_printf(&grid, "%d", row->context.tid);
        grid_text(&grid, profile_string(&report->profile, row->context.comm));
    }
    grid_print(&grid, report->out);
}

static int print_series(struct report *report, uint32_t series) {
    CLEANUP(array_cleanup) rank_list ranking = {0};
    size_t limit = report->limit ?: report->info->off_cpu ? DEFAULT_ROWS_OFF_CPU : DEFAULT_ROWS;

    if (ranking_build(&ranking, &report->profile, series, report->sort) < 0)
        return -ENOMEM;

    const struct profile_series *shown = &report->profile.series.items[series];

    if (shown->already_waiting) {
        print_already_waiting(report, shown, &ranking, limit);
    } else {
        print_series_heading(report, shown);
        text_ranking(report->out, &report->profile, series, &ranking, report->sort.keys, limit);
    }
    if (ranking.count > limit) {
        output_style(report->out, STYLE_DIM);
        buffer_printf(&report->out->buffer, "and %s more; --limit 0 shows them all\n",
                      figure_count(ranking.count - limit).text);
        output_style(report->out, STYLE_PLAIN);
    }
    if (report->info->call_graph == KPERF_CALL_GRAPH_NONE || shown->already_waiting ||
        (report->sort.keys & ~(unsigned)KEY_MODULE) != KEY_FUNCTION)
        return 0;
    return print_caller_trees(report, series, &ranking);
}

static void describe_cpu_time(struct buffer *line, const struct kperf_summary *summary,
                              bool filtered) {
    uint64_t cpu_ns = (uint64_t)summary->cpu_ns;

    if (summary->cpu_ns <= 0)
        return;
    buffer_printf(line, "CPU time%s: %s", filtered ? " before the filters" : "",
                  figure_duration(cpu_ns).text);
    if (summary->sampled_ns >= 0)
        buffer_printf(line, ", %s sampled",
                      figure_percent((uint64_t)summary->sampled_ns, cpu_ns).text);
    if (summary->kernel_ns > 0)
        buffer_printf(line, ", about %s unseen in the kernel",
                      figure_duration((uint64_t)summary->kernel_ns).text);
    buffer_text(line, ". ");
}

static bool is_filtered(const struct report *report) {
    ARRAY_FOREACH (warning, &report->warnings.list)
        if (strcmp(warning->code, WARNING_FILTERED) == 0)
            return true;
    return false;
}

static void describe_samples(struct buffer *line, const struct report *report) {
    const struct kperf_session_info *info = report->info;
    const struct kperf_summary *summary = info->summary;

    if (report->host)
        buffer_printf(line, "From %s %s on %s. ", figure_local(report_started_at(report)).text,
                      figure_zone(report_started_at(report)).text, report->host);
    if (!report->profile.samples) {
        buffer_text(line, "No samples of ");
        for (size_t i = 0; i < info->event_count; i++)
            buffer_printf(line, "%s%s", i ? ", " : "", info->events[i]->name);
        buffer_text(line, ". ");
    }
    describe_cpu_time(line, summary, is_filtered(report));
    if (summary->stacks)
        buffer_printf(line, "Stacks by %s: %s whole. ",
                      info->call_graph == KPERF_CALL_GRAPH_FP
                          ? "frame pointers (fp)"
                          : enum_name(&call_graph_names, info->call_graph),
                      figure_percent(summary->whole_stacks, summary->stacks).text);
    if (summary->frames)
        buffer_printf(line, "Frames: %s named. ",
                      figure_percent(summary->named_frames, summary->frames).text);
    if (summary->samples > report->profile.samples && !is_filtered(report))
        buffer_printf(line, "%s other samples were consumed before this reading or came after it. ",
                      figure_count(summary->samples - report->profile.samples).text);
    if (summary->switches)
        buffer_printf(line, "%s switch records: --format trace or jsonl shows them. ",
                      figure_count(summary->switches).text);
    if (line->size)
        line->size--;
}

static void print_overview(struct report *report) {
    CLEANUP(buffer_deinit) struct buffer line = {0};

    if (report_print_warnings(report, report->out))
        buffer_byte(&report->out->buffer, '\n');
    buffer_printf(&line, "Profile of %s over %s%s", report_subject(report),
                  figure_duration(report->info->elapsed_ns).text,
                  report->info->state == KPERF_STATE_RUNNING ? ", still running" : "");
    text_heading(report->out, buffer_cstring(&line) ?: "");
    buffer_clear(&line);
    describe_samples(&line, report);
    if (line.size)
        text_wrap(report->out, 0, buffer_cstring(&line) ?: "");
}

static int text_end(struct report *report) {
    print_overview(report);
    if (report->rows && report->rows->rows.count) {
        buffer_byte(&report->out->buffer, '\n');
        text_counts(report, report->rows);
    }
    for (uint32_t i = 0; i < report->profile.series.count; i++)
        if (report->profile.series.items[i].total.samples && print_series(report, i) < 0)
            return -ENOMEM;
    text_waits(report);
    text_hardware(report);
    return 0;
}

const struct format format_text = {
    .name = "text",
    .extensions = ".txt ",
    .flags = FORMAT_HAS_WARNINGS | FORMAT_PROFILE | FORMAT_HARDWARE | FORMAT_WAITS | FORMAT_ROWS |
             FORMAT_INTERVALS,
    .counts = text_counts,
    .end = text_end,
    .calls = text_calls,
};
