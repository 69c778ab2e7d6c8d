/* Splits a list into groups and names, and finds the resolver of each name. */
#include "lib/event/catalog.h"
#include "lib/event/parser.h"
#include "lib/privileged.h"

#include <ctype.h>
#include <stdio.h>

#define SPACES " \t\r\n"
#define SYNTAX_REMEDY "Write events as in 'cycles:u,{instructions,branches},cpu/event=0x3c/'."

/* In order of precedence. EVENT:UMASK looks like a tracepoint, so vendors are asked first. */
static const struct {
    int (*resolve)(struct event_parser *parser, const struct parsed_event *parsed);
    bool takes_terms; /* besides period, freq and name */
} resolvers[] = {
    {resolve_breakpoint, false}, {resolve_generic, false},    {resolve_tool, false},
    {resolve_raw, false},        {resolve_pmu, true},         {resolve_alias, true},
    {resolve_vendor, false},     {resolve_tracepoint, false},
};

/* Failing to gather the names only leaves the remedy as it is. */
static void suggest(struct event_parser *parser, const struct parsed_event *parsed) {
    CLEANUP(catalog_deinit) struct catalog catalog = {0};

    if (parser_need_pmus(parser) < 0 || catalog_add_generic(&catalog) < 0 ||
        catalog_add_tools(&catalog) < 0 || catalog_add_sysfs(&catalog, &parser->pmus) < 0 ||
        catalog_add_vendor(&catalog, parsed->head) < 0)
        return;
    if (!(parser->flags & EVENT_PARSE_NO_TRACEPOINTS) && catalog_add_tracepoints(&catalog) < 0)
        return;
    catalog_suggest(&catalog, parsed->term_count ? parsed->text : parsed->head, parser->error);
}

static int refuse_unknown(struct event_parser *parser, const struct parsed_event *parsed) {
    int r = parsed->term_count
                ? event_refuse(parsed, parser->error, LIST_REMEDY,
                               "names the PMU '%s', which this machine lacks.", parsed->head)
                : error_set(parser->error, ERROR_INVALID_EVENT, LIST_REMEDY,
                            "There is no event '%s'.", parsed->head);

    suggest(parser, parsed);
    return r;
}

/* Paths and C++ have slashes and colons of their own, so a probe takes no terms or modifiers. */
static bool is_probe(const char *text) {
    return strncmp(text, FUNCTION_PROBE_PREFIX, strlen(FUNCTION_PROBE_PREFIX)) == 0 ||
           strncmp(text, USDT_PROBE_PREFIX, strlen(USDT_PROBE_PREFIX)) == 0;
}

static int parse_probe(struct event_parser *parser, const char *text) {
    struct parsed_event parsed = {.text = text, .head = text, .tail = ""};

    if (!(parser->flags & EVENT_PARSE_PROBES))
        return event_refuse(&parsed, parser->error, "Count or sample it in an ordinary session.",
                            "is a probe, which exists only in a session that has a target.");
    return parser_add_single(parser, &parsed, EVENT_PROBE, NULL,
                             (struct perf_event_attr){.type = PERF_TYPE_TRACEPOINT});
}

static int parse_name(struct event_parser *parser, const char *text) {
    if (is_probe(text))
        return parse_probe(parser, text);

    struct parsed_event parsed;
    int r = event_parse_name(&parsed, text, parser->error);

    if (r < 0)
        return r;
    modifiers_add_others(&parsed.modifiers, parser->group_modifiers ?: "");
    for (size_t i = 0; i < COUNT_OF(resolvers); i++) {
        r = resolvers[i].resolve(parser, &parsed);
        if (r > 0 && parsed.term_count && !resolvers[i].takes_terms)
            return event_refuse(&parsed, parser->error, "It takes period=, freq= and name=.",
                                "has no term '%s'.", parsed.terms[0].name);
        /* What could not be looked up as a tracepoint may be a misspelt EVENT:UMASK. */
        if (resolvers[i].resolve == resolve_tracepoint && (r == -EACCES || r == -EOPNOTSUPP))
            suggest(parser, &parsed);
        if (r != 0)
            return r;
    }
    return refuse_unknown(parser, &parsed);
}

/* Up to the next comma or brace that is not among a name's terms. */
static size_t name_length(const char *text) {
    bool length_may_follow = strncasecmp(text, "mem:", 4) == 0;
    bool in_terms = false;
    size_t length = 0;

    if (is_probe(text))
        return strcspn(text, ",{}");
    for (; text[length] && (in_terms || !strchr(",{}", text[length])); length++) {
        if (text[length] != '/')
            continue;
        if (!length_may_follow || !isdigit((unsigned char)text[length + 1]))
            in_terms = !in_terms;
        length_may_follow = false;
    }
    return length;
}

static int refuse_list(struct event_parser *parser, const char *problem) {
    return error_set(parser->error, ERROR_INVALID_EVENT, SYNTAX_REMEDY, "The list of events %s.",
                     problem);
}

/* Copies the next name without the spaces around it, and moves past it. */
static int take_name(struct event_parser *parser, const char **at, char name[EVENT_NAME_MAX + 1]) {
    const char *start = *at + strspn(*at, SPACES);
    size_t length = name_length(start);

    *at = start + length;
    while (length && strchr(SPACES, start[length - 1]))
        length--;
    if (length > EVENT_NAME_MAX)
        return error_set(parser->error, ERROR_INVALID_EVENT, "Shorten it.",
                         "The event '%.40s...' is longer than %d characters.", start,
                         EVENT_NAME_MAX);
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)start[i] < ' ' || (unsigned char)start[i] > '~')
            return refuse_list(parser, "has a character that is not printable ASCII");
    memcpy(name, start, length);
    name[length] = 0;
    return 0;
}

static int parse_member(struct event_parser *parser, const char **at, const char *modifiers) {
    char name[EVENT_NAME_MAX + 1];
    int r = take_name(parser, at, name);

    if (r < 0)
        return r;
    if (!*name)
        return refuse_list(parser, "has an empty name");
    if (*modifiers && !is_probe(name)) {
        size_t length = strlen(name);
        int more = snprintf(name + length, sizeof(name) - length, "%s%s", modifier_separator(name),
                            modifiers);

        if (length + (size_t)more > EVENT_NAME_MAX)
            return refuse_list(parser, "has a name that its group's modifiers make too long");
    }
    return parse_name(parser, name);
}

static int number_group(struct event_parser *parser, size_t first) {
    struct event_list *list = parser->list;
    int32_t group = 0;

    if (list->events.count - first > PERF_GROUP_MAX)
        return error_set(parser->error, ERROR_INVALID_EVENT, "Split it into smaller groups.",
                         "A group has more than %d events.", PERF_GROUP_MAX);
    ARRAY_FOREACH (event, &list->events)
        group = MAX(group, event->group + 1);
    for (size_t i = first; i < list->events.count; i++)
        list->events.items[i].group = group;
    return 0;
}

/* *at is on the opening brace. The modifiers come last, but the members need them. */
static int parse_group(struct event_parser *parser, const char **at) {
    size_t first = parser->list->events.count;
    const char *member = *at;
    char suffix[EVENT_NAME_MAX + 1];

    do {
        *at += 1 + strspn(*at + 1, SPACES);
        *at += name_length(*at);
    } while (**at == ',');
    if (**at != '}')
        return refuse_list(parser, **at ? "has a group inside a group" : "lacks a closing '}'");

    const char *end = (*at)++;
    int r = take_name(parser, at, suffix);

    if (r < 0)
        return r;
    if (*suffix && (*suffix != ':' || !is_modifiers(suffix + 1)))
        return error_set(parser->error, ERROR_INVALID_EVENT, MODIFIERS_REMEDY,
                         "A group is followed by '%s', which is no modifier.", suffix);

    /* The members' names gain only the modes. */
    char modes[sizeof(suffix)] = "";

    for (size_t i = 0, length = 0; suffix[i]; i++)
        if (strchr(MODE_MODIFIERS, suffix[i]))
            modes[length++] = suffix[i];
    parser->group_modifiers = suffix;
    while (r >= 0 && member < end) {
        member++;
        r = parse_member(parser, &member, modes);
    }
    parser->group_modifiers = NULL;
    return r < 0 ? r : number_group(parser, first);
}

static int parse_list(struct event_parser *parser, const char *at) {
    for (;; at++) {
        at += strspn(at, SPACES);

        int r = *at == '{' ? parse_group(parser, &at) : parse_member(parser, &at, "");

        if (r < 0)
            return r;
        if (!*at)
            return 0;
        if (*at != ',')
            return refuse_list(parser, "has a brace out of place");
    }
}

int event_list_parse(struct event_list *list, const char *text, const char *sysfs, unsigned flags,
                     struct error *error) {
    struct event_parser parser = {.list = list, .sysfs = sysfs, .flags = flags, .error = error};
    size_t count = list->events.count;
    int r = parse_list(&parser, text);

    pmus_deinit(&parser.pmus);
    if (r >= 0)
        return 0;
    list->events.count = count;
    return error_from_errno(error, r, "look up an event");
}
