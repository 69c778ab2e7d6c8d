/* Rings, the ordering of many, and the decoding of their records. */
#include "lib/base/thread.h"
#include "lib/perf/ordered_events.h"
#include "tests/unit/fake_ring.h"
#include "tests/unit/suite.h"

#include <sched.h>

#define RINGS_MAX 80
#define CHAIN_MAX 40

struct ring_fixture {
    struct ring rings[RINGS_MAX];
    struct id_map id_map;
    struct ordered_events ordered;
    uint64_t delivered;
};

static void fixture_init(struct ring_fixture *fixture, size_t rings, uint64_t ring_bytes) {
    struct evsel evsel = {.layout.sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_CALLCHAIN};

    *fixture = (struct ring_fixture){0};
    ck_assert_int_eq(array_push(&fixture->id_map.list, evsel), 0);
    ck_assert_int_eq(ordered_events_init(&fixture->ordered, &fixture->id_map, 7), 0);
    for (struct ring *ring = fixture->rings; ring < fixture->rings + rings; ring++) {
        ck_assert_int_eq(fake_ring_init(ring, ring_size_for(ring_bytes), 0), 0);
        ck_assert_int_eq(ordered_events_add_ring(&fixture->ordered, ring, 0, 8 * (3 + CHAIN_MAX)),
                         0);
    }
}

static void fixture_deinit(struct ring_fixture *fixture) {
    ordered_events_deinit(&fixture->ordered);
    id_map_deinit(&fixture->id_map);
    for (size_t i = 0; i < RINGS_MAX; i++)
        ring_deinit(&fixture->rings[i]);
}

/* The sample of each time has a length and content of its own. */
static bool fixture_write(struct ring_fixture *fixture, size_t ring, uint64_t time) {
    uint64_t words[2 + CHAIN_MAX] = {time, time % CHAIN_MAX};

    for (size_t i = 0; i < words[1]; i++)
        words[2 + i] = time * 1000 + i;
    return fake_ring_record(&fixture->rings[ring], PERF_RECORD_SAMPLE, 0, words, 2 + words[1]);
}

static void expect_next(void *context, const struct ordered_event *record) {
    struct ring_fixture *fixture = context;
    uint64_t time = ++fixture->delivered;
    struct perf_sample sample;

    if (record_decode_sample(&fixture->id_map.list.items->layout, record->header, &sample) < 0 ||
        sample.time != time || sample.chain_length != time % CHAIN_MAX)
        ck_abort_msg("expected the sample of time %lu, and got that of %lu", time, sample.time);
    for (size_t i = 0; i < sample.chain_length; i++)
        if (sample.chain[i] != time * 1000 + i)
            ck_abort_msg("word %zu of the sample of time %lu is %lu", i, time, sample.chain[i]);
    if (sample.chain_length &&
        record->chain_hash != hash_bytes(7, sample.chain, 8UL * sample.chain_length))
        ck_abort_msg("the sample of time %lu has another's hash", time);
}

static void fixture_drain(struct ring_fixture *fixture) {
    uint64_t limit;

    ordered_events_begin(&fixture->ordered);
    while (ordered_events_scan(&fixture->ordered, &limit))
        ordered_events_deliver(&fixture->ordered, limit, expect_next, fixture);
}

static const struct {
    size_t rings;
    uint64_t ring_bytes;
} shapes[] = {{1, 1}, {3, 1}, {4, MIB}, {RINGS_MAX, 64 * KIB}};

START_TEST(records_come_out_whole_and_in_order_of_time) {
    CLEANUP(fixture_deinit) struct ring_fixture fixture;
    uint64_t random = 1;

    fixture_init(&fixture, shapes[_i].rings, shapes[_i].ring_bytes);
    for (uint64_t time = 1; time <= 100000; time++) {
        size_t ring = test_random(&random) % shapes[_i].rings;

        while (!fixture_write(&fixture, ring, time))
            fixture_drain(&fixture);
    }
    fixture_drain(&fixture);
    ck_assert_uint_eq(fixture.delivered, 100000);
}

struct stalled_reader {
    struct ring_fixture fixture;
    size_t rings;
    uint64_t written, random;
};

/* At every 20,000th record it waits for as long as the next 25,000 take to be written. */
static void expect_next_and_stall(void *context, const struct ordered_event *record) {
    struct stalled_reader *reader = context;

    expect_next(&reader->fixture, record);
    for (int i = 0; reader->fixture.delivered % 20000 == 1 && i < 25000 && reader->written < 100000;
         i++) {
        if (!fixture_write(&reader->fixture, test_random(&reader->random) % reader->rings,
                           ++reader->written))
            ck_abort_msg("no room for the sample of time %lu", reader->written);
        ordered_events_make_room(&reader->fixture.ordered);
    }
}

START_TEST(records_that_waited_in_the_backlog_come_out_the_same) {
    struct stalled_reader reader = {.rings = shapes[_i].rings, .written = 1, .random = 3};
    struct ordered_events *ordered = &reader.fixture.ordered;
    uint64_t limit;

    fixture_init(&reader.fixture, reader.rings, shapes[_i].ring_bytes);
    ck_assert(fixture_write(&reader.fixture, 0, 1));
    while (reader.fixture.delivered < reader.written) {
        ordered_events_begin(ordered);
        while (ordered_events_scan(ordered, &limit))
            ordered_events_deliver(ordered, limit, expect_next_and_stall, &reader);
    }
    ck_assert_uint_eq(reader.fixture.delivered, 100000);
    ck_assert_uint_eq(ordered->backlog_charge.amount, 0);
    ARRAY_FOREACH (ring, &ordered->readers)
        ck_assert(!ring->overflowed && !ring->damaged);
    fixture_deinit(&reader.fixture);
}

START_TEST(the_backlog_takes_at_most_half_of_the_quota_and_then_the_ring_overflows) {
    struct quota quota = {.limit = MIB};
    CLEANUP(fixture_deinit) struct ring_fixture fixture;
    uint64_t written = 0;

    fixture_init(&fixture, 1, 1);
    fixture.ordered.backlog_charge.quota = &quota;
    for (; fixture_write(&fixture, 0, written + 1); written++)
        ordered_events_make_room(&fixture.ordered);
    ck_assert_uint_gt(quota_used(&quota), MIB / 4);
    ck_assert_uint_le(quota_used(&quota), MIB / 2);
    fixture_drain(&fixture);
    ck_assert_uint_eq(fixture.delivered, written);
    ck_assert(fixture.ordered.readers.items[0].overflowed);
    ck_assert_uint_eq(quota_used(&quota), 0);
}

#define RACED_RECORDS 200000

static void *write_all(void *context) {
    uint64_t random = 2;

    for (uint64_t time = 1; time <= RACED_RECORDS; time++)
        for (size_t ring = test_random(&random) % 8; !fixture_write(context, ring, time);)
            sched_yield();
    return NULL;
}

START_TEST(the_order_holds_while_the_rings_are_being_written) {
    CLEANUP(fixture_deinit) struct ring_fixture fixture;
    struct thread writer = {0};

    fixture_init(&fixture, 8, MIB);
    ck_assert_int_eq(thread_start(&writer, "writer", write_all, &fixture), 0);
    while (fixture.delivered < RACED_RECORDS)
        fixture_drain(&fixture);
    thread_join(&writer);
}

START_TEST(a_ring_is_called_overflowed_only_if_it_could_have_lost_a_record) {
    CLEANUP(fixture_deinit) struct ring_fixture fixture;
    uint64_t time = 1;

    fixture_init(&fixture, 1, 1);
    ck_assert(fixture_write(&fixture, 0, time++));
    fixture_drain(&fixture);
    ck_assert(!fixture.ordered.readers.items[0].overflowed);
    while (fixture_write(&fixture, 0, time))
        time++;
    fixture_drain(&fixture);
    ck_assert(fixture.ordered.readers.items[0].overflowed);
}

START_TEST(a_record_with_an_impossible_size_costs_only_what_was_in_the_ring) {
    static const uint16_t sizes[] = {0, 4, 12, 4000};
    CLEANUP(fixture_deinit) struct ring_fixture fixture;
    struct perf_event_header header = {PERF_RECORD_SAMPLE, 0, sizes[_i]};

    fixture_init(&fixture, 1, 1);
    ck_assert(fixture_write(&fixture, 0, 1));
    ck_assert(fake_ring_write(&fixture.rings[0], &header, sizeof(header)));
    ck_assert(fixture_write(&fixture, 0, 5));
    fixture_drain(&fixture);
    ck_assert(fixture.ordered.readers.items[0].damaged);
    ck_assert(fixture_write(&fixture, 0, 2));
    fixture_drain(&fixture);
    ck_assert_uint_eq(fixture.delivered, 2);
}

START_TEST(a_sample_with_every_field_is_decoded_and_no_shorter_one_is) {
    const struct record_layout layout = {
        .sample_type = (PERF_SAMPLE_STACK_USER << 1) - 1 + PERF_SAMPLE_IDENTIFIER,
        .read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID | PERF_FORMAT_TOTAL_TIME_ENABLED,
        .branch_sample_type = PERF_SAMPLE_BRANCH_HW_INDEX,
        .sample_regs_user = 0x101,
    };
    /* clang-format off */
    uint64_t words[] = {
        0, 9, 0x1234, 7 | UINT64_C(8) << 32, 500, 0, 9, 0, 1, 4000, /* up to the period */
        2, 0, 0, 0, 0, 0,                                           /* a group of two */
        2, 0xa, 0xb,
        4 | UINT64_C(0xcafe) << 32,
        1, 0, 0x10, 0x20, 0x51,
        PERF_SAMPLE_REGS_ABI_64, 0xc, 0xd,
        16, 0xe, 0, 8,
    };
    /* clang-format on */
    struct perf_event_header header = {PERF_RECORD_SAMPLE, 0, sizeof(words)};
    struct perf_sample sample;

    memcpy(words, &header, sizeof(header));
    ck_assert_int_eq(record_decode_sample(&layout, (void *)words, &sample), 0);
    ck_assert(sample.ip == 0x1234 && sample.pid == 7 && sample.tid == 8 && sample.time == 500);
    ck_assert(sample.period == 4000 && sample.chain_length == 2 && sample.chain[1] == 0xb);
    ck_assert(sample.raw_size == 4 && sample.raw[0] == 0xfe);
    ck_assert(sample.branch_count == 1 && sample.branches[0].to == 0x20);
    ck_assert(sample.branches[0].mispred && sample.branches[0].cycles == 5);
    ck_assert(sample.register_count == 2 && sample.registers[1] == 0xd);
    ck_assert(sample.stack_size == 8 && sample.stack[0] == 0xe);
    while ((header.size -= 8)) {
        memcpy(words, &header, sizeof(header));
        ck_assert_int_eq(record_decode_sample(&layout, (void *)words, &sample), -EBADMSG);
    }
}

START_TEST(a_length_that_overflows_is_refused) {
    const struct record_layout layout = {.sample_type = PERF_SAMPLE_CALLCHAIN};
    struct {
        struct perf_event_header header;
        uint64_t length, entry;
    } record = {{PERF_RECORD_SAMPLE, 0, sizeof(record)}, (UINT64_C(1) << 61) + 1, 0};
    struct perf_sample sample;

    ck_assert_int_eq(record_decode_sample(&layout, &record.header, &sample), -EBADMSG);
}

START_TEST(a_name_without_its_end_is_refused) {
    struct {
        struct perf_event_header header;
        uint32_t pid, tid;
        char name[8];
    } record = {{PERF_RECORD_COMM, 0, sizeof(record)}, 1, 1, "1234567"};
    struct record_layout layout = {0};
    struct record_sideband sideband;

    ck_assert_int_eq(record_decode_sideband(&layout, &record.header, &sideband), 0);
    ck_assert_str_eq(sideband.text, "1234567");
    record.name[7] = '8';
    ck_assert_int_eq(record_decode_sideband(&layout, &record.header, &sideband), -EBADMSG);
}

START_TEST(a_read_record_gives_its_task_counts_time_and_id) {
    const struct record_layout layout = {
        .sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
        .sample_id_all = true,
    };
    struct {
        struct perf_event_header header;
        uint32_t pid, tid;
        uint64_t counts[3], time, cpu, id;
    } record = {{PERF_RECORD_READ, 0, sizeof(record)}, 7, 8, {10, 20, 15}, 500, 1, 9};
    struct record_sideband got;

    ck_assert_int_eq(record_decode_sideband(&layout, &record.header, &got), 0);
    ck_assert(got.pid == 7 && got.tid == 8 && got.time == 500 && got.id == 9);
    ck_assert(got.read.value == 10 && got.read.enabled_ns == 20 && got.read.running_ns == 15);
    record.header.size -= 8;
    ck_assert_int_eq(record_decode_sideband(&layout, &record.header, &got), -EBADMSG);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, records_come_out_whole_and_in_order_of_time, 0, COUNT_OF(shapes));
    tcase_add_loop_test(tests, records_that_waited_in_the_backlog_come_out_the_same, 0,
                        COUNT_OF(shapes));
    tcase_add_test(tests, the_backlog_takes_at_most_half_of_the_quota_and_then_the_ring_overflows);
    tcase_add_test(tests, the_order_holds_while_the_rings_are_being_written);
    tcase_add_test(tests, a_ring_is_called_overflowed_only_if_it_could_have_lost_a_record);
    tcase_add_loop_test(tests, a_record_with_an_impossible_size_costs_only_what_was_in_the_ring, 0,
                        4);
    tcase_add_test(tests, a_sample_with_every_field_is_decoded_and_no_shorter_one_is);
    tcase_add_test(tests, a_read_record_gives_its_task_counts_time_and_id);
    tcase_add_test(tests, a_length_that_overflows_is_refused);
    tcase_add_test(tests, a_name_without_its_end_is_refused);
}
