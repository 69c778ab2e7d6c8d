/* Encoded samples, with the entries that they are the first to need, before symbolizing. */
#pragma once

#include "lib/base/array.h"
#include "lib/base/quota.h"
#include "lib/profile/table_entry.h"
#include "lib/record/resolver.h"

/* A frame before symbolizing. It has its own ids, since inlining gives it several frames. */
struct location {
    struct dso *dso; /* a reference; NULL in no mapping, and for the kernel as a whole */
    uint64_t offset;
    uint64_t address;
    bool is_return;
    bool in_kernel;
    uint64_t time; /* of the first sample there; or 0 */
};

/* The bits above a stack's id: 0 if it is whole, else 1 + its enum stack_cut. */
#define STACK_CUT_SHIFT 28
#define STACK_TRUNCATED (UINT32_MAX << STACK_CUT_SHIFT)

struct sample_block {
    uint32_t generation;
    ARRAY(struct location) locations;
    ARRAY(struct stack_node) nodes; /* their frames are locations */
    ARRAY(struct task_identity) tasks;
    struct buffer rows;
    ARRAY(uint32_t) location_slots; /* where in `rows` a branch has its two locations */
    ARRAY(uint32_t) stacks;         /* one for each sample, with STACK_TRUNCATED */
    uint64_t switches;
    struct charge charge; /* reserves its size in the store */
};

/* Takes NULL. */
void sample_block_free(struct sample_block *block);
