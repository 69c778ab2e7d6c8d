#include "daemon/symbolizer/request.h"

#include "lib/profile/demangle.h"

#include <stdio.h>

struct name_answer {
    const char *build_id;
    const char *kernel_module;
    uint64_t address;
    struct symbol symbol;
    struct source_frame frames[INLINE_DEPTH_MAX];
    size_t frame_count;
};

static void find_in_image(struct request_dso *dso, uint64_t offset, bool is_return, bool lines,
                          struct name_answer *answer) {
    struct elf_image *image = request_dso_image(dso);
    uint64_t address;

    if (!image)
        return;
    answer->build_id = *image->link.build_id.hex ? image->link.build_id.hex : NULL;
    if (!image_address(image, offset - is_return, &address))
        return;
    answer->address = address + is_return;
    if (request_dso_begin(dso, PHASE_SYMBOLS) &&
        !image_find_symbol(image, &dso->source, address, &answer->symbol))
        image_find_unwind_entry(image, &dso->source, address, &answer->symbol);
    if (lines && request_dso_begin(dso, PHASE_LINES))
        answer->frame_count = image_find_lines(image, &dso->source, address, answer->frames);
}

static void find_in_jit(struct jit_state *jit, uint64_t address, uint64_t time, bool lines,
                        struct name_answer *answer) {
    struct symbol symbol;
    uint32_t number = jit ? jit_state_answer(jit, address, time, &symbol) : 0;
    const struct jit_line *line = number && lines ? jit_map_line(&jit->map, number, address) : NULL;

    if (number)
        answer->symbol = symbol;
    if (line)
        answer->frames[answer->frame_count++] = (struct source_frame){
            .file = (const char *)jit->map.names.data + line->file, .line = line->line};
}

static void find_in_runtime(const struct runtime_function *function, struct name_answer *answer) {
    if (!function)
        return;
    answer->kernel_module = function->module;
    answer->frames[answer->frame_count++] = (struct source_frame){
        .symbol = function->name, .file = function->file, .line = function->line};
}

/* Names the outermost function by its ELF symbol, as without lines. Drops unnamed functions. */
static void finish_functions(struct name_answer *answer) {
    size_t kept = 0;

    if (!answer->frame_count)
        answer->frames[answer->frame_count++] = (struct source_frame){0};
    if (answer->symbol.name)
        answer->frames[answer->frame_count - 1].symbol = answer->symbol.name;
    for (size_t i = 0; i < answer->frame_count; i++)
        if (answer->frames[i].symbol && *answer->frames[i].symbol)
            answer->frames[kept++] = answer->frames[i];
    answer->frame_count = kept;
}

static void put_function(struct buffer *out, const struct source_frame *frame) {
    char symbol[SYMBOL_NAME_MAX + 1];
    char demangled[DEMANGLED_MAX];
    char path[PATH_MAX];

    snprintf(symbol, sizeof(symbol), "%s", frame->symbol);

    const char *name = demangle(symbol, demangled);

    if (frame->file)
        snprintf(path, sizeof(path), "%s%s%s", frame->directory ? frame->directory : "",
                 frame->directory ? "/" : "", frame->file);
    buffer_string(out, name);
    buffer_string(out, name == symbol ? NULL : symbol);
    buffer_string(out, frame->file ? path : NULL);
    buffer_varint(out, frame->line);
    buffer_varint(out, frame->first_line);
}

static void put_answer(struct buffer *out, const struct name_answer *answer) {
    buffer_string(out, answer->build_id);
    buffer_string(out, answer->kernel_module);
    buffer_varint(out, answer->address);
    buffer_varint(out, answer->symbol.start);
    buffer_varint(out, answer->symbol.size);
    buffer_varint(out, answer->frame_count);
    for (size_t i = 0; i < answer->frame_count; i++)
        put_function(out, &answer->frames[i]);
}

static int name_one(struct symbolizer_request *request, bool lines) {
    struct request_dso *dso = request_take_dso(request);
    uint64_t offset = cursor_varint(&request->in);
    bool is_return = cursor_varint(&request->in);
    struct name_answer answer = {0};

    if (!dso || request->in.failed)
        return -EPROTO;
    if (dso->key.kind == DSO_KERNEL) {
        struct kallsyms *kallsyms = request_dso_kallsyms(dso, offset - is_return);

        answer.address = offset;
        if (kallsyms)
            kallsyms_find(kallsyms, offset - is_return, &answer.symbol, &answer.kernel_module);
    } else if (dso->key.kind == DSO_JIT) {
        answer.address = offset;
        find_in_jit(request_dso_jit(dso), offset - is_return, cursor_varint(&request->in), lines,
                    &answer);
    } else if (dso->key.kind == DSO_RUNTIME) {
        find_in_runtime(function_table_find(&request->symbolizer->runtimes.functions, offset),
                        &answer);
    } else {
        find_in_image(dso, offset, is_return, lines, &answer);
        dso->status |= request_dso_runtime(dso) ? DSO_STATUS_RUNTIME : 0;
    }
    request_dso_begin(dso, answer.frame_count ? PHASE_LINES : PHASE_SYMBOLS);
    finish_functions(&answer);
    put_answer(request->out, &answer);
    return 0;
}

int request_name(struct symbolizer_request *request) {
    bool lines = cursor_varint(&request->in);

    /* The worker sends a request without queries to have JIT maps reread. */
    for (size_t i = 0; i < request->dso_count; i++)
        if (request->dsos[i].key.kind == DSO_JIT)
            request_dso_jit(&request->dsos[i]);
    while (request->in.left && request->out->size < REPLY_SOFT_LIMIT) {
        int r = name_one(request, lines);

        if (r < 0)
            return r;
    }
    return 0;
}
