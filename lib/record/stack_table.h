/*
 * Numbers the places, stacks and tasks of one generation, and puts each new one on a page.
 *
 * A stack is a node of a tree: a place, and the stack of its caller. Walking a chain down that tree
 * takes two lookups a frame, so the outcome is cached under the hash of the chain and the version
 * of the mappings. A sample that has been seen before then costs one lookup. Most of the others
 * differ from an earlier one only in their leaf, so the callers are cached by themselves too.
 */
#pragma once

#include "lib/base/intern.h"
#include "lib/record/raw_sample.h"
#include "lib/record/sample_block.h"

#define STACK_TABLE_RECENT_TASKS 64

struct recent_task {
    struct task_identity identity;
    uint32_t id;
};

struct stack_table {
    struct dso *kernel; /* borrowed; NULL reduces the kernel to a single frame */
    size_t chain_limit; /* the kernel's, on the frames in a chain; 0 without call graphs */
    uint64_t seed;
    bool holds_files; /* so that a program which is run again and again has the same stacks */

    struct intern places, tasks;
    struct table nodes;
    struct table cache;
    struct table files; /* the modules held, by id */
    struct recent_task recent_tasks[STACK_TABLE_RECENT_TASKS];
    size_t weight; /* roughly what its definitions take in the store */
};

void stack_table_init(struct stack_table *stack_table, struct dso *kernel, size_t chain_limit,
                      bool holds_files);
/* Leaves it empty, and ready for the next generation. */
void stack_table_clear(struct stack_table *stack_table);
size_t stack_table_footprint(const struct stack_table *stack_table);

/* What stands in for the hash of a hit's chain, once that has been unwound. */
uint64_t stack_table_hash_unwound(const struct stack_table *stack_table,
                                  const struct raw_sample *raw, const struct unwind_query *unwound);

/* What the stack of a hit whose chain has this hash is cached under. */
static inline uint64_t stack_table_key(const struct stack_table *stack_table,
                                       const struct raw_sample *raw, uint64_t chain_hash,
                                       uint64_t ip) {
    const struct maps *maps = raw->maps;
    uint64_t seed = stack_table->seed;
    uint64_t version = (maps ? maps->version << 1 : 0) | raw->truncated;
    uint64_t epoch = maps && maps->jit ? maps->jit->epoch : 0;

    const uint64_t key[] = {chain_hash, ip, version, epoch};

    return hash_bytes(seed, key, sizeof(key));
}

/* A stack's id with PAGE_STACK_CUT, if it is cached; else 0. */
static inline uint32_t stack_table_find_stack(const struct stack_table *stack_table, uint64_t key) {
    return (uint32_t)table_get(&stack_table->cache, key);
}

/* A task's id, or 0. */
static inline uint32_t stack_table_find_task(struct stack_table *stack_table,
                                             const struct task_identity *identity) {
    struct recent_task *recent =
        &stack_table->recent_tasks[(uint32_t)identity->tid % STACK_TABLE_RECENT_TASKS];

    if (UNLIKELY(!recent->id || recent->identity.tid != identity->tid ||
                 recent->identity.pid != identity->pid ||
                 recent->identity.cgroup != identity->cgroup ||
                 memcmp(recent->identity.comm, identity->comm, COMM_BYTES) != 0))
        *recent = (struct recent_task){
            *identity, intern_find(&stack_table->tasks, identity, sizeof(*identity))};
    return recent->id;
}

/* These define what is new on `page`. -ENOMEM leaves both as consistent as before. */
MUST_CHECK int stack_table_add_task(struct stack_table *stack_table, struct sample_block *page,
                                    const struct task_identity *identity, uint32_t *id);
MUST_CHECK int stack_table_add_place(struct stack_table *stack_table, struct sample_block *page,
                                     const struct maps *maps, uint64_t address, bool is_return,
                                     uint32_t *id);
MUST_CHECK int stack_table_add_stack(struct stack_table *stack_table, struct sample_block *page,
                                     uint64_t key, const struct raw_sample *raw,
                                     const struct unwind_query *unwound, uint32_t *stack);
