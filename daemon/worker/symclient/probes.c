#include "daemon/worker/symclient/probes.h"

#include "daemon/worker/symclient/request.h"

#define BODY_ROLES (PROBE_ENTRY | PROBE_RETURN | PROBE_TAIL_CALL | PROBE_LOOP | PROBE_NOT_TAKEN)

struct probe_request {
    struct symclient_request request; /* first, so that the callbacks can cast it back */
    struct dso *dso;
    uint64_t number; /* the kind of match, or the address */
    const char *pattern;
    struct probe_matches *matches;
    size_t matches_before;
    struct function_body *body;
};

static void probe_write(struct symclient_request *request, struct buffer *body) {
    struct probe_request *probe = (struct probe_request *)request;

    symclient_request_add_dso(request, body, probe->dso);
    buffer_varint(body, probe->number);
    if (probe->pattern)
        buffer_string(body, probe->pattern);
}

static int matches_read(struct symclient_request *request, struct cursor *reply) {
    struct probe_request *probe = (struct probe_request *)request;

    probe->matches->count = probe->matches_before;
    for (size_t count = 0; reply->left; count++) {
        const char *name = cursor_string(reply);
        struct probe_match match = {.dso = probe->dso, .address = cursor_varint(reply)};

        match.offset = cursor_varint(reply);
        match.semaphore = cursor_varint(reply);
        match.frame = cursor_varint(reply);

        uint64_t refusal = cursor_varint(reply);

        if (reply->failed || !name || refusal >= REFUSAL_COUNT || count > PROBE_SITES_MAX)
            return -EPROTO;
        match.refusal = (enum probe_refusal)refusal;
        match.name = arena_copy(request->budget->arena, name, strnlen(name, RESOLVER_STRING_MAX));
        if (!match.name || array_push(probe->matches, match) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int body_read(struct symclient_request *request, struct cursor *reply) {
    struct function_body *body = ((struct probe_request *)request)->body;
    struct arena *arena = request->budget->arena;
    uint64_t refusal = cursor_varint(reply);
    size_t most = MIN(reply->left / 4, PROBE_SITES_MAX) + 1;
    struct body_site *sites = arena_alloc(arena, most, sizeof(*sites));

    if (!sites)
        return -ENOMEM;
    *body = (struct function_body){(enum probe_refusal)refusal, (unsigned)cursor_varint(reply),
                                   .sites = sites};
    body->counted_at = cursor_varint(reply);
    while (reply->left && !reply->failed && body->site_count < most) {
        struct body_site *site = &sites[body->site_count++];

        site->offset = cursor_varint(reply);
        site->roles = cursor_varint(reply) & BODY_ROLES;
        site->target = cursor_varint(reply);

        const char *stub = cursor_string(reply);

        if (stub &&
            !(site->import = arena_copy(arena, stub, MIN(strcspn(stub, "@"), RESOLVER_STRING_MAX))))
            return -ENOMEM;
    }
    return reply->failed || reply->left || refusal >= REFUSAL_COUNT ? -EPROTO : 0;
}

int resolver_match_probes(struct resolver *resolver, struct dso *dso, enum probe_match_kind kind,
                          const char *pattern, struct arena *arena, struct probe_matches *matches) {
    struct resolver_budget budget = budget_begin(resolver, arena);
    struct probe_request probe = {
        .request = symclient_request_init(resolver, &budget, MESSAGE_PROBE_MATCH, PHASE_SYMBOLS,
                                          probe_write, matches_read),
        .dso = dso,
        .number = kind,
        .pattern = pattern,
        .matches = matches,
        .matches_before = matches->count,
    };

    if (dso_priv(dso)->error)
        resolver_warn_dso(resolver, dso_priv(dso), dso_priv(dso)->error);
    return symclient_request_run(&probe.request);
}

int resolver_read_body(struct resolver *resolver, struct dso *dso, uint64_t address,
                       struct arena *arena, struct function_body *body) {
    struct resolver_budget budget = budget_begin(resolver, arena);
    struct probe_request probe = {
        .request = symclient_request_init(resolver, &budget, MESSAGE_PROBE_BODY, PHASE_SYMBOLS,
                                          probe_write, body_read),
        .dso = dso,
        .number = address,
        .body = body,
    };

    return symclient_request_run(&probe.request);
}

/* Whoever sends the file to the symbolizer may renew its handle. */
static uint64_t current_handle(struct resolver *resolver, const struct dso_priv *dso) {
    LOCK_SCOPE(&resolver->symclient->process_lock);
    return dso->file.held.handle;
}

int resolver_define_probe(struct resolver *resolver, struct dso *dso, uint64_t offset,
                          uint64_t semaphore, struct probe_tag tag, uint64_t *key) {
    if (!dso_is_intact(dso_priv(dso), &(struct file_stat){0}))
        return -ESTALE;
    return opener_define_probe(current_handle(resolver, dso_priv(dso)), offset, semaphore, tag,
                               key);
}
