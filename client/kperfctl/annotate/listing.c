/* Annotations as text and as JSON. */
#include "client/kperfctl/annotate/annotation.h"
#include "client/kperfctl/formats/text.h"
#include "client/kperfctl/output/grid.h"
#include "client/kperfctl/output/text.h"
#include "lib/base/json.h"

#include <inttypes.h>

#define SHORT_ROWS 80 /* a listing of up to this many is shown whole */
#define HOT_ROWS 20
#define CONTEXT_ROWS 3

static int compare_costs(const void *left, const void *right) {
    const struct code_row *a = *(const void *const *)left, *b = *(const void *const *)right;

    return descending(code_cost_total(a->cost).weight, code_cost_total(b->cost).weight)
               ?: descending((uintptr_t)b, (uintptr_t)a);
}

/* Marks the hottest rows, and those around them. */
static int choose_rows(const code_row_list *rows, size_t limit, bool *shown) {
    CLEANUP(array_cleanup) ARRAY(const struct code_row *) hottest = {0};

    if (limit == SIZE_MAX || (!limit && rows->count <= SHORT_ROWS)) {
        memset(shown, true, rows->count);
        return 0;
    }
    ARRAY_FOREACH (row, rows)
        if (code_cost_total(row->cost).weight && array_push(&hottest, row) < 0)
            return -ENOMEM;
    array_sort(&hottest, compare_costs);
    for (size_t i = 0; i < MIN(limit ?: HOT_ROWS, hottest.count); i++) {
        size_t index = (size_t)(hottest.items[i] - rows->items),
               first = index - MIN(index, CONTEXT_ROWS);

        memset(shown + first, true, MIN(index + CONTEXT_ROWS + 1, rows->count) - first);
    }
    return 0;
}

static void add_share(struct grid *grid, uint64_t part, uint64_t whole) {
    double percent = percent_of(part, whole);

    grid_text(grid, part ? figure_percent(part, whole).text : NULL);
    grid_style(grid, percent >= 20 ? STYLE_RED : percent >= 5 ? STYLE_YELLOW : NULL);
}

static void add_row(struct grid *grid, const struct annotation *annotation,
                    const struct code_row *row, const struct code_row *above) {
    const struct code_cost *all = &annotation->cost;
    bool same_line = above && above->source.line == row->source.line &&
                     strcmp(above->source.file ?: "", row->source.file ?: "") == 0;

    add_share(grid, row->cost.self.weight, all->self.weight);
    add_share(grid, all->callees.weight ? code_cost_total(row->cost).weight : 0,
              code_cost_total(*all).weight);
    grid_text(grid, row->cost.self.samples ? figure_count(row->cost.self.samples).text : NULL);
    grid_printf(grid, "%.0" PRIx64, row->address); /* empty for 0 */
    if (row->source.file && !same_line)
        grid_printf(grid, "%s:%u", path_leaf(row->source.file), row->source.line);
    else
        grid_text(grid, NULL);
    grid_style(grid, STYLE_DIM);
    grid_text(grid, row->text);
    grid_text(grid, row->inlined);
    grid_style(grid, STYLE_DIM);
}

static int print_rows(const struct annotation *annotation, const code_row_list *rows,
                      const char *title, size_t limit, struct output *out) {
    CLEANUP(grid_deinit) struct grid grid = {0};
    CLEANUP(freep) bool *shown = calloc(rows->count + 1, sizeof(*shown));
    uint64_t left_out = 0;
    size_t hidden = 0;

    if (!shown || choose_rows(rows, limit, shown) < 0)
        return -ENOMEM;
    grid_column(&grid, "Self", GRID_RIGHT);
    grid_column(&grid, "Total", GRID_RIGHT);
    grid_column(&grid, "Samples", GRID_RIGHT);
    grid_column(&grid, "Address", GRID_RIGHT);
    grid_column(&grid, "Line", 0);
    grid_column(&grid, title, GRID_SHRINKS);
    grid_column(&grid, "Inlined from", GRID_SHRINKS);
    for (size_t i = 0; i < rows->count; i++) {
        bool follows = i && shown[i - 1];

        if (shown[i])
            add_row(&grid, annotation, &rows->items[i], follows ? &rows->items[i - 1] : NULL);
        else if (follows || !i)
            add_row(&grid, annotation, &(struct code_row){.text = "..."}, NULL);
        hidden += !shown[i];
        left_out += shown[i] ? 0 : code_cost_total(rows->items[i].cost).weight;
    }
    buffer_text(&out->buffer, rows->count ? "\n" : "");
    grid_print(&grid, out);
    if (hidden)
        buffer_printf(&out->buffer, "and %s more, with %s of the total; --limit 0 shows them all\n",
                      figure_count(hidden).text,
                      figure_percent(left_out, code_cost_total(annotation->cost).weight).text);
    return 0;
}

static void print_heading(const struct profile *profile, const struct annotation *annotation,
                          struct output *out) {
    CLEANUP(buffer_deinit) struct buffer line = {0};
    struct code_cost cost = annotation->cost;
    uint64_t whole = annotation->series->total.weight;

    buffer_printf(&line, "%s in %s: %s sample%s of %s, %s of the profile",
                  profile_string(profile, annotation->frame->name),
                  path_leaf(profile_string(profile, annotation->frame->module)),
                  figure_count(cost.self.samples).text, plural(cost.self.samples),
                  annotation->series->name, figure_percent(cost.self.weight, whole).text);
    if (cost.callees.weight)
        buffer_printf(&line, "; %s with what it calls",
                      figure_percent(code_cost_total(cost).weight, whole).text);
    text_heading(out, buffer_cstring(&line) ?: "");
}

int annotations_print(const struct annotator *annotator, size_t limit, struct output *out) {
    ARRAY_FOREACH (annotation, &annotator->annotations) {
        buffer_text(&out->buffer, annotation == annotator->annotations.items ? "" : "\n");
        print_heading(annotator->profile, annotation, out);
        if (print_rows(annotation, &annotation->lines, "Source", limit, out) < 0 ||
            print_rows(annotation, &annotation->instructions, "Instruction", limit, out) < 0)
            return -ENOMEM;
    }
    return 0;
}

static void json_cost(struct buffer *out, struct code_cost cost, uint64_t self, uint64_t total) {
    json_unsigned(out, "samples", cost.self.samples);
    json_unsigned(out, "total", code_cost_total(cost).samples);
    json_unsigned(out, "period", cost.self.weight);
    json_printf(out, "percent", "%.2f", percent_of(cost.self.weight, self));
    json_printf(out, "totalPercent", "%.2f", percent_of(code_cost_total(cost).weight, total));
}

static void json_code_rows(struct output *output, const char *key,
                           const struct annotation *annotation, const code_row_list *rows) {
    struct buffer *out = &output->buffer;

    json_begin(out, key, '[');
    ARRAY_FOREACH (row, rows) {
        json_begin(out, NULL, '{');
        if (row->address)
            json_hex(out, "address", row->address);
        json_string(out, "file", row->source.file);
        json_unsigned(out, "line", row->source.line);
        json_optional(out, "inlined", row->inlined);
        json_string(out, "text", row->text);
        json_cost(out, row->cost, annotation->cost.self.weight,
                  code_cost_total(annotation->cost).weight);
        json_end(out, "}");
        output_spill(output);
    }
    json_end(out, "]");
}

void annotations_json(const struct annotator *annotator, struct output *output) {
    const struct profile *profile = annotator->profile;
    struct buffer *out = &output->buffer;

    json_begin(out, "functions", '[');
    ARRAY_FOREACH (annotation, &annotator->annotations) {
        uint64_t whole = annotation->series->total.weight;

        json_begin(out, NULL, '{');
        json_string(out, "function", profile_string(profile, annotation->frame->name));
        json_string(out, "module", profile_string(profile, annotation->frame->module));
        json_string(out, "buildId", profile_string(profile, annotation->frame->build_id));
        json_string(out, "event", annotation->series->name);
        json_cost(out, annotation->cost, whole, whole);
        json_code_rows(output, "lines", annotation, &annotation->lines);
        json_code_rows(output, "instructions", annotation, &annotation->instructions);
        json_end(out, "}");
    }
    json_end(out, "]");
}
