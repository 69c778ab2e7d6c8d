#include "daemon/worker/symclient/call.h"

#include "daemon/symbolizer/elf/lines.h"

#define NAMES_PER_CALL 4096
#define JITS_PER_POLL 16

struct name_call {
    struct call call; /* first, for the way back from it */
    struct frame_query *queries;
    size_t count;
    bool lines;
    size_t done;
};

struct follow_call {
    struct call call;
    struct dso *dso;
};

static void names_write(struct call *call, struct buffer *body) {
    struct name_call *names = (struct name_call *)call;

    buffer_varint(body, names->lines);
    for (size_t i = 0; i < names->count; i++) {
        buffer_varint(body, call_add_dso(call, body, names->queries[i].dso));
        buffer_varint(body, names->queries[i].offset);
        buffer_varint(body, names->queries[i].return_address);
    }
}

static const char *take_string(struct cursor *in, struct arena *arena) {
    const char *text = cursor_string(in);

    return text ? arena_copy(arena, text, strnlen(text, RESOLVER_STRING_MAX)) : NULL;
}

static bool is_build_id(const char *text) {
    return strlen(text) <= 128 && !text[strspn(text, "0123456789abcdef")];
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

static int names_read(struct call *call, struct cursor *reply) {
    struct name_call *names = (struct name_call *)call;
    int r = 0;

    for (names->done = 0; r >= 0 && reply->left && names->done < names->count; names->done++) {
        /* The next request is then refused, with a note. */
        if (allowance_is_full(call->allowance))
            return 0;
        r = take_answer(reply, call->allowance->arena, &names->queries[names->done]);
    }
    return r >= 0 && (reply->left || !names->done) ? -EPROTO : r;
}

static void follow_write(struct call *call, struct buffer *body) {
    call_add_dso(call, body, ((struct follow_call *)call)->dso);
    buffer_varint(body, false); /* lines */
}

static int follow_read(struct call *call, struct cursor *reply) {
    (void)call;
    return reply->left ? -EPROTO : 0;
}

static void follow_jit(struct resolver *resolver, const struct allowance *allowance,
                       struct held_dso *dso) {
    struct follow_call follow = {
        {resolver, allowance, MESSAGE_NAME, TASK_SYMBOLS, .write = follow_write,
         .read = follow_read},
        &dso->public,
    };

    if (allowance_check(allowance) < 0)
        return;
    if (jit_file_refresh(&dso->jit, &resolver->symclient->dsos.pins, FETCH_TIMEOUT_MS) &&
        dso->asked)
        call_make(&follow.call);
    /* Most anonymous code has no map, and that is no trouble. */
    if (dso->jit.fd < 0 && dso->jit.fd != -ENOENT && !dso->error)
        call_note(resolver, dso, dso->jit.fd);
}

void resolver_poll(struct resolver *resolver) {
    struct allowance allowance = allowance_begin(resolver, NULL);
    struct held_dso *jits[JITS_PER_POLL];
    size_t count = dsos_take_jits(&resolver->symclient->dsos, resolver->id, &resolver->jit_turn,
                                  jits, COUNT_OF(jits));

    for (size_t i = 0; i < count; i++) {
        follow_jit(resolver, &allowance, jits[i]);
        dso_unref(&jits[i]->public);
    }
}

/* Clears the answers, and looks once at each module. */
static void prepare(struct resolver *resolver, const struct allowance *allowance,
                    struct frame_query *queries, size_t count) {
    CLEANUP(table_deinit) struct table seen = {0};

    for (struct frame_query *query = queries; query < queries + count; query++) {
        struct held_dso *dso = dso_held(query->dso);

        *query = (struct frame_query){
            .dso = query->dso, .offset = query->offset, .return_address = query->return_address};
        if ((!dso->error && dso->public.kind != DSO_JIT) || table_get(&seen, dso->public.id) ||
            table_add(&seen, dso->public.id, 1) < 0)
            continue;
        if (dso->error)
            call_note(resolver, dso, dso->error);
        else
            follow_jit(resolver, allowance, dso);
    }
}

void resolver_name(struct resolver *resolver, struct frame_query *queries, size_t count, bool lines,
                   struct arena *arena) {
    struct allowance allowance = allowance_begin(resolver, arena);

    if (count)
        prepare(resolver, &allowance, queries, count);
    for (size_t done = 0; done < count;) {
        struct name_call names = {
            .call = {resolver, &allowance, MESSAGE_NAME, TASK_SYMBOLS | (lines ? TASK_LINES : 0),
                     .write = names_write, .read = names_read},
            .queries = queries + done,
            .count = MIN(count - done, NAMES_PER_CALL),
            .lines = lines,
        };

        if (call_make(&names.call) < 0)
            break;
        done += names.done;
    }
    for (size_t i = 0; i < count; i++)
        if (queries[i].dso->kind == DSO_JIT)
            dso_held(queries[i].dso)->asked = true;
}
