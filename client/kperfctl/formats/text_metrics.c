/* Metrics for people. */
#include "client/kperfctl/formats/text.h"
#include "client/kperfctl/output/grid.h"
#include "client/kperfctl/output/text.h"
#include "lib/base/clock.h"

#include <math.h>

static void add_value(struct grid *grid, const struct metric_value *value) {
    const char *mark = value->status == KPERF_STATUS_SCALED ? "~" : "";
    double size = fabs(value->value);

    if (!metric_has_value(value)) {
        grid_text(grid, value->status == KPERF_STATUS_NOT_COUNTED ? "not counted"
                                                                  : metric_status_name(value));
        grid_style(grid, STYLE_DIM);
    } else if ((size > 0 && size < 0.1) || size >= 1e15) {
        grid_printf(grid, "%s%.3g", mark, value->value);
    } else {
        grid_printf(grid, "%s%s%s", mark, value->value < 0 ? "-" : "", figure_decimal(size).text);
    }
    grid_text(grid, metric_has_value(value) ? value->metric->definition->unit : NULL);
}

static void add_remarks(struct grid *grid, const struct metric_value *value) {
    CLEANUP(buffer_deinit) struct buffer text = {0};
    bool known = metric_has_value(value);

    if (known && value->partial)
        buffer_text(&text, ", from a partial count");
    else if (known && value->status == KPERF_STATUS_SCALED)
        buffer_printf(&text, ", scaled, ran %s",
                      figure_percent((uint64_t)(value->least_running * 1e6), 1000000).text);
    if (!known && value->status <= KPERF_STATUS_SCALED)
        buffer_text(&text, ", divides by 0");
    if (value->narrowed)
        buffer_text(&text, ", user mode only");
    if (value->over_threshold == 1)
        buffer_text(&text, ", worth a look");
    if (value->largest)
        buffer_text(&text, ", largest");
    grid_text(grid, text.size && buffer_cstring(&text) ? buffer_cstring(&text) + 2 : NULL);
    grid_style(grid, STYLE_YELLOW);
}

/* Each sentence is said once, however many rows and intervals it is true of. */
static void print_verdicts(struct report *report) {
    ARRAY_FOREACH (value, &report->metrics.list) {
        const char *verdict = value->metric->definition->text.verdict;

        if (!value->largest || intern_find(&report->printed, verdict, strlen(verdict)))
            continue;
        intern_add(&report->printed, verdict, strlen(verdict));
        buffer_byte(&report->out->buffer, '\n');
        text_wrap(report->out, 0, verdict);
        if (report->intervals)
            buffer_byte(&report->out->buffer, '\n');
    }
}

void text_metrics(struct report *report) {
    CLEANUP(grid_deinit) struct grid grid = {0};
    const struct metric_values *values = &report->metrics;
    struct row_key keys[ROW_KEYS_MAX];
    size_t key_count = row_keys(values->per, NULL, keys), rows = 0;

    if (report->intervals)
        grid_column(&grid, "Seconds", GRID_RIGHT);
    for (size_t i = 0; i < key_count; i++)
        grid_column(&grid, keys[i].title, keys[i].text ? GRID_SHRINKS : GRID_RIGHT);
    grid_column(&grid, report->intervals ? "            Value" : "Value", GRID_RIGHT);
    grid_column(&grid, "", 0);
    grid_column(&grid, "Metric", 0);
    grid_column(&grid, "", 0);
    if (!report->intervals && !key_count)
        grid_column(&grid, "", GRID_SHRINKS);
    grid.untitled = report->readings > 0;
    ARRAY_FOREACH (value, &values->list) {
        /* The counts above have said so already. */
        if (value->metric->optional && value->status == KPERF_STATUS_UNSUPPORTED)
            continue;
        if (report->intervals)
            grid_printf(&grid, "%9.3f", (double)values->elapsed_ns / NS_PER_S);
        row_keys(values->per, value->row, keys);
        for (size_t i = 0; i < key_count; i++) {
            if (keys[i].text)
                grid_text(&grid, keys[i].text);
            else
                grid_printf(&grid, "%d", keys[i].number);
        }
        add_value(&grid, value);
        grid_text(&grid, value->metric->name);
        add_remarks(&grid, value);
        if (!report->intervals && !key_count) {
            const char *description = value->metric->definition->text.description;

            grid_text(&grid, description);
            grid_style(&grid, STYLE_DIM);
        }
        rows++;
    }
    if (!rows)
        return;
    if (!report->intervals)
        buffer_byte(&report->out->buffer, '\n');
    grid_print(&grid, report->out);
    print_verdicts(report);
}
