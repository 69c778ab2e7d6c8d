/*
 * Distinct call stacks, as nodes with ids from 1. A caller comes before its callees. All zeros is
 * empty.
 *
 * A new stack mostly adds a chain of nodes, each right after its caller. Those are found there, so
 * only the first node of a chain takes a place in the hash table.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/table.h"
#include "lib/profile/model.h"

struct stack_tree {
    ARRAY(struct stack_node) nodes;
    struct table branches;
};

void stack_tree_deinit(struct stack_tree *tree);
/* Finds or adds the callee of `caller`, which is 0 at the root. 0 if out of memory. */
uint32_t stack_tree_add(struct stack_tree *tree, uint32_t caller, uint32_t frame);

static inline const struct stack_node *stack_tree_node(const struct stack_tree *tree, uint32_t id) {
    return &tree->nodes.items[id - 1];
}

static inline size_t stack_tree_footprint(const struct stack_tree *tree) {
    return tree->nodes.capacity * sizeof(struct stack_node) +
           tree->branches.capacity * sizeof(struct table_slot);
}
