#include "lib/base/buffer.h"
#include "lib/base/clock.h"
#include "lib/base/intern.h"
#include "lib/base/parse.h"
#include "lib/base/quota.h"
#include "lib/base/snapshot.h"
#include "tests/unit/suite.h"

#include <stdio.h>

START_TEST(table_agrees_with_an_array_under_random_changes) {
    CLEANUP(table_deinit) struct table table = {0};
    uint64_t model[512] = {0};
    uint64_t seed = 1;

    for (int step = 0; step < 50000; step++) {
        uint64_t key = test_random(&seed) % COUNT_OF(model);
        uint64_t value = test_random(&seed) % 3 ? test_random(&seed) | 1 : 0;

        if (value ? table_put(&table, key, value) < 0 : table_remove(&table, key, 0) != model[key])
            ck_abort_msg("step %d failed", step);
        model[key] = value;
        key = test_random(&seed) % COUNT_OF(model);
        if (table_get(&table, key) != model[key])
            ck_assert_uint_eq(table_get(&table, key), model[key]);
    }
}

/* The value is the first release's, which is in the sessions that it saved. */
START_TEST(the_hash_of_saved_credentials_never_changes) {
    ck_assert_uint_eq(snapshot_v1_hash((const uint64_t[]){1000, 100, 0}, 3), 0x47881402ad60509);
}

START_TEST(interning_numbers_distinct_strings_in_order) {
    CLEANUP(intern_deinit) struct intern intern = {0};

    for (unsigned i = 0; i < 2000; i++) {
        char text[16];
        size_t size = (size_t)snprintf(text, sizeof(text), "%u", i % 1000);

        ck_assert_uint_eq(intern_add(&intern, text, size), i % 1000 + 1);
        ck_assert_str_eq(intern_get(&intern, i % 1000 + 1)->bytes, text);
    }
    ck_assert_uint_eq(intern_find(&intern, "absent", 6), 0);
}

START_TEST(a_cursor_reads_back_what_a_buffer_wrote_and_fails_past_its_end) {
    CLEANUP(buffer_deinit) struct buffer buffer = {0};

    buffer_varint(&buffer, UINT64_MAX);
    buffer_varint(&buffer, zigzag(INT64_MIN));
    buffer_string(&buffer, NULL);
    buffer_string(&buffer, "text");

    struct cursor cursor = cursor_over(buffer.data, buffer.size);

    ck_assert_uint_eq(cursor_varint(&cursor), UINT64_MAX);
    ck_assert_int_eq(unzigzag(cursor_varint(&cursor)), INT64_MIN);
    ck_assert_ptr_null(cursor_string(&cursor));
    ck_assert_str_eq(cursor_string(&cursor), "text");
    ck_assert(!cursor.failed);
    ck_assert_uint_eq(cursor_varint(&cursor), 0);
    ck_assert(cursor.failed);
}

START_TEST(sizes_and_durations_are_read_as_people_write_them) {
    uint64_t value = 0;

    ck_assert_int_eq(parse_size("1.5 GiB", &value), 0);
    ck_assert_uint_eq(value, 3 * GIB / 2);
    ck_assert_int_eq(parse_duration("0.25", &value), 0);
    ck_assert_uint_eq(value, 250 * NS_PER_MS);
    ck_assert_int_eq(parse_duration("7d", &value), 0);
    ck_assert_uint_eq(value, 604800 * NS_PER_S);
    ck_assert_int_eq(parse_size("1.234", &value), -EINVAL);
    ck_assert_int_eq(parse_size("-1", &value), -EINVAL);
    ck_assert_int_eq(parse_size("99999999999T", &value), -ERANGE);
}

START_TEST(a_refused_charge_takes_nothing_and_names_the_quota) {
    static const struct quota_label label = {"fds", .remedy = "Close some."};
    struct quota_usage usage = {0};
    struct quota low = {.label = &label, .limit = 10, .shared = &usage};
    struct quota high = {.label = &label, .limit = 20, .shared = &usage};
    struct charge first = {.quota = &high}, second = {.quota = &low};
    struct error error = {0};

    ck_assert_int_eq(charge_set(&first, 8, &error), 0);
    ck_assert_int_eq(charge_add(&second, 3, &error), -EDQUOT);
    ck_assert_str_eq(error.cause,
                     "Your quota 'fds' is exceeded: 8 in use, 3 more needed, and the limit is 10.");
    ck_assert_uint_eq(quota_room(&low), 2);
    ck_assert_int_eq(charge_add(&first, 3, &error), 0);
    charge_deinit(&first);
    ck_assert_uint_eq(usage.used + second.amount, 0);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, table_agrees_with_an_array_under_random_changes);
    tcase_add_test(tests, the_hash_of_saved_credentials_never_changes);
    tcase_add_test(tests, interning_numbers_distinct_strings_in_order);
    tcase_add_test(tests, a_cursor_reads_back_what_a_buffer_wrote_and_fails_past_its_end);
    tcase_add_test(tests, sizes_and_durations_are_read_as_people_write_them);
    tcase_add_test(tests, a_refused_charge_takes_nothing_and_names_the_quota);
}
