#include "lib/profile/table_entry.h"

#define KIND_BITS 3
/* In a tag: an ENTRY_FRAME that ends with its first line, which the first release never wrote. */
#define FRAME_WITH_FIRST_LINE 5

#define FRAME(name) MODEL_MEMBER(struct frame, name)

static const struct model_member frame_members[] = {
    FRAME(kind),     FRAME(named),        FRAME(name),         FRAME(symbol),      FRAME(module),
    FRAME(build_id), FRAME(file),         FRAME(line),         FRAME(inlined_in),  FRAME(offset),
    FRAME(address),  FRAME(file_address), FRAME(symbol_start), FRAME(symbol_size),
};

static uint32_t take_u32(struct cursor *in) {
    return (uint32_t)cursor_varint(in);
}

void table_entry_write(struct buffer *out, const struct table_entry *entry) {
    bool has_first_line = entry->kind == ENTRY_FRAME && entry->frame.first_line;

    buffer_varint(out, (uint64_t)entry->id << KIND_BITS |
                           (has_first_line ? FRAME_WITH_FIRST_LINE : entry->kind));
    switch (entry->kind) {
    case ENTRY_STRING:
    case ENTRY_KERNEL_STRING:
        buffer_string(out, entry->string);
        break;
    case ENTRY_FRAME:
        for (size_t i = 0; i < COUNT_OF(frame_members); i++)
            buffer_varint(out, model_load(&entry->frame, frame_members[i]));
        if (has_first_line)
            buffer_varint(out, entry->frame.first_line);
        break;
    case ENTRY_STACK:
        buffer_varint(out, entry->stack.frame);
        buffer_varint(out, entry->id - entry->stack.caller);
        break;
    case ENTRY_TASK:
        buffer_append(out, &entry->identity, sizeof(entry->identity));
        buffer_varint(out, entry->task.comm);
        buffer_varint(out, entry->task.cgroup);
        break;
    }
}

bool table_entry_read(struct cursor *in, struct table_entry *entry) {
    if (!in->left)
        return false;

    uint64_t tag = cursor_varint(in);
    uint64_t kind = tag & ((1U << KIND_BITS) - 1);

    entry->kind = kind == FRAME_WITH_FIRST_LINE ? ENTRY_FRAME : (enum table_entry_kind)kind;
    entry->id = (uint32_t)(tag >> KIND_BITS);
    switch (entry->kind) {
    case ENTRY_STRING:
    case ENTRY_KERNEL_STRING:
        entry->string = cursor_string(in);
        in->failed |= !entry->string;
        break;
    case ENTRY_FRAME:
        for (size_t i = 0; i < COUNT_OF(frame_members); i++)
            if (!model_store(&entry->frame, frame_members[i], cursor_varint(in)))
                in->failed = true;
        entry->frame.first_line = kind == FRAME_WITH_FIRST_LINE ? take_u32(in) : 0;
        in->failed |= entry->frame.kind > KPERF_FRAME_RUNTIME;
        break;
    case ENTRY_STACK:
        entry->stack.frame = take_u32(in);
        entry->stack.caller = entry->id - take_u32(in);
        break;
    case ENTRY_TASK:
        cursor_copy(in, &entry->identity, sizeof(entry->identity));
        entry->identity.comm[COMM_BYTES - 1] = '\0';
        entry->task.pid = entry->identity.pid;
        entry->task.tid = entry->identity.tid;
        entry->task.comm = take_u32(in);
        entry->task.cgroup = take_u32(in);
        break;
    default:
        in->failed = true;
    }
    return !in->failed;
}
