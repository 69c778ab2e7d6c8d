/* A comparison as text and as JSON. */
#include "client/kperfctl/diff/comparison.h"
#include "client/kperfctl/formats/json.h"
#include "client/kperfctl/formats/text.h"
#include "client/kperfctl/output/grid.h"
#include "client/kperfctl/output/text.h"

#include <math.h>
#include <stdio.h>

#define DEFAULT_PARTS 20
#define COUNT_SHOWN_MAX 1e18

static struct figure figure_amount(const struct change *change, double value) {
    uint64_t rounded = (uint64_t)(MIN(value, COUNT_SHOWN_MAX) + 0.5);
    struct figure figure;

    if (change->unit && strcmp(change->unit, "ns") == 0)
        return rounded ? figure_duration(rounded) : figure_count(0);
    if (!change->unit)
        return value < 100 && value != (double)rounded ? figure_decimal(value)
                                                       : figure_count(rounded);
    snprintf(figure.text, sizeof(figure.text), "%.26s %.12s", figure_decimal(value).text,
             change->unit);
    return figure;
}

static struct figure figure_change(const struct change *change) {
    struct figure figure = {"new"};

    if (isfinite(change_percent(change)))
        snprintf(figure.text, sizeof(figure.text), "%+.1f%%", change_percent(change));
    return figure;
}

static struct figure figure_noise(const struct change *change) {
    struct figure figure = {""};

    if (change->values[BEFORE] > 0)
        snprintf(figure.text, sizeof(figure.text), "%s%.1f%%", text_plus_minus(),
                 100 * change->noise / change->values[BEFORE]);
    return figure;
}

void comparison_print_warnings(const struct comparison *comparison, struct output *out) {
    ARRAY_FOREACH (warning, &comparison->warnings.list)
        text_notice(out, STYLE_YELLOW, "Warning", warning->message);
}

static void add_change_row(struct grid *grid, const struct change *change) {
    bool grew = change->values[AFTER] > change->values[BEFORE];
    const char *style = !change_is_significant(change) ? STYLE_DIM : grew ? STYLE_RED : STYLE_GREEN;

    grid_text(grid, figure_amount(change, change->values[BEFORE]).text);
    grid_text(grid, figure_amount(change, change->values[AFTER]).text);
    grid_text(grid, figure_change(change).text);
    grid_style(grid, style);
    grid_text(grid, figure_noise(change).text);
    grid_style(grid, STYLE_DIM);
    grid_text(grid, !change_is_significant(change) ? "noise" : grew ? "more" : "less");
    grid_style(grid, style);
    grid_printf(grid, "%s%s", change->is_total ? "" : "  ", change->name);
    grid_style(grid, change->is_total ? STYLE_BOLD : NULL);
}

void comparison_print(const struct comparison *comparison, size_t limit, struct output *out) {
    CLEANUP(grid_deinit) struct grid grid = {0};
    CLEANUP(buffer_deinit) struct buffer line = {0};
    size_t parts = 0, hidden = 0, significant = 0;

    comparison_print_warnings(comparison, out);
    buffer_text(&out->buffer, comparison->warnings.list.count ? "\n" : "");
    buffer_printf(&line, "Change from %s to %s", comparison->paths[BEFORE],
                  comparison->paths[AFTER]);
    text_heading(out, buffer_cstring(&line) ?: "");
    buffer_byte(&out->buffer, '\n');
    grid_column(&grid, "Before", GRID_RIGHT);
    grid_column(&grid, "After", GRID_RIGHT);
    grid_column(&grid, "Change", GRID_RIGHT);
    grid_column(&grid, "Noise", GRID_RIGHT);
    grid_column(&grid, "Verdict", 0);
    grid_column(&grid,
                !comparison->profiles  ? "Event"
                : comparison->by_total ? "Event, and Total by name"
                                       : "Event, and Self by name",
                GRID_SHRINKS);
    ARRAY_FOREACH (change, &comparison->rows) {
        parts = change->is_total ? 0 : parts + 1;
        if (parts <= (limit ?: DEFAULT_PARTS)) {
            add_change_row(&grid, change);
        } else {
            hidden++;
            significant += change_is_significant(change);
        }
    }
    grid_print(&grid, out);
    if (hidden)
        buffer_printf(
            &out->buffer, "and %s more, %s of them above the noise; --limit 0 shows them all\n",
            figure_count(hidden).text, significant ? figure_count(significant).text : "none");
    buffer_text(&out->buffer, comparison->has_gate ? "\n" : "");
    comparison_print_verdict(comparison, out);
}

void comparison_print_verdict(const struct comparison *comparison, struct output *out) {
    CLEANUP(buffer_deinit) struct buffer line = {0};
    bool fails = comparison_fails(comparison);

    if (!comparison->has_gate)
        return;
    buffer_printf(&line,
                  fails ? "grew by more than %g%%, and by more than noise:"
                        : "none of these grew by more than both %g%% and its noise:",
                  comparison->fail_above);
    ARRAY_FOREACH (change, &comparison->rows)
        if (fails ? change_fails(comparison, change) : change->gates)
            buffer_printf(&line, " %s (%s),", change->name, figure_change(change).text);
    if (!line.failed)
        line.data[line.size - 1] = '.';
    text_notice(out, fails ? STYLE_RED : STYLE_GREEN, fails ? "Failed" : "Passed",
                buffer_cstring(&line) ?: "");
}

static void json_change(struct buffer *out, const struct change *change) {
    json_begin(out, NULL, '{');
    json_string(out, "name", change->name);
    json_string(out, "event", change->event);
    json_optional(out, "unit", change->unit);
    json_double(out, "before", change->values[BEFORE]);
    json_double(out, "after", change->values[AFTER]);
    if (isfinite(change_percent(change)))
        json_printf(out, "changePercent", "%.2f", change_percent(change));
    else
        json_string(out, "changePercent", NULL);
    json_double(out, "noise", change->noise);
    json_boolean(out, "significant", change_is_significant(change));
    json_boolean(out, "total", change->is_total);
    json_boolean(out, "gated", change->gates);
    json_end(out, "}");
}

void comparison_json(const struct comparison *comparison, size_t limit, struct output *output) {
    struct buffer *out = &output->buffer;
    size_t parts = 0;

    json_begin(out, NULL, '{');
    json_begin(out, "rows", '[');
    ARRAY_FOREACH (change, &comparison->rows) {
        parts = change->is_total ? 0 : parts + 1;
        if (parts <= (limit ?: SIZE_MAX))
            json_change(out, change);
        output_spill(output);
    }
    json_end(out, "]");
    if (comparison->has_gate)
        json_boolean(out, "failed", comparison_fails(comparison));
    json_warnings(out, &comparison->warnings);
    json_end(out, "}\n");
}
