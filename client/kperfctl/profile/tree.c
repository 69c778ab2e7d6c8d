#include "client/kperfctl/profile/tree.h"

void tree_deinit(struct tree *tree) {
    array_deinit(&tree->nodes);
    table_deinit(&tree->index);
}

uint32_t tree_add(struct tree *tree, uint32_t parent, uint32_t label, uint64_t weight) {
    uint64_t key = id_pair(parent, label), id = table_get(&tree->index, key);

    if (!id) {
        id = tree->nodes.count + 1;
        if (array_push(&tree->nodes, (struct tree_node){.label = label, .parent = parent}) < 0 ||
            table_add(&tree->index, key, id) < 0)
            return 0;
    }
    tree_node(tree, (uint32_t)id)->weight += weight;
    return (uint32_t)id;
}

static int compare_lightest_first(const void *left, const void *right, void *tree) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

    return descending(tree_node(tree, b)->weight, tree_node(tree, a)->weight) ?: descending(a, b);
}

/* Links each node's children, heaviest first. */
static int tree_order(struct tree *tree) {
    size_t count = tree->nodes.count;
    CLEANUP(freep) uint32_t *ids = calloc(count + 1, sizeof(*ids));

    if (!ids)
        return -ENOMEM;
    for (uint32_t i = 0; i < count; i++)
        ids[i] = i + 1;
    qsort_r(ids, count, sizeof(*ids), compare_lightest_first, tree);
    for (size_t i = 0; i < count; i++) {
        struct tree_node *node = tree_node(tree, ids[i]);

        if (node->parent) {
            node->next_sibling = tree_node(tree, node->parent)->first_child;
            tree_node(tree, node->parent)->first_child = ids[i];
        }
    }
    return 0;
}

int tree_of_callers(struct tree *tree, const struct profile *profile, uint32_t series,
                    uint32_t function, size_t depth) {
    ARRAY_FOREACH (entry, &profile->entries) {
        uint32_t tree_id = 0, previous = 0;
        size_t left = depth;

        if (profile_context(profile, entry->context)->series != series)
            continue;
        for (uint32_t node = entry->node; node; node = profile_node(profile, node)->caller) {
            uint32_t label = profile_node_function(profile, node);

            /* A function that calls itself is shown once, however deep it went. */
            if (tree_id ? label == previous : label != function)
                continue;
            if (!(tree_id = tree_add(tree, tree_id, label, entry->amount.weight)))
                return -ENOMEM;
            if (!left)
                break;
            left -= previous && profile_function(profile, label)->kind != KPERF_FRAME_KERNEL;
            previous = label;
        }
    }
    return tree_order(tree);
}
