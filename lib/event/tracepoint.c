/* SUBSYSTEM:NAME, where both can be globs. */
#include "lib/base/parse.h"
#include "lib/event/catalog.h"
#include "lib/event/parser.h"
#include "lib/event/tracefs.h"

#include <fnmatch.h>
#include <stdio.h>

/* 0 if there is no such tracepoint. */
static int add_tracepoint(struct parser *parser, const struct spec *spec, const char *subsystem,
                          const char *name) {
    CLEANUP(buffer_deinit) struct buffer text = {0};
    struct arena *arena = &parser->list->arena;
    char path[2 * (NAME_MAX + 1)];
    struct event *event;
    uint64_t id;

    snprintf(path, sizeof(path), "%s/%s", subsystem, name);

    int r = tracefs_read(path, "id", &text);

    if (r < 0)
        return r == -ENOENT ? 0 : r;
    text.data[strcspn((const char *)text.data, "\n")] = 0;
    r = parse_u64((const char *)text.data, &id);
    if (r >= 0)
        r = parser_add_event(parser, spec, EVENT_TRACEPOINT, 1, &event);
    if (r < 0)
        return r;
    if (!spec->label)
        event->name = arena_printf(arena, "%s:%s%s", subsystem, name, spec->tail);
    event->tracepoint = arena_strdup(arena, path);
    if (!event->name || !event->tracepoint)
        return -ENOMEM;
    return parser_add_part(parser, spec, event, NULL,
                           (struct perf_event_attr){.type = PERF_TYPE_TRACEPOINT, .config = id});
}

static int add_in_subsystem(struct parser *parser, const struct spec *spec, const char *subsystem,
                            const char *pattern) {
    CLEANUP(names_deinit) struct names names = {0};
    int r = tracefs_list(subsystem, &names);

    ARRAY_FOREACH (name, &names.list)
        if (r >= 0 && fnmatch(pattern, *name, FNM_CASEFOLD) == 0)
            r = add_tracepoint(parser, spec, subsystem, *name);
    return r;
}

static int add_matches(struct parser *parser, const struct spec *spec,
                       const char *subsystem_pattern, const char *name_pattern) {
    CLEANUP(names_deinit) struct names subsystems = {0};
    size_t before = parser->list->events.count;
    int r = tracefs_list(NULL, &subsystems);

    ARRAY_FOREACH (subsystem, &subsystems.list)
        if (r >= 0 && fnmatch(subsystem_pattern, *subsystem, FNM_CASEFOLD) == 0)
            r = add_in_subsystem(parser, spec, *subsystem, name_pattern);
    return r < 0 ? r : parser->list->events.count > before;
}

static bool is_literal(const char *name) {
    return !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")];
}

int resolve_tracepoint(struct parser *parser, const struct spec *spec) {
    char text[EVENT_NAME_MAX + 1];
    char *name = text;

    snprintf(text, sizeof(text), "%s", spec->head);

    const char *subsystem = strsep(&name, ":");

    if (!name || strchr(name, ':') || !name_is_plain(subsystem) || !name_is_plain(name))
        return 0;
    if (parser->flags & EVENT_PARSE_NO_TRACEPOINTS)
        return error_set(parser->error, ERROR_PERMISSION_DENIED, "",
                         "'%s' can only be a tracepoint.", spec->text);

    int r = is_literal(subsystem) && is_literal(name)
                ? add_tracepoint(parser, spec, subsystem, name)
                : 0;

    if (r == 0)
        r = add_matches(parser, spec, subsystem, name);
    /* Only parser_add_event gives -EINVAL, and it has said why. */
    return r >= 0 || r == -EINVAL ? r : tracefs_explain(parser->error, r, spec->head);
}

static int list_subsystem(struct catalog *catalog, const char *subsystem) {
    CLEANUP(names_deinit) struct names names = {0};
    const char *description =
        arena_printf(&catalog->arena, "Tracepoint of the kernel's %s subsystem", subsystem);
    int r = tracefs_list(subsystem, &names);

    ARRAY_FOREACH (name, &names.list)
        if (r >= 0)
            r = catalog_add(catalog, CATALOG_TRACEPOINT,
                            arena_printf(&catalog->arena, "%s:%s", subsystem, *name), description);
    return r == -ENOENT ? 0 : r;
}

int catalog_add_tracepoints(struct catalog *catalog) {
    CLEANUP(names_deinit) struct names subsystems = {0};
    int r = tracefs_list(NULL, &subsystems);

    /* ftrace/ describes the tracers' own records, which are no tracepoints. */
    ARRAY_FOREACH (subsystem, &subsystems.list)
        if (r >= 0 && strcmp(*subsystem, "ftrace") != 0)
            r = list_subsystem(catalog, *subsystem);
    return r == -ENODEV || r == -EACCES || r == -EPERM ? 0 : r;
}
