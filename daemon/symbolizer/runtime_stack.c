#include "daemon/symbolizer/runtime_stack.h"

#include <stdio.h>

static struct native_frame frames[STACK_DEPTH_MAX];

static int open_memory(void *context) {
    const struct runtime_stack *stack = context;

    return request_memory(stack->symbolizer, stack->query);
}

/* How far the addresses of a file have been moved, by one of its mappings. */
static bool find_bias(const struct code_range *code, const struct elf_image *image,
                      uint64_t *bias) {
    ARRAY_FOREACH (segment, &image->segments) {
        *bias = code->start - code->offset + segment->offset - segment->address;
        if (segment->offset < code->offset + (code->end - code->start) &&
            code->offset < segment->offset + segment->size)
            return true;
    }
    return false;
}

static uint64_t find_vdso(const struct unwind_input *input) {
    for (size_t i = input->code_count; i-- > 0;)
        if (((const struct request_dso *)input->code[i].owner)->key.kind == DSO_VDSO)
            return input->code[i].start - input->code[i].offset;
    return 0;
}

/* A process has one runtime: the first that one of its samples shows. */
static void enter_runtime(struct runtime_stack *stack, const struct code_range *code) {
    struct runtime_processes *all = &stack->symbolizer->runtimes;
    struct request_dso *dso = code->owner;
    const struct runtime_file *file = request_dso_runtime(dso);
    uint64_t bias;

    if (!file || !stack->image || !request_dso_begin(dso, PHASE_RUNTIME))
        return;

    struct tracked_process *tracked = runtime_processes_find(all, stack->image);

    if (!tracked && find_bias(code, dso->entry->image, &bias))
        tracked = runtime_processes_add(all, stack->image, file, bias, find_vdso(stack->input));
    if (!tracked || tracked->runtime != file->runtime)
        return;
    stack->dso = dso;
    stack->tracked = tracked;
    stack->error = runtime_processes_enter(all, tracked, open_memory, stack);
}

static enum native_code classify(struct runtime_stack *stack, const struct code_range *code) {
    const struct unwind_input *input = stack->input;
    const struct request_dso *dso = code->owner;

    if (dso->key.kind != DSO_JIT) {
        if (!stack->tracked)
            enter_runtime(stack, code);
        return dso == stack->dso ? CODE_RUNTIME : CODE_OTHER;
    }
    for (size_t i = 0; !stack->sought && !stack->tracked && i < input->code_count; i++)
        if (((const struct request_dso *)input->code[i].owner)->may_be_library)
            enter_runtime(stack, &input->code[i]);
    stack->sought = true;
    return CODE_GENERATED;
}

static bool may_read(const struct runtime_stack *stack) {
    return stack->tracked && !stack->error && request_dso_begin(stack->dso, PHASE_RUNTIME);
}

static const struct cfi_rule *visit(void *context, const struct frame_state *state,
                                    const struct code_range *code, size_t index, bool is_return) {
    struct runtime_stack *stack = context;
    const struct arch_regs *arch = stack->input->arch;
    struct native_frame *frame = &frames[index];

    stack->visited = index + 1;
    frame->code = classify(stack, code);
    frame->pc = state->registers[arch->pc];
    frame->is_return = is_return;
    frame->sp = state->registers[arch->sp];
    if (frame->code != CODE_OTHER)
        frame->state = *state;
    if (frame->code != CODE_GENERATED || !stack->tracked)
        return NULL;

    const struct runtime *runtime = stack->tracked->runtime;

    if (may_read(stack))
        return runtime->unwind(&stack->tracked->process, frame);
    return runtime->unwind_unread ? runtime->unwind_unread(arch, frame) : NULL;
}

/* The frames that came from the kernel's callchain have no registers. */
static void add_unvisited(struct runtime_stack *stack, const struct unwind_result *out) {
    const struct unwind_input *input = stack->input;

    for (size_t i = stack->visited; i < out->depth; i++) {
        uint64_t pc = out->addresses[i] - out->is_return[i];
        size_t after =
            address_upper_bound(input->code, input->code_count, sizeof(*input->code), pc);

        frames[i].code = after && pc < input->code[after - 1].end
                             ? classify(stack, &input->code[after - 1])
                             : CODE_OTHER;
        frames[i].pc = out->addresses[i];
        frames[i].is_return = out->is_return[i];
        frames[i].sp = 0;
    }
}

static void result_add(struct unwind_result *out, uint64_t address, uint8_t is_return) {
    if (out->depth == STACK_DEPTH_MAX) {
        out->complete = false;
        out->cut = CUT_DEPTH;
        return;
    }
    out->addresses[out->depth] = address;
    out->is_return[out->depth++] = is_return;
}

/* Returns the bits of enum runtime_outcome. */
static unsigned add_functions(const struct runtime_stack *stack, struct unwind_result *out) {
    static struct runtime_sample sample;

    sample.tid = stack->tid;
    sample.frames = frames;
    sample.depth = out->depth;
    sample.carry = 0;
    sample.approximate = sample.rejected = false;
    out->depth = 0;
    for (size_t i = 0; i < sample.depth; i++) {
        sample.count = 0;

        bool replaced = frames[i].code != CODE_OTHER &&
                        stack->tracked->runtime->describe(&stack->tracked->process, &sample, i);

        for (size_t j = 0; j < sample.count; j++)
            result_add(out, sample.ids[j], IS_RUNTIME_FUNCTION);
        if (!replaced || !out->depth)
            result_add(out, frames[i].pc, frames[i].is_return);
    }
    return RUNTIME_SEEN | (sample.approximate ? RUNTIME_APPROXIMATE : 0U) |
           (sample.rejected ? RUNTIME_REJECTED : 0U);
}

static const char *explain(const struct tracked_process *tracked, int error) {
    static char text[400];
    const struct runtime *runtime = tracked->runtime;

    if (error == -ESRCH)
        return "Their process exited, or called exec, before its memory could be read.";
    if (error == -EOPNOTSUPP)
        snprintf(text, sizeof(text), "%s %s is not a version that can be read. %s", runtime->name,
                 tracked->process.version, runtime->remedy);
    else if (error == -ECANCELED)
        snprintf(text, sizeof(text),
                 "A read of memory hung, as on a mapped file whose file system does not answer. "
                 "It is tried again ten minutes later, if that has ended. %s",
                 runtime->remedy);
    else if (error == -EPERM)
        snprintf(text, sizeof(text), "The policy has 'runtime-frames = no'. %s", runtime->remedy);
    else
        snprintf(text, sizeof(text), "The daemon could not read their process's memory (%s). %s",
                 strerror(-error), runtime->remedy);
    return text;
}

struct runtime_note runtime_stack_unwind(struct runtime_stack *stack, struct unwind_input *input,
                                         struct unwind_result *out) {
    stack->symbolizer->shm->image = stack->image;
    stack->input = input;
    input->visit = visit;
    input->context = stack;
    unwind(input, out);
    add_unvisited(stack, out);
    if (!stack->tracked)
        return (struct runtime_note){0};

    const struct runtime *runtime = stack->tracked->runtime;
    struct runtime_note note = {RUNTIME_SEEN, runtime->name, runtime->caveat, runtime->interval_ms,
                                NULL};

    if (may_read(stack)) {
        note.outcome = add_functions(stack, out);
        if (note.outcome & RUNTIME_REJECTED)
            note.interval_ms = runtime->rejections_ms;
    } else if (stack->error != -EAGAIN) {
        note.outcome |= RUNTIME_UNREAD;
        note.text = explain(stack->tracked, stack->error);
        note.interval_ms = stack->error == -ESRCH ? runtime->rejections_ms : 0;
    }
    return note;
}
