/* Interned samples, with the definitions that they are the first to need, before naming. */
#pragma once

#include "lib/base/array.h"
#include "lib/base/quota.h"
#include "lib/profile/table_entry.h"
#include "lib/record/resolver.h"

/* A frame that has no name yet. Places are numbered apart from frames, which inlining multiplies.
 */
struct place {
    struct dso *dso; /* a reference; NULL in no mapping, and for the kernel as a whole */
    uint64_t offset;
    uint64_t address;
    bool is_return;
    bool in_kernel;
};

#define STACK_TRUNCATED (UINT32_C(1) << 31)

struct sample_block {
    uint32_t generation;
    ARRAY(struct place) places;
    ARRAY(struct stack_node) nodes; /* their frames are places */
    ARRAY(struct task_identity) tasks;
    struct buffer rows;
    ARRAY(uint32_t) place_slots; /* where in `rows` a branch has its two places */
    ARRAY(uint32_t) stacks;      /* one for each sample, with PAGE_STACK_CUT */
    uint64_t switches;
    struct charge charge; /* holds the room that it will take in the store */
};

/* Takes NULL. */
void sample_block_free(struct sample_block *page);
