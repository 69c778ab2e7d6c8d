/* A trace for people: each call's durations, histograms of the costliest, and the slow calls. */
#include "client/kperfctl/formats/calls.h"
#include "client/kperfctl/formats/text.h"
#include "client/kperfctl/output/date.h"
#include "client/kperfctl/output/grid.h"
#include "lib/profile/wall_clock.h"

#define HISTOGRAMS 3
#define BAR_COLUMNS 40

void text_histogram(struct output *out, const struct histogram *histogram) {
    CLEANUP(grid_deinit) struct grid grid = {.untitled = true};
    CLEANUP(buffer_deinit) struct buffer bar = {0};
    size_t first = POWERS_OF_TWO, last = 0;
    uint64_t most = 0;

    for (size_t i = 0; i < POWERS_OF_TWO - 1; i++) {
        if (!histogram->by_power[i])
            continue;
        first = MIN(first, i);
        last = i;
        most = MAX(most, histogram->by_power[i]);
    }
    grid_column(&grid, "          ", GRID_RIGHT);
    grid_column(&grid, "", 0);
    grid_column(&grid, "", GRID_RIGHT);
    grid_column(&grid, "", GRID_RIGHT);
    grid_column(&grid, "", GRID_SHRINKS);
    for (size_t i = first; most && i <= last; i++) {
        uint64_t count = histogram->by_power[i];
        uint64_t from = i ? UINT64_C(1) << i : 0;

        /* A long gap takes one row. */
        if (!count && !histogram->by_power[i + 1] && !histogram->by_power[i + 2])
            while (!histogram->by_power[i + 1])
                i++;
        buffer_clear(&bar);
        for (uint64_t n = (count * BAR_COLUMNS + most - 1) / most; n; n--)
            buffer_text(&bar, text_unicode() ? "\u2588" : "#");
        grid_text(&grid, figure_duration(from).text);
        grid_text(&grid, "to");
        grid_text(&grid, figure_duration(UINT64_C(2) << i).text);
        grid_text(&grid, figure_count(count).text);
        grid_text(&grid, buffer_cstring(&bar));
    }
    grid_print(&grid, out);
}

static void print_table(struct report *report) {
    CLEANUP(grid_deinit) struct grid grid = {0};
    static const char *const titles[] = {"Count",  "Errors", "Unpaired", "Total",
                                         "Median", "p99",    "Max"};

    for (size_t i = 0; i < COUNT_OF(titles); i++)
        grid_column(&grid, titles[i], GRID_RIGHT);
    grid_column(&grid, "Call", GRID_SHRINKS);
    ARRAY_FOREACH (at, &report->calls.rows) {
        const struct call_row *row = *at;
        const struct histogram *durations = &row->durations;
        const uint64_t times[] = {durations->total_ns, histogram_quantile(durations, 50),
                                  histogram_quantile(durations, 99), durations->max_ns};

        grid_text(&grid, figure_count(call_row_count(row)).text);
        grid_text(&grid, row->errors ? figure_count(row->errors).text : NULL);
        grid_text(&grid, row->unpaired ? figure_count(row->unpaired).text : NULL);
        grid_style(&grid, STYLE_YELLOW);
        for (size_t i = 0; i < COUNT_OF(times); i++)
            grid_text(&grid, durations->count ? figure_duration(times[i]).text : NULL);
        grid_text(&grid, call_name(report, row->event));
    }
    grid_print(&grid, report->out);
}

static void print_histograms(struct report *report) {
    size_t shown = 0;

    ARRAY_FOREACH (row, &report->calls.rows) {
        CLEANUP(buffer_deinit) struct buffer name = {0};

        if ((*row)->durations.count < 2 || shown++ >= HISTOGRAMS)
            continue;
        buffer_byte(&report->out->buffer, '\n');
        text_safe(&name, call_name(report, (*row)->event));
        text_heading(report->out, buffer_cstring(&name) ?: "");
        text_histogram(report->out, &(*row)->durations);
    }
}

/* From 512, the kernel's own codes for a call that a signal interrupted. */
static const char *syscall_error_text(uint32_t error) {
    return error >= 512 && error <= 516 ? "Interrupted by a signal" : strerror((int)error);
}

static void print_slow_call(struct report *report, const struct slow_call *call) {
    struct buffer *out = &report->out->buffer;
    struct figure duration = figure_duration(call->duration_ns);

    buffer_printf(out, "%s  ", figure_local(wall_time(report->info, call->time)).text);
    text_pad(out, 9 - MIN(text_width(duration.text), 9));
    buffer_printf(out, "%s  ", duration.text);
    text_safe(out, call_name(report, call->event));
    if (call->error)
        buffer_printf(out, " (%s)", syscall_error_text(call->error));
    buffer_printf(out, "  thread %d ", call->tid);
    text_safe(out, intern_get(&report->calls.texts, call->comm)->bytes);
    buffer_byte(out, '\n');
    output_style(report->out, STYLE_DIM);
    SLOW_FRAME_FOREACH(name, &report->calls, call) {
        text_pad(out, 8);
        text_safe(out, name);
        buffer_byte(out, '\n');
    }
    buffer_text(out, call->cut ? "        [cut]\n" : "");
    output_style(report->out, STYLE_PLAIN);
    output_spill(report->out);
}

static void print_slow_calls(struct report *report) {
    CLEANUP(buffer_deinit) struct buffer line = {0};
    const struct call_stats *stats = &report->calls;

    buffer_printf(&line, "%s call%s took %s or more", figure_count(stats->slow_count).text,
                  plural(stats->slow_count), figure_duration(report_slower_than(report)).text);
    if (stats->slow.count < stats->slow_count)
        buffer_printf(&line, "; these are the slowest %s", figure_count(stats->slow.count).text);
    buffer_byte(&report->out->buffer, '\n');
    text_heading(report->out, buffer_cstring(&line) ?: "");
    ARRAY_FOREACH (call, &stats->slow)
        print_slow_call(report, call);
}

int text_calls(struct report *report) {
    CLEANUP(buffer_deinit) struct buffer line = {0};
    const struct call_stats *stats = &report->calls;

    if (report_print_warnings(report, report->out))
        buffer_byte(&report->out->buffer, '\n');
    buffer_printf(&line, "Trace of %s over %s%s", report_subject(report),
                  figure_duration(report->info->elapsed_ns).text,
                  report->info->state == KPERF_STATE_RUNNING ? ", still running" : "");
    text_heading(report->out, buffer_cstring(&line) ?: "");
    buffer_clear(&line);
    buffer_printf(&line, "%s call%s", figure_count(stats->count).text, plural(stats->count));
    if (stats->errors)
        buffer_printf(&line, ", of which %s failed", figure_count(stats->errors).text);
    if (stats->hits)
        buffer_printf(&line, ", and %s hit%s of USDT sites", figure_count(stats->hits).text,
                      plural(stats->hits));
    buffer_byte(&line, '.');
    if (stats->unpaired)
        buffer_printf(&line,
                      " Not counted or timed: %s unpaired, as when a call begins before the trace, "
                      "ends after it, or is left by an exception.",
                      figure_count(stats->unpaired).text);
    text_wrap(report->out, 0, buffer_cstring(&line) ?: "");
    if (stats->rows.count) {
        buffer_byte(&report->out->buffer, '\n');
        print_table(report);
    }
    print_histograms(report);
    if (report_slower_than(report))
        print_slow_calls(report);
    return 0;
}
