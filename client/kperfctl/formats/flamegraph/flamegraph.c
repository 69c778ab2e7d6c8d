/* One HTML file: page.html, with the profile as JSON and page.js in it. page.js has the layout. */
#include "client/kperfctl/formats/json.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/profile/tree.h"
#include "lib/base/clock.h"
#include "proto/enum_names.h"

#define DATA_MARK "@DATA@"
#define SCRIPT_MARK "@SCRIPT@"

/* Besides enum kperf_frame_kind. */
#define KIND_COMMAND UINT32_MAX
#define KIND_OFF_CPU (UINT32_MAX - 1)

static const char page[] =
#include "client/kperfctl/formats/flamegraph/page.html.h"
    ;
static const char script[] =
#include "client/kperfctl/formats/flamegraph/page.js.h"
    ;

struct flamegraph {
    struct tree tree; /* labels are functions, and weights are their own alone */
    ARRAY(uint32_t) path;
};

static void graph_deinit(struct flamegraph *graph) {
    tree_deinit(&graph->tree);
    array_deinit(&graph->path);
}

/* A frame that is no code: the command at the root of a stack, or the waiting at its tip. */
static uint32_t add_label(struct profile *profile, const char *name, uint32_t kind) {
    struct profile_function function = {.name = intern_add(&profile->strings, name, strlen(name)),
                                        .kind = kind};

    return function.name ? intern_add(&profile->functions, &function, sizeof(function)) : 0;
}

static int graph_push(struct flamegraph *graph, uint32_t label) {
    return label ? array_push(&graph->path, label) : -ENOMEM;
}

static int graph_add(struct flamegraph *graph, struct profile *profile,
                     const struct profile_entry *entry, bool timed) {
    const struct sample_context *context = profile_context(profile, entry->context);
    uint32_t tree_id = 0;

    if (context->activity != ACTIVITY_ON_CPU &&
        graph_push(graph,
                   add_label(profile,
                             context->activity == ACTIVITY_BLOCKED ? "[blocked]" : "[preempted]",
                             KIND_OFF_CPU)) < 0)
        return -ENOMEM;
    for (uint32_t node = entry->node; node; node = profile_node(profile, node)->caller)
        if (graph_push(graph, profile_node_function(profile, node)) < 0)
            return -ENOMEM;
    if (graph_push(graph,
                   add_label(profile, profile_string(profile, context->comm), KIND_COMMAND)) < 0)
        return -ENOMEM;
    while (graph->path.count)
        if (!(tree_id = tree_add(&graph->tree, tree_id, graph->path.items[--graph->path.count], 0)))
            return -ENOMEM;
    tree_node(&graph->tree, tree_id)->weight +=
        timed ? entry->amount.weight / NS_PER_US : entry->amount.weight;
    return 0;
}

static int write_graph(struct report *report, uint32_t index) {
    CLEANUP(graph_deinit) struct flamegraph graph = {0};
    const struct profile_series *series = &report->profile.series.items[index];
    struct buffer *out = &report->out->buffer;

    ARRAY_FOREACH (entry, &report->profile.entries)
        if (profile_context(&report->profile, entry->context)->series == index &&
            graph_add(&graph, &report->profile, entry, series->timed) < 0)
            return -ENOMEM;
    json_begin(out, NULL, '{');
    json_string(out, "event", series->name);
    json_boolean(out, "timed", series->timed);
    json_unsigned(out, "samples", series->total.samples);
    json_begin(out, "nodes", '[');
    for (uint32_t id = 1; id <= graph.tree.nodes.count; id++) {
        const struct tree_node *node = tree_node(&graph.tree, id);

        json_unsigned(out, NULL, id - node->parent);
        json_unsigned(out, NULL, node->label - 1);
        json_unsigned(out, NULL, node->weight);
        output_spill(report->out);
    }
    json_end(out, "]}");
    return 0;
}

static void write_functions(struct report *report) {
    const struct profile *profile = &report->profile;
    struct buffer *out = &report->out->buffer;

    json_begin(out, "functions", '[');
    for (uint32_t id = 1; id <= profile->functions.entries.count; id++) {
        const struct profile_function *function = profile_function(profile, id);

        json_begin(out, NULL, '[');
        json_string(out, NULL, profile_string(profile, function->name));
        json_string(out, NULL, path_leaf(profile_string(profile, function->module) ?: ""));
        json_string(out, NULL,
                    function->kind == KIND_COMMAND ? "command"
                    : function->kind == KIND_OFF_CPU
                        ? "offCpu"
                        : enum_name(&frame_kind_names, function->kind));
        json_end(out, "]");
        output_spill(report->out);
    }
    json_end(out, "]");
}

static int write_data(struct report *report) {
    struct buffer *out = &report->out->buffer;

    buffer_byte(out, '{');
    json_string(out, "subject", report_subject(report));
    json_string(out, "elapsed", figure_duration(report->info->elapsed_ns).text);
    json_string(out, "callGraph", enum_name(&call_graph_names, report->info->call_graph));
    json_warnings(out, &report->warnings);
    json_begin(out, "graphs", '[');
    for (uint32_t i = 0; i < report->profile.series.count; i++)
        if (report->profile.series.items[i].total.samples && write_graph(report, i) < 0)
            return -ENOMEM;
    json_end(out, "]");
    write_functions(report);
    json_end(out, "}");
    return 0;
}

/* Copies the page from `from` up to a mark, and returns what follows the mark. */
static const char *copy_until(struct buffer *out, const char *from, const char *mark) {
    const char *at = strstr(from, mark);

    buffer_append(out, from, (size_t)(at - from));
    return at + strlen(mark);
}

static int flamegraph_end(struct report *report) {
    struct buffer *out = &report->out->buffer;
    const char *rest = copy_until(out, page, DATA_MARK);
    int r = write_data(report);

    rest = copy_until(out, rest, SCRIPT_MARK);
    buffer_text(out, script);
    buffer_text(out, rest);
    return r;
}

const struct format format_flamegraph = {
    .name = "flamegraph",
    .extensions = ".html .htm ",
    .flags = FORMAT_BINARY | FORMAT_PROFILE,
    .end = flamegraph_end,
};
