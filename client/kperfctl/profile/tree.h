/* A weighted tree of labels: the callers of a function, or a flame graph. All zeros is empty. */
#pragma once

#include "client/kperfctl/profile/profile.h"

/* Nodes have ids from 1, and a parent comes before its children. */
struct tree_node {
    uint32_t label;
    uint32_t parent; /* 0 at the top */
    uint64_t weight;
    uint32_t first_child; /* these two are set by tree_of_callers, heaviest first */
    uint32_t next_sibling;
};

struct tree {
    ARRAY(struct tree_node) nodes;
    struct table index;
};

void tree_deinit(struct tree *tree);
/* Finds or adds a child of `parent`, and adds to its weight. 0 if out of memory. */
uint32_t tree_add(struct tree *tree, uint32_t parent, uint32_t label, uint64_t weight);
/*
 * Fills an empty tree with the call paths to `function`, which is node 1 if it was sampled. A path
 * ends one caller after `depth` of them, not counting the kernel's.
 */
MUST_CHECK int tree_of_callers(struct tree *tree, const struct profile *profile, uint32_t series,
                               uint32_t function, size_t depth);

static inline struct tree_node *tree_node(const struct tree *tree, uint32_t id) {
    return &tree->nodes.items[id - 1];
}
