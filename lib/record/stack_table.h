/*
 * Interns the locations, stacks and tasks of one generation, and adds each new one to a block.
 *
 * Walking a callchain down the tree of stacks takes two lookups a frame, so the result is cached
 * under the hash of the chain and the version of the maps. A repeated sample then costs one lookup.
 * Most others differ from an earlier one only in their leaf, so the callers are cached too.
 */
#pragma once

#include "lib/base/intern.h"
#include "lib/profile/stack_tree.h"
#include "lib/record/raw_sample.h"
#include "lib/record/sample_block.h"

#define STACK_TABLE_RECENT_TASKS 64

struct recent_task {
    struct task_identity identity;
    uint32_t id;
};

struct stack_table {
    struct dso *kernel; /* borrowed; NULL reduces the kernel to a single frame */
    size_t chain_limit; /* perf_event_max_stack; 0 without call graphs */
    uint64_t seed;

    struct table locations; /* by hash, with ids from 1 */
    struct intern tasks;
    struct stack_tree stacks;
    struct table cache;
    struct recent_task recent_tasks[STACK_TABLE_RECENT_TASKS];
    uint64_t time; /* of the latest stack that was added */
    size_t weight; /* roughly what its entries take in the store */
};

void stack_table_init(struct stack_table *table, struct dso *kernel, size_t chain_limit);
/* Leaves it empty, and ready for the next generation. */
void stack_table_clear(struct stack_table *table);
size_t stack_table_footprint(const struct stack_table *table);

/* Replaces a sample's chain_hash after DWARF unwinding. */
uint64_t stack_table_hash_unwound(const struct stack_table *table, const struct raw_sample *raw,
                                  const struct unwind_query *unwound);

/* The cache key of a sample's stack. */
static inline uint64_t stack_table_key(const struct stack_table *table,
                                       const struct raw_sample *raw, uint64_t chain_hash,
                                       uint64_t ip) {
    const struct maps *maps = raw->maps;
    uint64_t version = (maps ? maps->version << 1 : 0) | raw->truncated;
    uint64_t epoch = maps && maps->jit ? maps->jit->epoch : 0;
    const uint64_t key[] = {chain_hash, ip, version, epoch};

    return hash_bytes(table->seed, key, sizeof(key));
}

/* A stack's id with STACK_TRUNCATED, if it is cached; else 0. */
static inline uint32_t stack_table_find_stack(const struct stack_table *table, uint64_t key) {
    return (uint32_t)table_get(&table->cache, key);
}

/* A task's id, or 0. */
static inline uint32_t stack_table_find_task(struct stack_table *table,
                                             const struct task_identity *identity) {
    struct recent_task *recent =
        &table->recent_tasks[(uint32_t)identity->tid % STACK_TABLE_RECENT_TASKS];

    if (UNLIKELY(!recent->id || recent->identity.tid != identity->tid ||
                 recent->identity.pid != identity->pid ||
                 recent->identity.cgroup != identity->cgroup ||
                 memcmp(recent->identity.comm, identity->comm, COMM_BYTES) != 0))
        *recent = (struct recent_task){*identity,
                                       intern_find(&table->tasks, identity, sizeof(*identity))};
    return recent->id;
}

/* These add what is new to `block`. -ENOMEM leaves both as consistent as before. */
MUST_CHECK int stack_table_add_task(struct stack_table *table, struct sample_block *block,
                                    const struct task_identity *identity, uint32_t *id);
MUST_CHECK int stack_table_add_location(struct stack_table *table, struct sample_block *block,
                                        const struct maps *maps, uint64_t address, bool is_return,
                                        uint32_t *id);
MUST_CHECK int stack_table_add_stack(struct stack_table *table, struct sample_block *block,
                                     uint64_t key, const struct raw_sample *raw,
                                     const struct unwind_query *unwound, uint32_t *stack);
