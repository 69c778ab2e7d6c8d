/* perf's tool events: times that no PMU counts. lib/stat/tool_counts.c gives their values. */
#include "lib/event/catalog.h"
#include "lib/event/parser.h"

#include <strings.h>

static const struct {
    enum tool_event config;
    const char *name;
    const char *description;
} tools[] = {
    {TOOL_DURATION_TIME, "duration_time", "Wall time for which the session ran"},
    {TOOL_USER_TIME, "user_time", "CPU time in user mode, by the scheduler's ticks"},
    {TOOL_SYSTEM_TIME, "system_time", "CPU time in the kernel, by the scheduler's ticks"},
};

int resolve_tool(struct event_parser *parser, const struct parsed_event *parsed) {
    for (size_t i = 0; i < COUNT_OF(tools); i++) {
        struct perf_event_attr attr = {.type = PERF_PMU_TYPE_TOOL, .config = tools[i].config};
        struct event *event;

        if (strcasecmp(parsed->head, tools[i].name) != 0)
            continue;

        int r = parser_add_event(parser, parsed, EVENT_TOOL, 1, &event);

        if (r < 0)
            return r;
        /* Modifiers come from a group, and mean nothing here. */
        event->unit = "ns";
        return parser_add_part(parser, &(struct parsed_event){0}, event, NULL, attr);
    }
    return 0;
}

int catalog_add_tools(struct catalog *catalog) {
    for (size_t i = 0; i < COUNT_OF(tools); i++)
        if (catalog_add(catalog, CATALOG_TOOL, tools[i].name, tools[i].description) < 0)
            return -ENOMEM;
    return 0;
}
