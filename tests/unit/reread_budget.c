/* The budget for rereads, against processes that spend all that they may. */
#include "daemon/symbolizer/runtime/reread_budget.h"

#include "tests/unit/suite.h"

#define SAMPLES 10000
#define COST 64 /* of one reread: 32 frames, and two system calls */

/* Returns what was spent. */
static uint64_t sample_greedily(struct reread_budget *budget) {
    uint64_t spent = 0;

    reread_budget_earn(budget);
    for (; reread_budget_has_room(budget); spent += COST)
        reread_budget_spend(budget, 32, 2);
    return spent;
}

START_TEST(a_process_saves_256_samples_worth_and_then_gets_512_for_each) {
    uint64_t total = 0;
    struct reread_budget budget = {.total_debt = &total};

    for (int round = 0; round < 2; round++) {
        ck_assert_uint_eq(sample_greedily(&budget), UINT64_C(256) * 512);
        for (int i = 0; i < SAMPLES; i++)
            ck_assert_uint_eq(sample_greedily(&budget), 512);
        for (int i = 0; i < SAMPLES; i++)
            reread_budget_earn(&budget);
    }
}

START_TEST(a_series_of_new_processes_gets_512_for_each_sample) {
    uint64_t total = 0, spent = 0;

    for (int i = 0; i < SAMPLES; i++)
        spent += sample_greedily(&(struct reread_budget){.total_debt = &total});
    ck_assert_uint_eq(spent, UINT64_C(512) * (1024 + SAMPLES - 1));
}

START_TEST(one_process_leaves_another_its_full_budget) {
    uint64_t total = 0;
    struct reread_budget first = {.total_debt = &total}, second = first;

    for (int i = 0; i < SAMPLES; i++)
        sample_greedily(&first);
    ck_assert_uint_eq(sample_greedily(&second), UINT64_C(256) * 512);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_process_saves_256_samples_worth_and_then_gets_512_for_each);
    tcase_add_test(tests, a_series_of_new_processes_gets_512_for_each_sample);
    tcase_add_test(tests, one_process_leaves_another_its_full_budget);
}
