/* mem:ADDRESS[/LENGTH][:ACCESS] */
#include "lib/base/parse.h"
#include "lib/event/parser.h"

#include <linux/hw_breakpoint.h>
#include <stdio.h>

#define REMEDY "Write it as mem:ADDRESS[/LENGTH][:rwx], as in mem:0x404028/8:w."

#if defined(__x86_64__)
#define EXECUTE_LENGTH sizeof(long) /* the only length that x86 takes */
#define CAN_WATCH_READS_ALONE false
#else
#define EXECUTE_LENGTH 4
#define CAN_WATCH_READS_ALONE true
#endif

static int parse_access(const struct parsed_event *parsed, const char *text,
                        struct perf_event_attr *attr, struct error *error) {
    if (!*text || text[strspn(text, "rwxRWX")])
        return event_refuse(parsed, error, REMEDY, "has the unknown access '%s'.", text);
    attr->bp_type = (strpbrk(text, "rR") ? HW_BREAKPOINT_R : 0U) |
                    (strpbrk(text, "wW") ? HW_BREAKPOINT_W : 0U) |
                    (strpbrk(text, "xX") ? HW_BREAKPOINT_X : 0U);
    if (attr->bp_type > HW_BREAKPOINT_X)
        return event_refuse(parsed, error, "Use one breakpoint for x, and another for r and w.",
                            "watches both execution and data.");
    if (attr->bp_type == HW_BREAKPOINT_R && !CAN_WATCH_READS_ALONE)
        return event_refuse(parsed, error, "Count both rw and w, and subtract.",
                            "watches reads alone, which this CPU cannot do.");
    return 0;
}

static int parse_breakpoint(const struct parsed_event *parsed, char *text,
                            struct perf_event_attr *attr, struct error *error) {
    char *length_text = strsep(&text, ":");
    const char *address_text = strsep(&length_text, "/");
    uint64_t address;
    int r = parse_access(parsed, text ? text : "rw", attr, error);

    if (r < 0)
        return r;
    if (parse_u64(address_text, &address) < 0)
        return event_refuse(parsed, error, REMEDY, "has '%s' for an address.", address_text);

    bool executes = attr->bp_type == HW_BREAKPOINT_X;
    uint64_t length = executes ? EXECUTE_LENGTH : HW_BREAKPOINT_LEN_4;

    if (length_text &&
        (parse_u64(length_text, &length) < 0 || length > 8 || __builtin_popcountll(length) != 1))
        return event_refuse(parsed, error, REMEDY, "has a length other than 1, 2, 4 or 8.");
    if (!executes && address % length)
        return event_refuse(parsed, error, "Give a shorter length, as in mem:ADDRESS/1.",
                            "has an address that is no multiple of its length, %d.", (int)length);
    attr->bp_addr = address;
    attr->bp_len = length;
    return 0;
}

int resolve_breakpoint(struct event_parser *parser, const struct parsed_event *parsed) {
    struct perf_event_attr attr = {.type = PERF_TYPE_BREAKPOINT};
    char text[EVENT_NAME_MAX + 1];

    if (strncasecmp(parsed->head, "mem:", strlen("mem:")) != 0)
        return 0;
    snprintf(text, sizeof(text), "%s", parsed->head + strlen("mem:"));

    int r = parse_breakpoint(parsed, text, &attr, parser->error);

    if (r < 0)
        return r;
    return parser_add_single(parser, parsed, EVENT_BREAKPOINT, NULL, attr);
}
