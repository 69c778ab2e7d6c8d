/* The callers of a function, drawn as a tree. A chain with no fork is not indented. */
#include "client/kperfctl/formats/text.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/profile/tree.h"

#define PERCENT_COLUMNS 8

struct tree_glyphs {
    const char *fork, *last, *line;
};

struct caller_tree {
    struct output *out;
    const struct profile *profile;
    struct tree tree;
    uint64_t whole;
    double least_percent;
    struct tree_glyphs strokes;
    struct buffer margin, line;
};

static void drawing_deinit(struct caller_tree *drawing) {
    tree_deinit(&drawing->tree);
    buffer_deinit(&drawing->margin);
    buffer_deinit(&drawing->line);
}

static bool drawing_shows(const struct caller_tree *drawing, uint32_t branch) {
    return branch && percent_of(tree_node(&drawing->tree, branch)->weight, drawing->whole) >=
                         drawing->least_percent;
}

static void draw_line(struct caller_tree *drawing, const struct tree_node *branch,
                      const char *stroke, bool more) {
    struct output *out = drawing->out;
    bool same =
        branch->parent && tree_node(&drawing->tree, branch->parent)->weight == branch->weight;

    buffer_clear(&drawing->line);
    buffer_append(&drawing->line, drawing->margin.data, drawing->margin.size);
    buffer_text(&drawing->line, stroke);
    text_safe(&drawing->line, profile_function_name(drawing->profile, branch->label));
    if (more)
        buffer_text(&drawing->line, " ...");
    buffer_printf(&out->buffer, "%6s  ",
                  same ? "" : figure_percent(branch->weight, drawing->whole).text);
    if (!branch->parent)
        output_style(out, STYLE_BOLD);
    text_fit(&out->buffer, buffer_cstring(&drawing->line) ?: "",
             out->width > PERCENT_COLUMNS ? out->width - PERCENT_COLUMNS : SIZE_MAX);
    if (!branch->parent)
        output_style(out, STYLE_PLAIN);
    buffer_byte(&out->buffer, '\n');
}

static void draw_callers(struct caller_tree *drawing, const struct tree_node *callee,
                         size_t depth) {
    size_t margin = drawing->margin.size;

    for (uint32_t id = callee->first_child; drawing_shows(drawing, id);) {
        const struct tree_node *caller = tree_node(&drawing->tree, id);
        bool last = !drawing_shows(drawing, caller->next_sibling);
        bool chain = last && id == callee->first_child && callee->parent;
        const char *stroke = last ? drawing->strokes.last : drawing->strokes.fork;
        size_t left =
            depth - (profile_function(drawing->profile, caller->label)->kind != KPERF_FRAME_KERNEL);

        draw_line(drawing, caller, chain ? "" : stroke, !left && caller->first_child);
        if (!chain)
            buffer_text(&drawing->margin, last ? "   " : drawing->strokes.line);
        if (left)
            draw_callers(drawing, caller, left);
        drawing->margin.size = margin;
        id = caller->next_sibling;
    }
}

int text_callers(struct output *out, const struct profile *profile, uint32_t series,
                 uint32_t function, double least_percent, size_t depth) {
    CLEANUP(drawing_deinit)
    struct caller_tree drawing = {
        .out = out,
        .profile = profile,
        .whole = profile->series.items[series].total.weight,
        .least_percent = least_percent,
        .strokes = text_unicode() ? (struct tree_glyphs){"├─ ", "└─ ", "│  "}
                                  : (struct tree_glyphs){"|- ", "`- ", "|  "},
    };

    if (tree_of_callers(&drawing.tree, profile, series, function) < 0)
        return -ENOMEM;
    if (drawing.tree.nodes.count) {
        draw_line(&drawing, tree_node(&drawing.tree, 1), "", false);
        draw_callers(&drawing, tree_node(&drawing.tree, 1), depth);
    }
    return buffer_status(&drawing.margin) ?: buffer_status(&drawing.line);
}
