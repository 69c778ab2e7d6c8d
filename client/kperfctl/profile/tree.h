/* A weighted tree of labels: the callers of a function, or a flame graph. All zeros is empty. */
#pragma once

#include "client/kperfctl/profile/profile.h"

/* Branches have ids from 1, and a parent comes before its children. */
struct tree_node {
    uint32_t label;
    uint32_t parent; /* 0 at the top */
    uint64_t weight;
    uint32_t first_child; /* these two are set by tree_order */
    uint32_t next_sibling;
};

struct tree {
    ARRAY(struct tree_node) branches;
    struct table index;
};

void tree_deinit(struct tree *tree);
/* Finds or adds a child of `parent`, and adds to its weight. 0 if out of memory. */
uint32_t tree_add(struct tree *tree, uint32_t parent, uint32_t label, uint64_t weight);
/* Links each branch's children, heaviest first. */
MUST_CHECK int tree_order(struct tree *tree);
/* Fills an empty tree with the ordered ways to `function`, which is branch 1 if it was sampled. */
MUST_CHECK int tree_of_callers(struct tree *tree, const struct profile *profile, uint32_t series,
                               uint32_t function);
/*
 * Fills an empty tree with the profile's stacks by function, outermost first and with no weights.
 * (*branch_of_node)[node] is that stack's branch; the caller frees the array.
 */
MUST_CHECK int tree_of_functions(struct tree *tree, const struct profile *profile,
                                 uint32_t **branch_of_node);

static inline struct tree_node *tree_branch(const struct tree *tree, uint32_t id) {
    return &tree->branches.items[id - 1];
}
