#include "daemon/symbolizer/request.h"

#include "daemon/symbolizer/unwind/unwind.h"

struct span {
    size_t first, count;
};

struct walker {
    ARRAY(struct code_range) code;
    ARRAY(struct span) lists; /* of `code` */
    uint64_t registers[ARCH_REGS_MAX];
    uint64_t chain[STACK_DEPTH_MAX];
};

static const struct rule *rule_at(void *owner, uint64_t offset) {
    static struct rule guess;
    struct subject *subject = owner;

    if (subject->kind == DSO_JIT) {
        if (!guess.count)
            rule_guess(arch_regs_native(), &guess);
        return &guess;
    }

    struct image *image = subject->kind == DSO_KERNEL ? NULL : subject_image(subject);

    if (!image || image->machine != arch_regs_native()->elf_machine ||
        !subject_begin(subject, TASK_UNWIND))
        return NULL;
    return rules_find(&subject->entry->rules, image, &subject->source, offset);
}

static int take_list(struct symbolizer_request *request, struct walker *walker) {
    uint64_t count = cursor_varint(&request->in);

    if (array_push(&walker->lists, (struct span){walker->code.count, count}) < 0)
        return -ENOMEM;
    for (uint64_t i = 0; i < count; i++) {
        struct code_range range;

        range.start = cursor_varint(&request->in);
        range.end = cursor_varint(&request->in);
        range.offset = cursor_varint(&request->in);
        range.owner = request_take_subject(request);
        if (!range.owner || request->in.failed)
            return -EPROTO;
        if (array_push(&walker->code, range) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int take_mappings(struct symbolizer_request *request, struct walker *walker,
                         struct span *list) {
    uint64_t number = cursor_varint(&request->in);
    int r = number ? 0 : take_list(request, walker);

    if (r < 0 || number > walker->lists.count)
        return r < 0 ? r : -EPROTO;
    *list = walker->lists.items[(number ? number : walker->lists.count) - 1];
    return 0;
}

static int unwind_one(struct symbolizer_request *request, struct walker *walker) {
    const struct arch_regs *machine = arch_regs_native();
    struct cursor *in = &request->in;
    struct unwound out;
    struct span list;
    int r = take_mappings(request, walker, &list);

    if (r < 0)
        return r;
    cursor_copy(in, walker->registers, machine->register_count * sizeof(uint64_t));

    uint64_t stack_offset = cursor_varint(in);
    uint64_t stack_size = cursor_varint(in);
    uint64_t chain_length = cursor_varint(in);

    if (stack_size > EXCHANGE_STACK_BYTES || stack_offset > EXCHANGE_STACK_BYTES - stack_size ||
        chain_length > COUNT_OF(walker->chain))
        return -EPROTO;
    cursor_copy(in, walker->chain, chain_length * sizeof(uint64_t));

    struct unwind_input input = {
        .machine = machine,
        .code = list.count ? walker->code.items + list.first : NULL,
        .code_count = list.count,
        .rule_at = rule_at,
        .registers = walker->registers,
        .stack = request->symbolizer->exchange->stacks + stack_offset,
        .stack_size = stack_size,
        .chain = walker->chain,
        .chain_length = chain_length,
    };

    unwind(&input, &out);
    buffer_varint(request->out, out.whole);
    buffer_varint(request->out, out.stack_end);
    buffer_varint(request->out, out.depth);
    buffer_append(request->out, out.addresses, out.depth * sizeof(*out.addresses));
    buffer_append(request->out, out.is_return, out.depth);
    return in->failed ? -EPROTO : 0;
}

int request_unwind(struct symbolizer_request *request) {
    struct walker walker = {0};
    int r = arch_regs_native() ? 0 : -EPROTO;

    while (r >= 0 && request->in.left && request->out->size < REPLY_BYTES_ENOUGH)
        r = unwind_one(request, &walker);
    array_deinit(&walker.code);
    array_deinit(&walker.lists);
    return r;
}

int request_frame_pointers(struct symbolizer_request *request) {
    if (!request->subject_count)
        return -EPROTO;

    struct subject *subject = request->subjects;
    struct image *image = subject_image(subject);
    struct entry *entry = subject->entry;

    if (image && !entry->frame_pointers && subject_begin(subject, TASK_UNWIND))
        entry->frame_pointers = rules_keep_frame_pointers(&entry->rules, image, &subject->source)
                                    ? FRAME_POINTERS_KEPT
                                    : FRAME_POINTERS_OMITTED;
    buffer_varint(request->out, image && entry->frame_pointers == FRAME_POINTERS_KEPT);
    return 0;
}
