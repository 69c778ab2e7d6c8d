/* Probes that are counted or sampled: one event for each function's entry, or each USDT site. */
#include "daemon/ipc/probe_definition.h"
#include "daemon/worker/opener_client.h"
#include "daemon/worker/probe/probes.h"
#include "daemon/worker/probe/search.h"

#include <stdio.h>

/* Overloads and repeated USDT sites share a name, so the later ones get numbers. */
static void name_event(const struct event_list *list, const char *prefix, const char *label,
                       char name[static EVENT_NAME_MAX + 1]) {
    int length = snprintf(name, EVENT_NAME_MAX + 1, "%s%.230s", prefix, label);
    size_t number = 1;

    ARRAY_FOREACH (event, &list->events)
        if (strcmp(event->name, name) == 0)
            snprintf(name + length, EVENT_NAME_MAX + 1 - (size_t)length, "#%zu", ++number);
}

static int aim_at_entry(struct probe_search *search, struct probe_match *match) {
    struct function_body body;
    int r = resolver_read_body(search->resolver, match->dso, match->address, &search->arena, &body);

    if (r < 0 || body.refusal)
        return r ?: -ESTALE;
    match->offset = body.counted_at;
    if (body.flags & BODY_LOOPS)
        warnings_add(&search->ctx->warnings, "probeInLoop",
                     "'%.200s' jumps back to its first instruction, so it counts each turn of that "
                     "loop. A trace counts its calls.",
                     match->name);
    return 0;
}

static int define_event(struct probe_search *search, const struct event *parsed) {
    CLEANUP(array_cleanup) struct probe_matches matches = {0};
    struct event_list *list = &search->ctx->events;
    bool usdt = strncmp(parsed->name, USDT_PROBE_PREFIX, strlen(USDT_PROBE_PREFIX)) == 0;
    const char *prefix = usdt ? USDT_PROBE_PREFIX : FUNCTION_PROBE_PREFIX;
    int r = probe_search_find(search, usdt ? MATCH_USDT : MATCH_FUNCTION,
                              parsed->name + strlen(prefix), &matches);

    for (size_t i = 0; r == 0 && i < matches.count; i++) {
        char name[EVENT_NAME_MAX + 1];

        name_event(list, prefix, matches.items[i].name, name);
        r = usdt ? 0 : aim_at_entry(search, &matches.items[i]);
        r = r ?: probe_search_define(search, list, name, &matches.items[i], (struct probe_tag){0});
        if (r < 0)
            break;
        list->events.items[list->events.count - 1].group = parsed->group;
        list->events.items[list->events.count - 1].period = 0;
    }
    return r;
}

int probe_events_define(struct session_ctx *ctx, const struct open_request *request,
                        struct error *error) {
    bool any = false;

    ARRAY_FOREACH (event, &ctx->events.events)
        any |= event->class == EVENT_PROBE;
    if (!any)
        return 0;

    CLEANUP(probe_search_deinit) struct probe_search search;
    CLEANUP(array_cleanup) __typeof__(ctx->events.events) parsed = ctx->events.events;
    int r = probe_search_init(&search, ctx, request, error);

    memset(&ctx->events.events, 0, sizeof(ctx->events.events));
    for (size_t i = 0; r == 0 && i < parsed.count; i++)
        r = parsed.items[i].class == EVENT_PROBE ? define_event(&search, &parsed.items[i])
                                                 : array_push(&ctx->events.events, parsed.items[i]);
    /* A sampling session waits until it sees such a process. */
    if (request->kind == KPERF_KIND_COUNTING && ctx->target.kind == TARGET_TASKS &&
        !search.sample_type)
        warnings_add(&ctx->warnings, WARNING_PROBES_MAY_MISS);
    if (r == 0 && ctx->events.events.count > EVENTS_MAX)
        return error_set(error, ERROR_INVALID_EVENT, "Name fewer, or use a narrower pattern.",
                         "The probes take the session beyond %d events.", EVENTS_MAX);
    return r < 0 ? error_from_errno(error, r, "set the probes") : 0;
}

static void remove_definitions(const struct event_list *list) {
    size_t prefix = strlen(PROBE_SUBSYSTEM "/p");

    ARRAY_FOREACH (event, &list->events)
        if (event->class == EVENT_PROBE && event->tracepoint && strlen(event->tracepoint) > prefix)
            opener_remove_probe(strtoull(event->tracepoint + prefix, NULL, 16));
}

void probes_remove(struct session_ctx *ctx) {
    remove_definitions(&ctx->events);
    remove_definitions(&ctx->sources);
}
