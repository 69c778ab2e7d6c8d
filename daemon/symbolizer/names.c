#include "daemon/symbolizer/request.h"

#include "daemon/symbolizer/elf/demangle.h"

#include <stdio.h>

struct answer {
    const char *build_id;
    const char *kernel_module;
    uint64_t address;
    struct symbol symbol;
    struct source_frame frames[INLINE_DEPTH_MAX];
    size_t frame_count;
};

static void find_in_image(struct subject *subject, uint64_t offset, bool is_return, bool lines,
                          struct answer *answer) {
    struct image *image = subject_image(subject);
    uint64_t address;

    if (!image)
        return;
    answer->build_id = *image->link.build_id.hex ? image->link.build_id.hex : NULL;
    if (!image_address(image, offset - is_return, &address))
        return;
    answer->address = address + is_return;
    if (subject_begin(subject, TASK_SYMBOLS))
        image_find_symbol(image, &subject->source, address, &answer->symbol);
    if (lines && subject_begin(subject, TASK_LINES))
        answer->frame_count = image_find_lines(image, &subject->source, address, answer->frames);
}

static void find_in_kernel(struct subject *subject, uint64_t address, struct answer *answer) {
    struct kallsyms *kallsyms = subject_kallsyms(subject, address);

    if (kallsyms)
        kallsyms_find(kallsyms, address, &answer->symbol, &answer->kernel_module);
}

static void find_in_jit(struct subject *subject, uint64_t address, struct answer *answer) {
    struct jit_state *jit = subject_jit(subject);
    struct symbol symbol;

    if (jit && jit_state_answer(jit, address, &symbol))
        answer->symbol = symbol;
}

/* The outermost function is called what it is without lines; a function needs a name. */
static void settle_functions(struct answer *answer) {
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
}

static void put_answer(struct buffer *out, const struct answer *answer) {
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
    struct subject *subject = request_take_subject(request);
    uint64_t offset = cursor_varint(&request->in);
    bool is_return = cursor_varint(&request->in);
    struct answer answer = {0};

    if (!subject || request->in.failed)
        return -EPROTO;
    if (subject->kind == DSO_KERNEL || subject->kind == DSO_JIT)
        answer.address = offset;
    if (subject->kind == DSO_KERNEL)
        find_in_kernel(subject, offset - is_return, &answer);
    else if (subject->kind == DSO_JIT)
        find_in_jit(subject, offset - is_return, &answer);
    else
        find_in_image(subject, offset, is_return, lines, &answer);
    subject_begin(subject, answer.frame_count ? TASK_LINES : TASK_SYMBOLS);
    settle_functions(&answer);
    put_answer(request->out, &answer);
    return 0;
}

int request_name(struct symbolizer_request *request) {
    bool lines = cursor_varint(&request->in);
    int r = 0;

    /* A request without queries is how the server has JIT maps followed. */
    for (size_t i = 0; i < request->subject_count; i++)
        if (request->subjects[i].kind == DSO_JIT)
            subject_jit(&request->subjects[i]);
    while (r >= 0 && request->in.left && request->out->size < REPLY_BYTES_ENOUGH)
        r = name_one(request, lines);
    return r;
}
