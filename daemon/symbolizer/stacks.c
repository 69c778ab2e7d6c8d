#include "daemon/symbolizer/runtime_stack.h"

struct code_span {
    size_t first, count;
};

struct unwind_batch {
    ARRAY(struct code_range) code;
    ARRAY(struct code_span) lists; /* of `code` */
    uint64_t registers[ARCH_REGS_MAX];
    uint64_t chain[STACK_DEPTH_MAX];
    uint64_t queries; /* so far */
};

static const struct cfi_rule *rule_at(void *owner, uint64_t offset, enum code_site site) {
    static struct cfi_rule guess;
    struct request_dso *dso = owner;

    if (dso->key.kind == DSO_JIT) {
        if (!guess.count)
            rule_guess(arch_regs_native(), &guess);
        return &guess;
    }

    struct elf_image *image = dso->key.kind == DSO_KERNEL ? NULL : request_dso_image(dso);

    if (!image || image->machine != arch_regs_native()->elf_machine ||
        !request_dso_begin(dso, PHASE_UNWIND))
        return NULL;
    return rules_find(&dso->entry->rules, image, &dso->source, offset, site);
}

static int take_list(struct symbolizer_request *request, struct unwind_batch *batch) {
    uint64_t count = cursor_varint(&request->in);

    if (array_push(&batch->lists, (struct code_span){batch->code.count, count}) < 0)
        return -ENOMEM;
    for (uint64_t i = 0; i < count; i++) {
        struct code_range range;

        range.start = cursor_varint(&request->in);
        range.end = cursor_varint(&request->in);
        range.offset = cursor_varint(&request->in);

        struct request_dso *dso = range.owner = request_take_dso(request);
        const char *name = cursor_string(&request->in);

        if (!dso || request->in.failed)
            return -EPROTO;
        dso->may_be_library = runtime_is_library(name);
        if (array_push(&batch->code, range) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int take_mappings(struct symbolizer_request *request, struct unwind_batch *batch,
                         struct code_span *list) {
    uint64_t number = cursor_varint(&request->in);
    int r = number ? 0 : take_list(request, batch);

    if (r < 0)
        return r;
    if (number > batch->lists.count)
        return -EPROTO;
    *list = batch->lists.items[(number ? number : batch->lists.count) - 1];
    return 0;
}

static int unwind_one(struct symbolizer_request *request, struct unwind_batch *batch) {
    const struct arch_regs *arch = arch_regs_native();
    struct cursor *in = &request->in;
    struct unwind_result out;
    struct code_span list;
    int r = take_mappings(request, batch, &list);

    if (r < 0)
        return r;
    cursor_copy(in, batch->registers, arch->register_count * sizeof(uint64_t));

    uint64_t stack_offset = cursor_varint(in);
    uint64_t stack_size = cursor_varint(in);
    uint64_t chain_length = cursor_varint(in);

    if (stack_size > SHM_STACK_BYTES || stack_offset > SHM_STACK_BYTES - stack_size ||
        chain_length > COUNT_OF(batch->chain))
        return -EPROTO;
    cursor_copy(in, batch->chain, chain_length * sizeof(uint64_t));

    struct unwind_input input = {
        .arch = arch,
        .code = list.count ? batch->code.items + list.first : NULL,
        .code_count = list.count,
        .rule_at = rule_at,
        .registers = batch->registers,
        .stack = request->symbolizer->shm->stacks + stack_offset,
        .stack_size = stack_size,
        .chain = batch->chain,
        .chain_length = chain_length,
    };

    struct runtime_stack stack = {.symbolizer = request->symbolizer, .query = batch->queries++};

    stack.image = cursor_varint(in);
    stack.tid = (int32_t)cursor_varint(in);

    struct runtime_note note = runtime_stack_unwind(&stack, &input, &out);

    buffer_varint(request->out, note.outcome << 1 | out.complete);
    if (note.outcome) {
        buffer_string(request->out, note.name);
        buffer_varint(request->out, note.interval_ms);
        buffer_string(request->out, note.text);
    }
    buffer_varint(request->out, out.cut);
    buffer_varint(request->out, out.stack_end);
    buffer_varint(request->out, out.depth);
    buffer_append(request->out, out.addresses, out.depth * sizeof(*out.addresses));
    buffer_append(request->out, out.is_return, out.depth);
    return in->failed ? -EPROTO : 0;
}

static void batch_deinit(struct unwind_batch *batch) {
    array_deinit(&batch->code);
    array_deinit(&batch->lists);
}

int request_unwind(struct symbolizer_request *request) {
    CLEANUP(batch_deinit) struct unwind_batch batch = {0};

    if (!arch_regs_native())
        return -EPROTO;
    runtime_processes_begin(&request->symbolizer->runtimes);
    while (request->in.left && request->out->size < REPLY_SOFT_LIMIT) {
        int r = unwind_one(request, &batch);

        if (r < 0)
            return r;
    }
    return 0;
}

int request_frame_pointers(struct symbolizer_request *request) {
    if (!request->dso_count)
        return -EPROTO;

    struct request_dso *dso = request->dsos;
    struct elf_image *image = request_dso_image(dso);
    struct cache_entry *entry = dso->entry;

    if (image && !entry->frame_pointers && request_dso_begin(dso, PHASE_UNWIND))
        entry->frame_pointers = rules_keep_frame_pointers(&entry->rules, image, &dso->source)
                                    ? FRAME_POINTERS_KEPT
                                    : FRAME_POINTERS_OMITTED;
    /* A runtime's functions are found only in a copy of the stack. */
    buffer_varint(request->out, image && entry->frame_pointers == FRAME_POINTERS_KEPT &&
                                    !request_dso_runtime(dso));
    return 0;
}
