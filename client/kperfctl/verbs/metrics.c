/* Lists the metrics. It needs no daemon, and so also checks a metric file anywhere. */
#include "client/kperfctl/output/grid.h"
#include "client/kperfctl/verbs/verbs.h"
#include "lib/base/json.h"

static bool is_listed(const struct metric_definitions *definitions,
                      const struct metric_definition *definition, const char *pattern) {
    return (!pattern || metric_is_in_group(definition, pattern) ||
            strcasestr(definition->text.name, pattern) ||
            strcasestr(definition->text.description ?: "", pattern)) &&
           !metric_is_hidden(definitions, definition);
}

/* With perf's names for the members, so that the listing is itself a metric file. */
static void add_json(struct buffer *out, const struct metric_text *text) {
    json_begin(out, NULL, '{');
    json_string(out, "MetricName", text->name);
    json_string(out, "MetricExpr", text->formula);
    json_optional(out, "MetricGroup", text->groups);
    json_optional(out, "MetricThreshold", text->threshold);
    json_optional(out, "ScaleUnit", text->scale_unit);
    json_optional(out, "Unit", text->pmu);
    json_optional(out, "BriefDescription", text->description);
    json_end(out, "}");
}

int verb_metrics(struct run *run) {
    CLEANUP(metric_definitions_deinit) struct metric_definitions definitions = {0};
    CLEANUP(grid_deinit) struct grid grid = {0};
    const char *pattern = run->options.arguments[0];
    struct machine machine;
    size_t listed = 0;
    int json = run_open_local_listing(run);

    machine_init(&machine);

    int r = json < 0
                ? json
                : metric_request_load(&run->options.metrics, &machine, &definitions, &run->error);

    if (r < 0)
        return r;
    grid_column(&grid, "Metric", 0);
    grid_column(&grid, "Unit", 0);
    grid_column(&grid, "Groups", GRID_SHRINKS);
    grid_column(&grid, "Description", GRID_SHRINKS);
    if (json)
        json_begin(&run->out.buffer, NULL, '[');
    ARRAY_FOREACH (definition, &definitions.list) {
        if (!is_listed(&definitions, definition, pattern))
            continue;
        listed++;
        if (json)
            add_json(&run->out.buffer, &definition->text);
        grid_text(&grid, definition->text.name);
        grid_text(&grid, definition->unit);
        grid_text(&grid, definition->text.groups);
        grid_text(&grid, definition->text.description);
    }
    if (!listed && !json)
        return error_set(&run->error, ERROR_FAILED, "Leave out the pattern to see them all.",
                         "No metric matches '%.200s'.", pattern);
    if (json)
        json_end(&run->out.buffer, "]\n");
    else
        grid_print(&grid, &run->out);
    return run_finish(run);
}
