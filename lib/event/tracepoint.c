/* SUBSYSTEM:NAME, where both can be globs. */
#include "lib/base/parse.h"
#include "lib/event/catalog.h"
#include "lib/event/parser.h"
#include "lib/event/tracefs.h"
#include "lib/privileged.h"

#include <fnmatch.h>
#include <stdio.h>

/* 0 if there is no such tracepoint. */
static int add_tracepoint(struct event_parser *parser, const struct parsed_event *parsed,
                          const char *subsystem, const char *name) {
    CLEANUP(buffer_deinit) struct buffer text = {0};
    struct arena *arena = &parser->list->arena;
    char path[2 * (NAME_MAX + 1)];
    struct event *event;
    uint64_t id;

    if (strcmp(subsystem, PROBE_SUBSYSTEM) == 0)
        return 0;
    snprintf(path, sizeof(path), "%s/%s", subsystem, name);

    int r = tracefs_read(path, "id", &text);

    if (r < 0)
        return r == -ENOENT ? 0 : r;
    text.data[strcspn((const char *)text.data, "\n")] = 0;
    r = parse_u64((const char *)text.data, &id);
    if (r < 0)
        return r;
    r = parser_add_event(parser, parsed, EVENT_TRACEPOINT, 1, &event);
    if (r < 0)
        return r;
    if (!parsed->label)
        event->name = arena_printf(arena, "%s:%s%s", subsystem, name, parsed->tail);
    event->tracepoint = arena_strdup(arena, path);
    if (!event->name || !event->tracepoint)
        return -ENOMEM;
    return parser_add_part(parser, parsed, event, NULL,
                           (struct perf_event_attr){.type = PERF_TYPE_TRACEPOINT, .config = id});
}

static int add_in_subsystem(struct event_parser *parser, const struct parsed_event *parsed,
                            const char *subsystem, const char *pattern) {
    CLEANUP(dir_names_deinit) struct dir_names names = {0};
    int r = tracefs_list(subsystem, &names);

    if (r < 0)
        return r;
    ARRAY_FOREACH (name, &names.list) {
        if (fnmatch(pattern, *name, FNM_CASEFOLD) != 0)
            continue;
        r = add_tracepoint(parser, parsed, subsystem, *name);
        if (r < 0)
            return r;
    }
    return 0;
}

static int add_matches(struct event_parser *parser, const struct parsed_event *parsed,
                       const char *subsystem_pattern, const char *name_pattern) {
    CLEANUP(dir_names_deinit) struct dir_names subsystems = {0};
    size_t before = parser->list->events.count;
    int r = tracefs_list(NULL, &subsystems);

    if (r < 0)
        return r;
    ARRAY_FOREACH (subsystem, &subsystems.list) {
        if (fnmatch(subsystem_pattern, *subsystem, FNM_CASEFOLD) != 0)
            continue;
        r = add_in_subsystem(parser, parsed, *subsystem, name_pattern);
        if (r < 0)
            return r;
    }
    return parser->list->events.count > before;
}

static bool is_literal(const char *name) {
    return !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")];
}

int resolve_tracepoint(struct event_parser *parser, const struct parsed_event *parsed) {
    char text[EVENT_NAME_MAX + 1];
    char *name = text;

    snprintf(text, sizeof(text), "%s", parsed->head);

    const char *subsystem = strsep(&name, ":");

    if (!name || strchr(name, ':') || !name_is_plain(subsystem) || !name_is_plain(name))
        return 0;
    if (parser->flags & EVENT_PARSE_NO_TRACEPOINTS)
        return error_set(parser->error, ERROR_PERMISSION_DENIED, "",
                         "'%s' can only be a tracepoint.", parsed->text);

    int r = is_literal(subsystem) && is_literal(name)
                ? add_tracepoint(parser, parsed, subsystem, name)
                : 0;

    if (r == 0)
        r = add_matches(parser, parsed, subsystem, name);
    /* Only parser_add_event gives -EINVAL, and it has said why. */
    return r >= 0 || r == -EINVAL ? r : tracefs_explain(parser->error, r, parsed->head);
}

static int list_subsystem(struct catalog *catalog, const char *subsystem) {
    CLEANUP(dir_names_deinit) struct dir_names names = {0};
    const char *description =
        arena_printf(&catalog->arena, "Tracepoint of the kernel's %s subsystem", subsystem);
    int r = tracefs_list(subsystem, &names);

    if (r < 0)
        return r == -ENOENT ? 0 : r;
    ARRAY_FOREACH (name, &names.list)
        if (catalog_add(catalog, CATALOG_TRACEPOINT,
                        arena_printf(&catalog->arena, "%s:%s", subsystem, *name), description) < 0)
            return -ENOMEM;
    return 0;
}

int catalog_add_tracepoints(struct catalog *catalog) {
    CLEANUP(dir_names_deinit) struct dir_names subsystems = {0};
    int r = tracefs_list(NULL, &subsystems);

    /* ftrace/ describes the tracers' own records, which are no tracepoints. */
    for (size_t i = 0; r >= 0 && i < subsystems.list.count; i++)
        if (strcmp(subsystems.list.items[i], "ftrace") != 0 &&
            strcmp(subsystems.list.items[i], PROBE_SUBSYSTEM) != 0)
            r = list_subsystem(catalog, subsystems.list.items[i]);
    return r == -ENODEV || r == -EACCES || r == -EPERM ? 0 : r;
}
