/*
 * Numbers the places, stacks and tasks of one generation, and puts each new one on a page.
 *
 * A stack is a node of a tree: a place, and the stack of its caller. Walking a chain down that tree
 * takes two lookups a frame, so the outcome is cached under the hash of the chain and the version
 * of the mappings. A sample that has been seen before then costs one lookup.
 */
#pragma once

#include "base/intern.h"
#include "lib/sample/hit.h"
#include "lib/sample/page.h"

#define DICTIONARY_RECENT_TASKS 64

/* Set the first three members and zero the rest. */
struct dictionary {
    struct module *kernel; /* borrowed; NULL reduces the kernel to a single frame */
    size_t chain_limit;    /* the kernel's, on the frames in a chain; 0 without call graphs */
    uint64_t seed;

    struct intern places, tasks;
    struct table nodes;
    struct table cache;
    uint32_t recent_tasks[DICTIONARY_RECENT_TASKS];
    size_t weight; /* roughly what its definitions take in the store */
};

/* Leaves it empty, and ready for the next generation. */
void dictionary_clear(struct dictionary *dictionary);
size_t dictionary_footprint(const struct dictionary *dictionary);

/* What a stack is cached under. `unwound` is NULL unless the hit has been unwound. */
uint64_t dictionary_key(const struct dictionary *dictionary, const struct hit *hit,
                        const struct unwind_query *unwound);

/* A stack's id with PAGE_STACK_CUT, if it is cached; else 0. */
static inline uint32_t dictionary_find_stack(const struct dictionary *dictionary, uint64_t key) {
    return (uint32_t)table_get(&dictionary->cache, key);
}

/* A task's id, or 0. */
uint32_t dictionary_find_task(struct dictionary *dictionary, const struct task_identity *identity);

/* These define what is new on `page`. -ENOMEM leaves both as consistent as before. */
MUST_CHECK int dictionary_add_task(struct dictionary *dictionary, struct page *page,
                                   const struct task_identity *identity, uint32_t *id);
MUST_CHECK int dictionary_add_place(struct dictionary *dictionary, struct page *page,
                                    const struct space *space, uint64_t address, bool is_return,
                                    uint32_t *id);
MUST_CHECK int dictionary_add_stack(struct dictionary *dictionary, struct page *page, uint64_t key,
                                    const struct hit *hit, const struct unwind_query *unwound,
                                    uint32_t *stack);
