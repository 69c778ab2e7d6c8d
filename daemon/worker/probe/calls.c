/* The probes of a trace, each with the tag that tells lib/record/call_tracer.h what it means. */
#include "daemon/worker/probe/probes.h"
#include "daemon/worker/probe/search.h"

#define TAIL_DEPTH_MAX 4 /* of jumps from a traced function to functions that nobody asked for */

/* Its index is its number in the tags. */
struct traced_body {
    struct dso *dso;
    uint64_t address;
    const char *name; /* of the traced function that it is, or that leads to it */
    uint16_t event;
    unsigned depth;
};

struct call_probes {
    struct probe_search search;
    struct probe_matches functions, sites;
    ARRAY(struct traced_body) bodies;
};

static void call_probes_deinit(struct call_probes *probes) {
    array_deinit(&probes->functions);
    array_deinit(&probes->sites);
    array_deinit(&probes->bodies);
    probe_search_deinit(&probes->search);
}

static bool matches_have(const struct probe_matches *matches, const struct probe_match *match) {
    ARRAY_FOREACH (known, matches)
        if (known->dso == match->dso && known->address == match->address)
            return true;
    return false;
}

static int find_all(struct probe_search *search, enum probe_match_kind kind,
                    const struct string_list *patterns, struct probe_matches *all) {
    CLEANUP(array_cleanup) struct probe_matches found = {0};

    for (size_t i = 0; i < patterns->count; i++) {
        int r = probe_search_find(search, kind, patterns->items[i], &found);

        if (r < 0)
            return r;
        ARRAY_FOREACH (match, &found)
            if (!matches_have(all, match) && array_push(all, *match) < 0)
                return -ENOMEM;
        if (all->count > PROBE_SITES_MAX)
            return probe_search_refuse_many(search);
    }
    return 0;
}

/* Returns the index of the event with this name, which is added if it is new. */
static int event_named(struct probe_search *search, const char *name, enum event_class class,
                       uint64_t address) {
    struct event_list *list = &search->ctx->events;

    ARRAY_FOREACH (event, &list->events)
        if (event->class == class && strcmp(event->name, name) == 0)
            return (int)(event - list->events.items);

    int r = event_list_add_traced(list, name, class, address, search->error);

    return r < 0 ? r : (int)list->events.count - 1;
}

/* Overloads in one file share a row. A name that a system call or another file has too says its
 * file. */
static int add_function(struct call_probes *probes, const struct probe_match *match) {
    const char *name = match->name;
    bool ambiguous = false;

    ARRAY_FOREACH (other, &probes->functions)
        ambiguous |= other->dso != match->dso && strcmp(other->name, name) == 0;
    ARRAY_FOREACH (event, &probes->search.ctx->events.events)
        ambiguous |= event->class == EVENT_SYSCALL && strcmp(event->name, name) == 0;
    if (ambiguous)
        name = arena_printf(&probes->search.arena, "%s:%s", dso_base_name(match->dso), name);

    int event = name ? event_named(&probes->search, name, EVENT_FUNCTION, match->address) : -ENOMEM;

    return event < 0 ? event
                     : array_push(&probes->bodies, (struct traced_body){match->dso, match->address,
                                                                        name, (uint16_t)event, 0});
}

/* Sets `callee` to the first export of this name. If the linker chose another, the call is
 * unpaired. */
static int find_import(struct probe_search *search, const char *name, struct traced_body *callee) {
    CLEANUP(array_cleanup) struct probe_matches found = {0};

    for (size_t i = 0; !found.count && i < search->files.count; i++) {
        int r = resolver_match_probes(search->resolver, search->files.items[i], MATCH_EXPORT, name,
                                      &search->arena, &found);

        if (r < 0)
            return r;
    }
    callee->dso = found.count && !found.items->refusal ? found.items->dso : NULL;
    callee->address = found.count ? found.items->address : 0;
    return 0;
}

/* Returns the number of the body that a site jumps to; or PROBE_NO_EVENT if it is not followed. */
static int follow_tail_call(struct call_probes *probes, struct traced_body caller,
                            const struct body_site *site) {
    struct traced_body callee = {caller.dso, site->target, caller.name, PROBE_NO_EVENT,
                                 caller.depth + 1};
    int r = site->import ? find_import(&probes->search, site->import, &callee) : 0;

    if (r < 0)
        return r;
    ARRAY_FOREACH (known, &probes->bodies)
        if (known->dso == callee.dso && known->address == callee.address)
            return (int)(known - probes->bodies.items);
    if (!callee.dso || callee.depth > TAIL_DEPTH_MAX)
        return PROBE_NO_EVENT;
    return array_push(&probes->bodies, callee) ?: (int)probes->bodies.count - 1;
}

static int define_source(struct probe_search *search, const char *name,
                         const struct probe_match *site, struct probe_tag tag) {
    struct event_list *sources = &search->ctx->sources;
    int r = probe_search_define(search, sources, name, site, tag);

    if (r == 0)
        sources->events.items[sources->events.count - 1].parts->attr.exclude_callchain_user =
            !(tag.roles & (PROBE_RETURN | PROBE_USDT));
    return r;
}

static int define_body(struct call_probes *probes, uint16_t number) {
    struct probe_search *search = &probes->search;
    struct traced_body traced = probes->bodies.items[number];
    struct function_body body;
    int r = resolver_read_body(search->resolver, traced.dso, traced.address, &search->arena, &body);

    if (r < 0)
        return r;
    /* A function that nobody asked for must not get the trace refused. */
    if (traced.depth && search->defined + body.site_count > PROBE_SITES_MAX - probes->sites.count)
        body = (struct function_body){.flags = BODY_ESCAPES};
    for (size_t i = 0; i < body.site_count; i++) {
        const struct body_site *site = &body.sites[i];
        int target = site->roles & PROBE_TAIL_CALL ? follow_tail_call(probes, traced, site) : 0;
        struct probe_tag tag = {site->roles, number, (uint16_t)target, traced.event};

        if (body.flags & BODY_GO)
            tag.roles |= PROBE_GOROUTINE;
        body.flags |= target == PROBE_NO_EVENT ? BODY_ESCAPES : 0;
        r = target < 0
                ? target
                : define_source(search, traced.name,
                                &(struct probe_match){.dso = traced.dso, .offset = site->offset},
                                tag);
        if (r < 0)
            return r;
    }
    if (body.refusal || body.flags & BODY_ESCAPES)
        warnings_add(&search->ctx->warnings, "tailCalls",
                     "Some functions, such as '%.150s', can end with a jump to code that is not "
                     "probed. Calls that do are unpaired.",
                     traced.name);
    return 0;
}

/* The usual names of two sites that enclose something, each after one or two underscores. */
static const char *const enclosing[][2] = {{"_start", "_done"},
                                           {"_start", "_end"},
                                           {"_begin", "_end"},
                                           {"_entry", "_return"},
                                           {"_entry", "_exit"}};

/* If `begin` and `end` are such a pair, the length of what they share; else 0. */
static size_t enclosed_length(const char *begin, const char *end) {
    for (size_t i = 0; i < COUNT_OF(enclosing); i++) {
        size_t length = strlen(begin) - MIN(strlen(enclosing[i][0]), strlen(begin));

        if (length && strcmp(begin + length, enclosing[i][0]) == 0 &&
            strncmp(begin, end, length) == 0 && strcmp(end + length, enclosing[i][1]) == 0)
            return length - (begin[length - 1] == '_');
    }
    return 0;
}

/* Whether every site of these two names has the frame of the first. */
static bool sites_share_frame(const struct probe_matches *sites, const struct probe_match *one,
                              const char *other) {
    ARRAY_FOREACH (site, sites)
        if ((strcmp(site->name, one->name) == 0 || strcmp(site->name, other) == 0) &&
            site->frame != one->frame)
            return false;
    return one->frame;
}

static int define_usdt(struct call_probes *probes, const struct probe_match *site) {
    struct probe_search *search = &probes->search;
    int event = event_named(search, site->name, EVENT_USDT, site->address);
    struct probe_tag tag = {.roles = PROBE_USDT, .event = (uint16_t)event};

    for (size_t i = 0; event >= 0 && tag.roles == PROBE_USDT && i < probes->sites.count; i++) {
        size_t begins = enclosed_length(site->name, probes->sites.items[i].name);
        size_t length = begins ?: enclosed_length(probes->sites.items[i].name, site->name);

        if (!length)
            continue;

        const char *name = arena_copy(&search->arena, site->name, length);

        event = name ? event_named(search, name, EVENT_FUNCTION, 0) : -ENOMEM;
        tag.roles = (uint16_t)(tag.roles | (begins ? PROBE_USDT_BEGIN : PROBE_USDT_END));
        if (sites_share_frame(&probes->sites, site, probes->sites.items[i].name))
            tag.roles |= PROBE_USDT_FRAMED;
        tag.target = (uint16_t)event;
    }
    return event < 0 ? event : define_source(search, site->name, site, tag);
}

int probe_calls_define(struct session_ctx *ctx, const struct open_request *request,
                       struct error *error) {
    CLEANUP(call_probes_deinit) struct call_probes probes = {0};
    int r = probe_search_init(&probes.search, ctx, request, error);

    r = r ?: find_all(&probes.search, MATCH_FUNCTION, &request->functions, &probes.functions);
    r = r ?: find_all(&probes.search, MATCH_USDT, &request->usdt, &probes.sites);
    for (size_t i = 0; r == 0 && i < probes.functions.count; i++)
        r = add_function(&probes, &probes.functions.items[i]);
    for (size_t i = 0; r == 0 && i < probes.bodies.count; i++)
        r = define_body(&probes, (uint16_t)i);
    for (size_t i = 0; r == 0 && i < probes.sites.count; i++)
        r = define_usdt(&probes, &probes.sites.items[i]);
    return r;
}
