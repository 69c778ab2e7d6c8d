#include "lib/profile/stack_tree.h"

void stack_tree_deinit(struct stack_tree *tree) {
    array_deinit(&tree->nodes);
    table_deinit(&tree->branches);
}

uint32_t stack_tree_add(struct stack_tree *tree, uint32_t caller, uint32_t frame) {
    uint64_t key = (uint64_t)caller << 32 | frame;
    bool branches = caller < tree->nodes.count;

    if (branches) {
        const struct stack_node *next = stack_tree_node(tree, caller + 1);
        uint64_t known = next->caller == caller && next->frame == frame
                             ? caller + 1
                             : table_get(&tree->branches, key);

        if (known)
            return (uint32_t)known;
    }
    if (tree->nodes.count == UINT32_MAX || array_reserve(&tree->nodes, 1) < 0 ||
        (branches && table_add(&tree->branches, key, tree->nodes.count + 1) < 0))
        return 0;
    tree->nodes.items[tree->nodes.count++] = (struct stack_node){.frame = frame, .caller = caller};
    return (uint32_t)tree->nodes.count;
}
