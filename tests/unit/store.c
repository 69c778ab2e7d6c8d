#include "lib/profile/store.h"
#include "lib/base/clock.h"
#include "lib/base/file.h"
#include "lib/profile/row.h"
#include "tests/unit/suite.h"

#include <sys/stat.h>

#define BLOCK_ROWS 1000

static const struct quota_label label = {"stored-bytes", .remedy = ""};
static struct quota limit = {.label = &label, .limit = UINT64_MAX};
static const struct quotas quotas = {.stored_bytes = &limit};

static void store_freep(struct store **store) {
    store_free(*store);
    ck_assert_uint_eq(limit.own.used, 0);
}

static struct store *store_with(struct retention retention) {
    struct store *store;

    ck_assert_int_eq(store_new(retention, &quotas, &store, NULL), 0);
    return store;
}

/* Block `number` holds the times from number * BLOCK_ROWS on, over 50 stacks. */
static void append(struct store *store, uint32_t generation, uint64_t number) {
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    struct sample before = {0};

    for (uint32_t i = 0; i < BLOCK_ROWS; i++)
        row_write(&bytes, &before,
                  &(struct sample){
                      .time = number * BLOCK_ROWS + i, .stack = i % 50, .count = 1, .period = 3},
                  NULL, 0);

    struct log_block block = {0, number * NS_PER_S, BLOCK_ROWS, (uint32_t)bytes.size, generation};

    ck_assert_int_eq(
        store_append(store, block, bytes.data, &(struct kperf_summary){.samples = BLOCK_ROWS}), 0);
}

static void define(struct store *store, uint32_t generation) {
    static uint8_t bytes[5000];

    bytes[0] = (uint8_t)generation;
    ck_assert_int_eq(
        store_append_entries(store, generation, &(struct buffer){bytes, sizeof(bytes), 0, 0}), 0);
}

struct store_contents {
    struct store_cursor cursor;
    uint64_t rows, samples, period, first_time;
    uint8_t defined; /* the generation of the latest definitions */
};

static struct store_contents read_from(struct store *store, const char *cursor) {
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    struct store_contents contents = {0};
    int step;

    ck_assert_int_eq(store_cursor_parse(store, cursor, &contents.cursor, NULL), 0);
    contents.defined = (uint8_t)contents.cursor.generation;
    while ((step = store_read(store, &contents.cursor, &bytes, NULL)) > STORE_END) {
        struct cursor in = cursor_over(bytes.data, bytes.size), detail;

        if (step == STORE_ENTRIES)
            contents.defined = bytes.data[0];
        if (step != STORE_ROWS)
            continue;
        ck_assert_uint_eq(contents.defined, (uint8_t)contents.cursor.generation);
        for (struct sample row = {0}; row_read(&in, &row, &detail); contents.samples += row.count) {
            contents.first_time = contents.rows++ ? contents.first_time : row.time;
            contents.period += row.period;
        }
    }
    ck_assert_int_eq(step, STORE_END);
    return contents;
}

static void read_to_end(struct store *store, char cursor[STORE_CURSOR_MAX]) {
    struct store_contents contents = read_from(store, NULL);

    store_cursor_format(store, &contents.cursor, cursor);
}

static uint64_t resident_bytes(const struct store *store) {
    struct stat status;

    ck_assert_int_eq(fstat(store_fd(store), &status), 0);
    return (uint64_t)status.st_blocks * 512;
}

static uint64_t random_size(uint64_t *random) {
    return test_random(random) >> (test_random(random) % 64);
}

static struct sample random_row(uint64_t *random, struct cursor *detail) {
    *detail = cursor_over("the detail", test_random(random) % 11);

    return (struct sample){
        .kind = (enum kperf_sample_kind)(test_random(random) % 6),
        .truncated = test_random(random) & 1,
        .time = random_size(random),
        .task = (uint32_t)random_size(random) & 0x80000001,
        .stack = (uint32_t)random_size(random),
        .cpu = (int32_t)(test_random(random) % 3) - 1,
        .event = (uint32_t)(test_random(random) % 2),
        .count = random_size(random),
        .period = random_size(random) & UINT64_C(0x8000000000000001),
    };
}

START_TEST(rows_read_back_as_they_were_written) {
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    struct sample got = {0};
    struct cursor detail, got_detail;
    uint64_t random = 1;

    for (int i = 0; i < 20000; i++) {
        struct sample row = random_row(&random, &detail);

        row_write(&bytes, &got, &row, detail.at, detail.left);
    }

    struct cursor in = cursor_over(bytes.data, bytes.size);
    int count = 0;

    for (got = (struct sample){0}, random = 1; row_read(&in, &got, &got_detail); count++) {
        struct sample row = random_row(&random, &detail);

        if (got.kind != row.kind || got.truncated != row.truncated || got.time != row.time ||
            got.task != row.task || got.stack != row.stack || got.cpu != row.cpu ||
            got.event != row.event || got.count != row.count || got.period != row.period ||
            got_detail.left != detail.left ||
            (detail.left && memcmp(got_detail.at, detail.at, detail.left) != 0))
            ck_abort_msg("row %d differs", count);
    }
    ck_assert_int_eq(count, 20000);
}

START_TEST(samples_stay_until_they_are_released) {
    CLEANUP(store_freep) struct store *store = store_with((struct retention){0});
    char cursor[STORE_CURSOR_MAX];

    define(store, 1);
    for (uint64_t i = 0; i < 100; i++)
        append(store, 1, i);

    struct store_contents first = read_from(store, NULL);

    store_cursor_format(store, &first.cursor, cursor);
    append(store, 1, 100);
    ck_assert_uint_eq(read_from(store, NULL).samples, 101 * BLOCK_ROWS);
    ck_assert_uint_eq(read_from(store, cursor).samples, BLOCK_ROWS);
    ck_assert_int_eq(store_release(store, &first.cursor, NULL), 0);
    ck_assert_uint_eq(read_from(store, NULL).first_time, 100 * BLOCK_ROWS);
    ck_assert_uint_eq(store_status(store).totals.samples, 101 * BLOCK_ROWS);
    ck_assert_uint_le(resident_bytes(store), 6 * (uint64_t)getpagesize());
}

START_TEST(a_flight_recorder_stays_within_its_size_and_counts_what_it_overwrote) {
    CLEANUP(store_freep) struct store *store = store_with((struct retention){.bytes = 64 * KIB});
    char overtaken[STORE_CURSOR_MAX];

    for (uint32_t i = 0; i < 500; i++) {
        if (i % 7 == 0)
            define(store, i / 7 + 1);
        append(store, i / 7 + 1, i);
        ck_assert_uint_le(store_status(store).totals.stored_bytes, 64 * KIB);
        if (i == 3)
            read_to_end(store, overtaken);
    }

    struct kperf_summary totals = store_status(store).totals;
    struct store_contents held = read_from(store, overtaken);

    ck_assert_uint_le(resident_bytes(store), 64 * KIB + 5 * (uint64_t)getpagesize());
    ck_assert_uint_ge(held.samples, 10 * BLOCK_ROWS);
    ck_assert_uint_eq(held.samples, totals.samples);
    ck_assert_uint_eq(held.first_time, totals.overwritten);
    ck_assert_uint_eq(totals.samples + totals.dropped, 500 * BLOCK_ROWS);
}

START_TEST(a_flight_recorder_keeps_its_length_of_time) {
    CLEANUP(store_freep) struct store *store = store_with((struct retention){.ns = 10 * NS_PER_S});

    define(store, 1);
    for (uint64_t i = 0; i <= 30; i++)
        append(store, 1, i);
    store_account(store, &(struct kperf_summary){0}, 30 * NS_PER_S);
    ck_assert_uint_eq(read_from(store, NULL).first_time, 20 * BLOCK_ROWS);
    store_account(store, &(struct kperf_summary){0}, 41 * NS_PER_S);
    ck_assert_uint_eq(read_from(store, NULL).samples, 0);
}

START_TEST(an_aggregate_keeps_each_stack_once_with_exact_sums) {
    CLEANUP(store_freep) struct store *store = store_with((struct retention){.aggregate = true});

    for (uint32_t i = 0; i < 500; i++) {
        if (i % 250 == 0)
            define(store, i / 250 + 1);
        append(store, i / 250 + 1, i);
        ck_assert_uint_le(store_status(store).totals.stored_bytes, 64 * KIB);
    }

    struct store_contents contents = read_from(store, NULL);

    ck_assert_uint_eq(contents.rows, 2 * 50);
    ck_assert_uint_eq(contents.samples, 500 * BLOCK_ROWS);
    ck_assert_uint_eq(contents.period, 3 * 500 * BLOCK_ROWS);
}

START_TEST(a_reader_of_an_aggregate_gets_each_sample_once_or_an_error) {
    CLEANUP(store_freep) struct store *store = store_with((struct retention){.aggregate = true});
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    char cursor[STORE_CURSOR_MAX];
    uint64_t samples = 0;
    struct store_contents contents;
    struct error error = {0};

    define(store, 1);
    for (uint64_t round = 0; round < 20; round++) {
        for (uint64_t i = 0; i < 2 * round + 1; i++)
            append(store, 1, i);
        contents = read_from(store, round ? cursor : NULL);
        samples += contents.samples;
        store_cursor_format(store, &contents.cursor, cursor);
        ck_assert_int_eq(store_release(store, &contents.cursor, NULL), 0);
    }
    ck_assert_uint_eq(samples, 400 * BLOCK_ROWS);

    append(store, 1, 0);
    contents = read_from(store, cursor);
    for (uint64_t i = 0; i < 2000; i++)
        append(store, 1, i);
    ck_assert_int_lt(store_read(store, &contents.cursor, &bytes, &error), 0);
    ck_assert_int_eq(error.kind, ERROR_INVALID_STATE);
    ck_assert_int_lt(store_release(store, &contents.cursor, NULL), 0);
    ck_assert_uint_eq(read_from(store, NULL).samples, 2001 * BLOCK_ROWS);
}

START_TEST(a_cursor_that_was_not_given_out_is_refused) {
    CLEANUP(store_freep) struct store *store = store_with((struct retention){0});
    struct store *other = store_with((struct retention){0});
    char texts[][STORE_CURSOR_MAX] = {"", "", "", "", "", "x", "1-1-1", "1-1-1-1-1", "-1--1"};
    struct store_cursor cursor;

    store_cursor_format(other, &(struct store_cursor){0}, texts[0]);
    store_free(other);
    store_cursor_format(store, &(struct store_cursor){.generation = 1}, texts[1]);
    store_cursor_format(store, &(struct store_cursor){.entries = 1}, texts[2]);
    store_cursor_format(store, &(struct store_cursor){.rows = 1}, texts[3]);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        ck_assert_msg(store_cursor_parse(store, texts[i], &cursor, NULL) == -EINVAL, "%s",
                      texts[i]);
}

START_TEST(a_store_reopens_as_of_its_last_header) {
    struct store *first = store_with((struct retention){0});
    CLEANUP(store_freep) struct store *store = NULL;
    int fd = dup(store_fd(first));
    char cursor[STORE_CURSOR_MAX];

    define(first, 1);
    append(first, 1, 0);
    read_to_end(first, cursor);
    append(first, 1, 1);
    define(first, 2); /* and killed before the rows that needed these */
    store_free(first);

    ck_assert_int_eq(store_reopen(fd, &quotas, &store), 0);
    ck_assert_uint_eq(store_status(store).generation, 1);
    define(store, 2);
    append(store, 2, 2);
    ck_assert_uint_eq(store_status(store).totals.samples, 3 * BLOCK_ROWS);
    ck_assert_uint_eq(read_from(store, NULL).samples, 3 * BLOCK_ROWS);
    ck_assert_uint_eq(read_from(store, cursor).first_time, BLOCK_ROWS);
}

START_TEST(a_store_of_another_version_is_refused) {
    CLEANUP(store_freep) struct store *store = store_with((struct retention){0});
    uint32_t version = STORE_VERSION + 1;
    struct store *copy;

    ck_assert_int_eq(file_pwrite_all(store_fd(store), &version, sizeof(version), 4), 0);
    ck_assert_int_eq(store_reopen(dup(store_fd(store)), &quotas, &copy), -EBADMSG);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, rows_read_back_as_they_were_written);
    tcase_add_test(tests, samples_stay_until_they_are_released);
    tcase_add_test(tests, a_flight_recorder_stays_within_its_size_and_counts_what_it_overwrote);
    tcase_add_test(tests, a_flight_recorder_keeps_its_length_of_time);
    tcase_add_test(tests, an_aggregate_keeps_each_stack_once_with_exact_sums);
    tcase_add_test(tests, a_reader_of_an_aggregate_gets_each_sample_once_or_an_error);
    tcase_add_test(tests, a_cursor_that_was_not_given_out_is_refused);
    tcase_add_test(tests, a_store_reopens_as_of_its_last_header);
    tcase_add_test(tests, a_store_of_another_version_is_refused);
}
