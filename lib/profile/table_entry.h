/*
 * The stored form of what rows refer to. Strings, frames, stacks and tasks are each numbered from
 * 1 within a generation, and refer only to earlier ones. Changing the encoding changes
 * STORE_VERSION.
 */
#pragma once

#include "lib/base/buffer.h"

#include <kperf/types.h>

#define COMM_BYTES 16

enum table_entry_kind {
    ENTRY_STRING,
    ENTRY_KERNEL_STRING, /* numbered with the strings, but not for every reader */
    ENTRY_FRAME,
    ENTRY_STACK,
    ENTRY_TASK,
};

struct frame {
    enum kperf_frame_kind kind;
    bool named;
    uint32_t name, symbol, module, build_id, file; /* strings, or 0 */
    uint32_t line;
    uint32_t inlined_in;
    uint64_t offset, address, file_address, symbol_start, symbol_size;
};

struct stack_node {
    uint32_t frame;
    uint32_t caller; /* a stack, or 0 */
};

/* Whose a sample is, in the observer's terms. Compared as bytes. */
struct task_identity {
    int32_t pid, tid;
    int32_t cgroup;        /* an index into the target's cgroups, or -1 */
    char comm[COMM_BYTES]; /* padded with NULs */
};

struct table_entry {
    enum table_entry_kind kind;
    uint32_t id;
    union {
        const char *string;
        struct frame frame;
        struct stack_node stack;
        struct {
            struct task_identity identity;
            uint32_t comm, cgroup; /* strings */
        } task;
    };
};

void table_entry_write(struct buffer *out, const struct table_entry *entry);
/* False at the end, or with in->failed at damage. A string is left in place. */
bool table_entry_read(struct cursor *in, struct table_entry *entry);
