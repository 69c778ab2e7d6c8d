/* A sample on its way to the store: decoded and given its task, but not yet interned. */
#pragma once

#include "lib/perf/record.h"
#include "lib/profile/definition.h"
#include "lib/profile/row.h"
#include "lib/record/space.h"

/* Borrows all that it points to, unless it was made by hit_copy. */
struct hit {
    enum row_kind kind;
    int32_t cpu;
    uint32_t event;
    bool has_stack; /* else nothing is known of where the task was */
    bool cut;       /* whatever the chain looks like, it is not to be taken for whole */
    struct task_identity identity;
    struct space *space;
    uint64_t chain_hash;
    struct record_sample sample;
    const struct spe_record *spe;
};

size_t hit_copy_size(const struct hit *hit);
/* Copies it into `memory`, which is aligned to 8. The caller must space_unref the copy's space. */
struct hit *hit_copy(void *memory, const struct hit *hit);
/* Gives up the copied stack, which is most of a hit's size, and with it unwinding. */
void hit_shed_stack(struct hit *hit);
/*
 * Above a process's outermost frame lie its arguments and environment, which are often most of a
 * copied stack. Once one unwinding has shown where that is, later hits leave them in the ring.
 */
void hit_learn_stack_end(const struct hit *hit, uint64_t end);
void hit_trim_stack(struct hit *hit);

/* A call chain without its markers. */
struct chain {
    const uint64_t *kernel, *user; /* leaf first */
    size_t kernel_length, user_length;
};

/* Without a call chain, the sampled instruction is the only entry. */
struct chain hit_chain(const struct hit *hit);
