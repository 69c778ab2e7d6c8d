/* The tree of stacks, beside a plain search of its nodes. */
#include "lib/profile/stack_tree.h"

#include "tests/unit/suite.h"

static uint32_t search(const struct stack_tree *tree, uint32_t caller, uint32_t frame) {
    ARRAY_FOREACH (node, &tree->nodes)
        if (node->caller == caller && node->frame == frame)
            return (uint32_t)(node - tree->nodes.items) + 1;
    return (uint32_t)tree->nodes.count + 1;
}

START_TEST(a_stack_has_one_id_however_it_is_reached) {
    CLEANUP(stack_tree_deinit) struct stack_tree tree = {0};
    uint64_t random = 1;

    for (int stack = 0; stack < 1000; stack++) {
        uint32_t id = 0;

        for (uint64_t depth = test_random(&random) % 10; depth; depth--) {
            uint32_t frame = (uint32_t)(test_random(&random) % 3) + 1;
            uint32_t expected = search(&tree, id, frame);

            id = stack_tree_add(&tree, id, frame);
            ck_assert_uint_eq(id, expected);
        }
    }
    ck_assert_uint_lt(tree.branches.count, 1000);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_stack_has_one_id_however_it_is_reached);
}
