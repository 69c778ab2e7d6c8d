/* How the store encodes strings, frames, stacks and tasks. Stores of earlier releases stay
 * readable. */
#pragma once

#include "lib/base/buffer.h"
#include "lib/profile/model.h"

#define COMM_BYTES 16

enum table_entry_kind {
    ENTRY_STRING,
    ENTRY_KERNEL_STRING, /* numbered with the strings, but shown only with the right 'kernel' */
    ENTRY_FRAME,
    ENTRY_STACK,
    ENTRY_TASK,
};

/* A sample's task, with ids in the client's pid namespace. Compared and stored as bytes. */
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
            struct sample_task task; /* its pid and tid are stored in `identity` */
        };
    };
};

void table_entry_write(struct buffer *out, const struct table_entry *entry);
/* False at the end, or with in->failed if malformed. A string points into `in`. */
bool table_entry_read(struct cursor *in, struct table_entry *entry);
