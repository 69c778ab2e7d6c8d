#include "lib/profile/table_entry.h"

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
    frame->kind = (enum kperf_frame_kind)(take_u32(in) & 3);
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

void table_entry_write(struct buffer *out, const struct table_entry *entry) {
    buffer_varint(out, (uint64_t)entry->id << KIND_BITS | entry->kind);
    switch (entry->kind) {
    case ENTRY_STRING:
    case ENTRY_KERNEL_STRING:
        buffer_string(out, entry->string);
        break;
    case ENTRY_FRAME:
        frame_write(out, &entry->frame);
        break;
    case ENTRY_STACK:
        buffer_varint(out, entry->stack.frame);
        buffer_varint(out, entry->id - entry->stack.caller);
        break;
    case ENTRY_TASK:
        buffer_append(out, &entry->task.identity, sizeof(entry->task.identity));
        buffer_varint(out, entry->task.comm);
        buffer_varint(out, entry->task.cgroup);
        break;
    }
}

bool table_entry_read(struct cursor *in, struct table_entry *entry) {
    if (!in->left)
        return false;

    uint64_t tag = cursor_varint(in);

    entry->kind = (enum table_entry_kind)(tag & ((1U << KIND_BITS) - 1));
    entry->id = (uint32_t)(tag >> KIND_BITS);
    switch (entry->kind) {
    case ENTRY_STRING:
    case ENTRY_KERNEL_STRING:
        entry->string = cursor_string(in);
        in->failed |= !entry->string;
        break;
    case ENTRY_FRAME:
        frame_read(in, &entry->frame);
        break;
    case ENTRY_STACK:
        entry->stack.frame = take_u32(in);
        entry->stack.caller = entry->id - take_u32(in);
        break;
    case ENTRY_TASK:
        cursor_copy(in, &entry->task.identity, sizeof(entry->task.identity));
        entry->task.identity.comm[COMM_BYTES - 1] = '\0';
        entry->task.comm = take_u32(in);
        entry->task.cgroup = take_u32(in);
        break;
    default:
        in->failed = true;
    }
    return !in->failed;
}
