#include "daemon/worker/symclient/request.h"

#define NAMES_PER_REQUEST 4096
#define JITS_PER_POLL 16

struct name_request {
    struct symclient_request request; /* first, so that the callbacks can cast it back */
    struct frame_query *queries;
    size_t count;
    bool lines;
    size_t done;
};

struct jit_update_request {
    struct symclient_request request;
    struct dso *dso;
};

static void names_write(struct symclient_request *request, struct buffer *body) {
    struct name_request *names = (struct name_request *)request;

    buffer_varint(body, names->lines);
    for (size_t i = 0; i < names->count; i++) {
        buffer_varint(body, symclient_request_add_dso(request, body, names->queries[i].dso));
        buffer_varint(body, names->queries[i].offset);
        buffer_varint(body, names->queries[i].return_address);
        if (names->queries[i].dso->kind == DSO_JIT)
            buffer_varint(body, names->queries[i].time ?: UINT64_MAX);
    }
}

static const char *take_string(struct cursor *in, struct arena *arena) {
    const char *text = cursor_string(in);

    return text ? arena_copy(arena, text, strnlen(text, RESOLVER_STRING_MAX)) : NULL;
}

static bool is_build_id(const char *text) {
    return strlen(text) <= 2 * (size_t)BUILD_ID_BYTES_MAX &&
           !text[strspn(text, "0123456789abcdef")];
}

static int take_answer(struct cursor *in, struct arena *arena, struct frame_query *query) {
    struct frame_query answer = *query;

    answer.build_id = take_string(in, arena);
    answer.kernel_module = take_string(in, arena);
    answer.file_address = cursor_varint(in);
    answer.symbol_start = cursor_varint(in);
    answer.symbol_size = cursor_varint(in);

    uint64_t count = cursor_varint(in);

    if (count > INLINE_DEPTH_MAX || (answer.build_id && !is_build_id(answer.build_id)))
        return -EPROTO;

    struct function_name *functions = count ? arena_alloc(arena, count, sizeof(*functions)) : NULL;

    for (size_t i = 0; i < count; i++) {
        if (!functions)
            return -ENOMEM;
        functions[i].name = take_string(in, arena);
        functions[i].symbol = take_string(in, arena);
        functions[i].file = take_string(in, arena);
        functions[i].line = (uint32_t)cursor_varint(in);
        functions[i].first_line = (uint32_t)cursor_varint(in);
        if (!functions[i].name)
            return -EPROTO;
    }
    if (in->failed)
        return -EPROTO;
    answer.functions = functions;
    answer.function_count = count;
    *query = answer;
    return 0;
}

static int names_read(struct symclient_request *request, struct cursor *reply) {
    struct name_request *names = (struct name_request *)request;

    for (names->done = 0; reply->left && names->done < names->count; names->done++) {
        /* The next request is then refused, with a warning. */
        if (budget_is_full(request->budget))
            return 0;

        int r = take_answer(reply, request->budget->arena, &names->queries[names->done]);

        if (r < 0)
            return r;
    }
    return reply->left || !names->done ? -EPROTO : 0;
}

static void jit_update_write(struct symclient_request *request, struct buffer *body) {
    symclient_request_add_dso(request, body, ((struct jit_update_request *)request)->dso);
    buffer_varint(body, false); /* lines */
}

static int jit_update_read(struct symclient_request *request, struct cursor *reply) {
    (void)request;
    return reply->left ? -EPROTO : 0;
}

static void update_jit_map(struct resolver *resolver, const struct resolver_budget *budget,
                           struct dso_priv *dso) {
    struct jit_update_request jit_update = {
        .request = symclient_request_init(resolver, budget, MESSAGE_NAME, PHASE_SYMBOLS,
                                          jit_update_write, jit_update_read),
        .dso = &dso->public,
    };

    if (budget_check(budget) < 0)
        return;
    if (jit_file_refresh(&dso->jit, &resolver->symclient->dsos.lookups, OPEN_TIMEOUT_MS) &&
        dso->queried)
        symclient_request_run(&jit_update.request);
    /* Most anonymous code has no map, which needs no warning. */
    if (dso->jit.map.fd < 0 && dso->jit.map.fd != -ENOENT && !dso->error)
        resolver_warn_dso(resolver, dso, dso->jit.map.fd);
}

void resolver_poll(struct resolver *resolver) {
    struct resolver_budget budget = budget_begin(resolver, NULL);
    struct dso_priv *jits[JITS_PER_POLL];
    size_t count = dsos_take_jits(&resolver->symclient->dsos, resolver->id, &resolver->next_jit,
                                  jits, COUNT_OF(jits));

    for (size_t i = 0; i < count; i++) {
        update_jit_map(resolver, &budget, jits[i]);
        dso_unref(&jits[i]->public);
    }
}

/* Clears the answers. Once for each DSO, warns of its error or updates its JIT map. */
static void prepare(struct resolver *resolver, const struct resolver_budget *budget,
                    struct frame_query *queries, size_t count) {
    CLEANUP(table_deinit) struct table seen = {0};

    for (struct frame_query *query = queries; query < queries + count; query++) {
        struct dso_priv *dso = dso_priv(query->dso);

        *query = (struct frame_query){.dso = query->dso,
                                      .offset = query->offset,
                                      .return_address = query->return_address,
                                      .time = query->time};
        if ((!dso->error && dso->public.kind != DSO_JIT) || table_get(&seen, dso->public.id) ||
            table_add(&seen, dso->public.id, 1) < 0)
            continue;
        if (dso->error)
            resolver_warn_dso(resolver, dso, dso->error);
        else
            update_jit_map(resolver, budget, dso);
    }
}

void resolver_name(struct resolver *resolver, struct frame_query *queries, size_t count, bool lines,
                   struct arena *arena) {
    struct resolver_budget budget = budget_begin(resolver, arena);

    if (count)
        prepare(resolver, &budget, queries, count);
    for (size_t done = 0; done < count;) {
        struct name_request names = {
            .request = symclient_request_init(resolver, &budget, MESSAGE_NAME,
                                              PHASE_SYMBOLS | (lines ? PHASE_LINES : 0),
                                              names_write, names_read),
            .queries = queries + done,
            .count = MIN(count - done, NAMES_PER_REQUEST),
            .lines = lines,
        };

        if (symclient_request_run(&names.request) < 0)
            break;
        done += names.done;
    }
    for (size_t i = 0; i < count; i++)
        if (queries[i].dso->kind == DSO_JIT)
            dso_priv(queries[i].dso)->queried = true;
}
