/* A sample on its way to the store: decoded and given its task, but not yet interned. */
#pragma once

#include "lib/perf/record.h"
#include "lib/profile/row.h"
#include "lib/profile/table_entry.h"
#include "lib/record/maps.h"

/* Borrows all that it points to, unless it was made by raw_sample_copy. */
struct raw_sample {
    enum kperf_sample_kind kind;
    int32_t cpu;
    uint32_t event;
    bool has_stack; /* else nothing is known of where the task was */
    bool truncated; /* the stack is incomplete, whatever the chain looks like */
    struct task_identity identity;
    struct maps *maps;
    uint64_t image; /* as in struct unwind_query */
    uint64_t chain_hash;
    struct perf_sample sample;
    const struct spe_record *spe;
};

size_t raw_sample_copy_size(const struct raw_sample *raw);
/* Copies it into `memory`, which is aligned to 8. The caller must maps_unref the copy's maps. */
struct raw_sample *raw_sample_copy(void *memory, const struct raw_sample *raw);
/* Drops the user stack and registers, which are most of its size. It cannot then be unwound. */
void raw_sample_drop_stack(struct raw_sample *raw);
/*
 * Above a process's outermost frame lie its arguments and environment, which are often most of a
 * copied stack. Once one unwinding has shown where that is, later samples leave them in the ring.
 */
void raw_sample_learn_stack_end(const struct raw_sample *raw, uint64_t end);
void raw_sample_trim_stack(struct raw_sample *raw);

/* A call chain without its PERF_CONTEXT_ markers. */
struct callchain {
    const uint64_t *kernel, *user; /* leaf first */
    size_t kernel_length, user_length;
};

/* Without a call chain, the sampled instruction is the only entry. */
struct callchain raw_sample_callchain(const struct raw_sample *raw);
