/*
 * Shared by the files that parse event names. parse.c splits a list, syntax.c splits a name, and
 * each other file resolves one form of name.
 *
 * A resolver returns 1 when it has added the event, 0 when the name is not of its form, and a
 * negative errno, with the error set, when it is but cannot be used.
 */
#pragma once

#include "lib/event/event.h"
#include "lib/event/pmu.h"

#define LIST_REMEDY "See 'kperfctl events' for the names that this machine knows."
#define MODIFIERS_REMEDY "The modifiers are u, k, h, G, H, I, P, S, W, D, e and up to three p."

struct event_parser {
    struct event_list *list;
    const char *sysfs;
    unsigned flags;
    struct error *error;
    struct pmus pmus; /* read by parser_need_pmus */
    bool pmus_read;
    const char *group_modifiers; /* of the group whose members are being parsed; or NULL */
};

struct event_modifiers {
    bool user, kernel, hypervisor, guest, host;
    bool not_idle, most_precise, sample_read, weak, pinned, exclusive;
    unsigned precise;
};

#define TERMS_MAX 32

struct event_term {
    const char *name;
    const char *value; /* NULL if there was no '=' */
};

/* One name, taken apart: HEAD[/TERMS/][:MODIFIERS]. */
struct parsed_event {
    const char *text; /* all of it */
    const char *head;
    const char *tail; /* what follows the head in `text` */
    bool has_slashes;
    struct event_term terms[TERMS_MAX]; /* without period, freq and name */
    size_t term_count;
    struct event_modifiers modifiers;
    uint64_t period;
    uint64_t frequency;
    const char *label; /* from name=; or NULL */
    char storage[EVENT_NAME_MAX + 1];
};

/* syntax.c. `text` has at most EVENT_NAME_MAX bytes, and must outlive `parsed`. */
MUST_CHECK int event_parse_name(struct parsed_event *parsed, const char *text, struct error *error);
/* Splits "a=1,b" in place. Returns how many there are, -EINVAL or -E2BIG. */
MUST_CHECK int terms_split(char *text, struct event_term terms[TERMS_MAX]);
bool is_modifiers(const char *text);
/* Those that can follow any name. The others could be read as a unit mask, as in L2_LINES_IN:S. */
#define MODE_MODIFIERS "ukhUKGHp"
/* Adds the modifiers in `text` that are not among MODE_MODIFIERS. */
void modifiers_add_others(struct event_modifiers *modifiers, const char *text);
/* What goes between a name and more modifiers: ":" or nothing. */
const char *modifier_separator(const char *name);

/* parser.c. Sets an InvalidEvent error whose cause begins with the name. */
int event_refuse(const struct parsed_event *parsed, struct error *error, const char *remedy,
                 const char *cause, ...) PRINTF_LIKE(4, 5);
MUST_CHECK int parser_need_pmus(struct event_parser *parser);
/* The class of the events on a PMU; refuses the PMUs that cannot be named directly. */
MUST_CHECK int parser_classify(struct event_parser *parser, const struct parsed_event *parsed,
                               const struct pmu *pmu, enum event_class *out);
/* Appends an event with room for `parts` parts. The pointer holds until the next is added. */
MUST_CHECK int parser_add_event(struct event_parser *parser, const struct parsed_event *parsed,
                                enum event_class class, size_t parts, struct event **out);
/* Appends a part with the name's modifiers. `pmu` may be NULL. Returns 1. */
MUST_CHECK int parser_add_part(struct event_parser *parser, const struct parsed_event *parsed,
                               struct event *event, const struct pmu *pmu,
                               struct perf_event_attr attr);
/* Both of those, for an event with one part. */
MUST_CHECK int parser_add_single(struct event_parser *parser, const struct parsed_event *parsed,
                                 enum event_class class, const struct pmu *pmu,
                                 struct perf_event_attr attr);
/* Adds a generic or raw event, with a part on each core PMU. */
MUST_CHECK int parser_add_core(struct event_parser *parser, const struct parsed_event *parsed,
                               struct perf_event_attr attr);

MUST_CHECK int resolve_generic(struct event_parser *parser, const struct parsed_event *parsed);
MUST_CHECK int resolve_tool(struct event_parser *parser, const struct parsed_event *parsed);
MUST_CHECK int resolve_raw(struct event_parser *parser, const struct parsed_event *parsed);
MUST_CHECK int resolve_breakpoint(struct event_parser *parser, const struct parsed_event *parsed);
MUST_CHECK int resolve_pmu(struct event_parser *parser, const struct parsed_event *parsed);
MUST_CHECK int resolve_alias(struct event_parser *parser, const struct parsed_event *parsed);
MUST_CHECK int resolve_tracepoint(struct event_parser *parser, const struct parsed_event *parsed);
MUST_CHECK int resolve_vendor(struct event_parser *parser, const struct parsed_event *parsed);

/* vendor.c: whether libpfm4 takes all of this name. */
bool vendor_knows(const char *name);
/* generic.c: the attr of a software, hardware or cache name, for no PMU in particular. */
bool generic_find(const char *name, struct perf_event_attr *attr);
/* Makes such an attr select one core PMU of a hybrid CPU. */
void generic_set_pmu(struct perf_event_attr *attr, const struct pmu *pmu);
/* Whether this is "r" and a hexadecimal config. */
bool raw_find(const char *name, uint64_t *config);
