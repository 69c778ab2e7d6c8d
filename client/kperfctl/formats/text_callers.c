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
    struct tree_glyphs glyphs;
    struct buffer margin, line;
};

static void caller_tree_deinit(struct caller_tree *callers) {
    tree_deinit(&callers->tree);
    buffer_deinit(&callers->margin);
    buffer_deinit(&callers->line);
}

static bool is_shown(const struct caller_tree *callers, uint32_t node) {
    return node && percent_of(tree_node(&callers->tree, node)->weight, callers->whole) >=
                       callers->least_percent;
}

static void draw_line(struct caller_tree *callers, const struct tree_node *node, const char *glyph,
                      bool more) {
    struct output *out = callers->out;
    bool same = node->parent && tree_node(&callers->tree, node->parent)->weight == node->weight;

    buffer_clear(&callers->line);
    buffer_append(&callers->line, callers->margin.data, callers->margin.size);
    buffer_text(&callers->line, glyph);
    text_safe(&callers->line, profile_function_name(callers->profile, node->label));
    if (more)
        buffer_text(&callers->line, " ...");
    buffer_printf(&out->buffer, "%6s  ",
                  same ? "" : figure_percent(node->weight, callers->whole).text);
    if (!node->parent)
        output_style(out, STYLE_BOLD);
    text_fit(&out->buffer, buffer_cstring(&callers->line) ?: "",
             out->width > PERCENT_COLUMNS ? out->width - PERCENT_COLUMNS : SIZE_MAX);
    if (!node->parent)
        output_style(out, STYLE_PLAIN);
    buffer_byte(&out->buffer, '\n');
}

static void draw_callers(struct caller_tree *callers, const struct tree_node *callee,
                         size_t depth) {
    size_t margin = callers->margin.size;

    for (uint32_t id = callee->first_child; is_shown(callers, id);) {
        const struct tree_node *caller = tree_node(&callers->tree, id);
        bool last = !is_shown(callers, caller->next_sibling);
        bool chain = last && id == callee->first_child && callee->parent;
        const char *glyph = last ? callers->glyphs.last : callers->glyphs.fork;
        size_t left =
            depth - (profile_function(callers->profile, caller->label)->kind != KPERF_FRAME_KERNEL);

        draw_line(callers, caller, chain ? "" : glyph, !left && caller->first_child);
        if (!chain)
            buffer_text(&callers->margin, last ? "   " : callers->glyphs.line);
        if (left)
            draw_callers(callers, caller, left);
        callers->margin.size = margin;
        id = caller->next_sibling;
    }
}

int text_callers(struct output *out, const struct profile *profile, uint32_t series,
                 uint32_t function, double least_percent, size_t depth) {
    CLEANUP(caller_tree_deinit)
    struct caller_tree callers = {
        .out = out,
        .profile = profile,
        .whole = profile->series.items[series].total.weight,
        .least_percent = least_percent,
        .glyphs = text_unicode() ? (struct tree_glyphs){"├─ ", "└─ ", "│  "}
                                 : (struct tree_glyphs){"|- ", "`- ", "|  "},
    };

    if (tree_of_callers(&callers.tree, profile, series, function, depth) < 0)
        return -ENOMEM;
    if (callers.tree.nodes.count) {
        draw_line(&callers, tree_node(&callers.tree, 1), "", false);
        draw_callers(&callers, tree_node(&callers.tree, 1), depth);
    }
    return buffer_status(&callers.margin) ?: buffer_status(&callers.line);
}
