#include "lib/profile/definition.h"

#define KIND_BITS 3

static void frame_write(struct buffer *out, const struct frame *frame) {
    const uint64_t values[] = {
        frame->kind,         frame->named,       frame->name,    frame->symbol,
        frame->module,       frame->build_id,    frame->file,    frame->line,
        frame->inlined_in,   frame->offset,      frame->address, frame->file_address,
        frame->symbol_start, frame->symbol_size,
    };

    for (size_t i = 0; i < COUNT_OF(values); i++)
        buffer_varint(out, values[i]);
}

static uint32_t take_u32(struct cursor *in) {
    return (uint32_t)cursor_varint(in);
}

static void frame_read(struct cursor *in, struct frame *frame) {
    frame->kind = (enum frame_kind)(take_u32(in) & 3);
    frame->named = take_u32(in);
    frame->name = take_u32(in);
    frame->symbol = take_u32(in);
    frame->module = take_u32(in);
    frame->build_id = take_u32(in);
    frame->file = take_u32(in);
    frame->line = take_u32(in);
    frame->inlined_in = take_u32(in);
    frame->offset = cursor_varint(in);
    frame->address = cursor_varint(in);
    frame->file_address = cursor_varint(in);
    frame->symbol_start = cursor_varint(in);
    frame->symbol_size = cursor_varint(in);
}

void definition_write(struct buffer *out, const struct definition *definition) {
    buffer_varint(out, (uint64_t)definition->id << KIND_BITS | definition->kind);
    switch (definition->kind) {
    case DEFINE_STRING:
    case DEFINE_KERNEL_STRING:
        buffer_string(out, definition->string);
        break;
    case DEFINE_FRAME:
        frame_write(out, &definition->frame);
        break;
    case DEFINE_STACK:
        buffer_varint(out, definition->stack.frame);
        buffer_varint(out, definition->id - definition->stack.caller);
        break;
    case DEFINE_TASK:
        buffer_append(out, &definition->task.identity, sizeof(definition->task.identity));
        buffer_varint(out, definition->task.comm);
        buffer_varint(out, definition->task.cgroup);
        break;
    }
}

bool definition_read(struct cursor *in, struct definition *definition) {
    if (!in->left)
        return false;

    uint64_t tag = cursor_varint(in);

    definition->kind = (enum definition_kind)(tag & ((1U << KIND_BITS) - 1));
    definition->id = (uint32_t)(tag >> KIND_BITS);
    switch (definition->kind) {
    case DEFINE_STRING:
    case DEFINE_KERNEL_STRING:
        definition->string = cursor_string(in);
        in->failed |= !definition->string;
        break;
    case DEFINE_FRAME:
        frame_read(in, &definition->frame);
        break;
    case DEFINE_STACK:
        definition->stack.frame = take_u32(in);
        definition->stack.caller = definition->id - take_u32(in);
        break;
    case DEFINE_TASK:
        cursor_copy(in, &definition->task.identity, sizeof(definition->task.identity));
        definition->task.identity.comm[COMM_BYTES - 1] = '\0';
        definition->task.comm = take_u32(in);
        definition->task.cgroup = take_u32(in);
        break;
    default:
        in->failed = true;
    }
    return !in->failed;
}
