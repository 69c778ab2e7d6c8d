#include "lib/event/parser.h"

#include <stdarg.h>
#include <stdio.h>

int event_refuse(const struct parsed_event *parsed, struct error *error, const char *remedy,
                 const char *cause, ...) {
    char text[sizeof(error->cause)];
    va_list arguments;

    va_start(arguments, cause);
    vsnprintf(text, sizeof(text), cause, arguments);
    va_end(arguments);
    return error_set(error, ERROR_INVALID_EVENT, remedy, "The event '%s' %s", parsed->text, text);
}

int parser_need_pmus(struct event_parser *parser) {
    int r = parser->pmus_read ? 0 : pmus_init(&parser->pmus, parser->sysfs);

    parser->pmus_read = r >= 0;
    return r < 0 ? error_from_errno(parser->error, r, "read the PMUs in sysfs") : 0;
}

int parser_add_event(struct event_parser *parser, const struct parsed_event *parsed,
                     enum event_class class, size_t parts, struct event **out) {
    struct event_list *list = parser->list;
    const struct event_modifiers *modifiers = &parsed->modifiers;
    size_t all_parts = parts;

    ARRAY_FOREACH (event, &list->events)
        all_parts += event->part_count;
    if (list->events.count >= EVENTS_MAX || all_parts > EVENT_PARTS_MAX)
        return event_refuse(parsed, parser->error, "Name fewer events, or use a narrower pattern.",
                            "takes the list beyond %d events, or %d over all their PMUs.",
                            EVENTS_MAX, EVENT_PARTS_MAX);

    struct event event = {
        .name = arena_strdup(&list->arena, parsed->label ? parsed->label : parsed->text),
        .class = class,
        .group = -1,
        .modes_given = modifiers->user || modifiers->kernel || modifiers->hypervisor,
        .weak = modifiers->weak,
        .most_precise = modifiers->most_precise,
        .sample_read = modifiers->sample_read,
        .guests_given = modifiers->guest || modifiers->host,
        .period = parsed->period,
        .frequency = parsed->frequency,
        .scale = 1,
        .parts = arena_alloc(&list->arena, parts, sizeof(struct event_part)),
    };

    if (!event.name || !event.parts || array_push(&list->events, event) < 0)
        return -ENOMEM;
    *out = &list->events.items[list->events.count - 1];
    return 0;
}

static void apply_modifiers(struct perf_event_attr *attr, const struct event_modifiers *modifiers) {
    if (modifiers->user || modifiers->kernel || modifiers->hypervisor) {
        attr->exclude_user = !modifiers->user;
        attr->exclude_kernel = !modifiers->kernel;
        attr->exclude_hv = !modifiers->hypervisor;
    }
    if (modifiers->guest || modifiers->host) {
        attr->exclude_guest = !modifiers->guest;
        attr->exclude_host = !modifiers->host;
    }
    if (modifiers->precise)
        attr->precise_ip = modifiers->precise & 3;
    attr->exclude_idle = modifiers->not_idle;
    attr->pinned = modifiers->pinned;
    attr->exclusive = modifiers->exclusive;
}

/* Intel's topdown metric events, wherever the config came from: event 0, unit masks 0x80 to 0x87.
 */
static bool needs_slots(const struct pmu *pmu, const struct perf_event_attr *attr) {
    char text[PMU_TEXT_MAX];

    return pmu->kind == PMU_CORE && attr->type == pmu->type && (attr->config & 0xf8ff) == 0x8000 &&
           pmu_read(pmu, "events", "slots", text) >= 0;
}

/* Intel's AnyThread bit, wherever the config came from. */
static bool counts_siblings(const struct pmu *pmu, const struct perf_event_attr *attr) {
    struct pmu_term any;

    if (pmu->kind != PMU_CORE || attr->type != pmu->type)
        return false;

    int r = pmu_find_term(pmu, "any", &any);

    return r < 0 ? r != -ENOENT : (attr->config & any.mask) != 0;
}

int parser_add_part(struct event_parser *parser, const struct parsed_event *parsed,
                    struct event *event, const struct pmu *pmu, struct perf_event_attr attr) {
    struct event_part *part = &event->parts[event->part_count++];

    part->attr = attr;
    part->attr.size = sizeof(attr);
    /*
     * Apple's PMUs count nothing else, and a kernel that gives its guests the whole PMU starts none
     * while an event would count them. Other kinds of PMU refuse every exclude bit.
     */
    part->attr.exclude_guest = event_traits(event)->core_pmu;
    apply_modifiers(&part->attr, &parsed->modifiers);
    if (!pmu)
        return 1;

    /* The only core PMU also serves CPUs that come online later. */
    bool anywhere = !pmu->cpus || (pmu->kind == PMU_CORE && parser->pmus.core_count == 1);

    event->whole_core |= counts_siblings(pmu, &attr);
    part->needs_slots = needs_slots(pmu, &attr);
    part->pmu = arena_strdup(&parser->list->arena, pmu->name);
    part->cpus = anywhere ? NULL : event_list_keep_cpus(parser->list, pmu->cpus);
    return part->pmu && (anywhere || part->cpus) ? 1 : -ENOMEM;
}

int parser_add_single(struct event_parser *parser, const struct parsed_event *parsed,
                      enum event_class class, const struct pmu *pmu, struct perf_event_attr attr) {
    struct event *event;
    int r = parser_add_event(parser, parsed, class, 1, &event);

    return r < 0 ? r : parser_add_part(parser, parsed, event, pmu, attr);
}

int parser_add_core(struct event_parser *parser, const struct parsed_event *parsed,
                    struct perf_event_attr attr) {
    struct event *event;
    int r = parser_need_pmus(parser);
    size_t count = parser->pmus.core_count;

    if (r < 0)
        return r;
    if (count == 0)
        return parser_add_single(parser, parsed, EVENT_HARDWARE, NULL, attr);
    r = parser_add_event(parser, parsed, EVENT_HARDWARE, count, &event);
    if (r < 0)
        return r;
    ARRAY_FOREACH (pmu, &parser->pmus.list) {
        struct perf_event_attr on_pmu = attr;

        if (pmu->kind != PMU_CORE)
            continue;
        if (count > 1 && attr.type == PERF_TYPE_RAW)
            on_pmu.type = pmu->type;
        else if (count > 1)
            generic_set_pmu(&on_pmu, pmu);
        r = parser_add_part(parser, parsed, event, pmu, on_pmu);
        if (r < 0)
            return r;
    }
    return 1;
}

int parser_classify(struct event_parser *parser, const struct parsed_event *parsed,
                    const struct pmu *pmu, enum event_class *out) {
    static const struct {
        enum event_class class;
        const char *cause; /* of the refusal; or NULL */
        const char *remedy;
    } kinds[] = {
        [PMU_CORE] = {.class = EVENT_HARDWARE},
        [PMU_UNCORE] = {.class = EVENT_UNCORE},
        [PMU_OTHER] = {.class = EVENT_OTHER_PMU},
        [PMU_SOFTWARE] = {.class = EVENT_SOFTWARE},
        [PMU_TRACEPOINT] = {.cause = "names a tracepoint by its number",
                            .remedy = "Write it as SUBSYSTEM:NAME."},
        [PMU_BREAKPOINT] = {.cause = "sets a breakpoint through its PMU",
                            .remedy = "Write it as mem:ADDRESS[/LENGTH][:rwx]."},
        [PMU_PROBE] = {.cause = "would create a probe at a raw offset, which kperfd never does",
                       .remedy = "Write uprobe:FUNCTION; or have root add it with 'perf probe', "
                                 "and name its tracepoint."},
        [PMU_SPE] = {.cause = "is on Arm SPE, which is no plain event",
                     .remedy = "Record an SPE session instead, which takes no event."},
        [PMU_TRACE] = {.cause = "is on a hardware tracer, which is no plain event",
                       .remedy = "Use perf for it: the only AUX data that kperfd reads is SPE's."},
    };

    if (kinds[pmu->kind].cause)
        return event_refuse(parsed, parser->error, kinds[pmu->kind].remedy, "%s.",
                            kinds[pmu->kind].cause);
    *out = kinds[pmu->kind].class;
    return 0;
}
