/* The SPE decoder. What it makes of each packet is held against perf in test_replay.py. */
#include "lib/perf/spe_clock.h"
#include "lib/perf/spe_decoder.h"
#include "tests/unit/suite.h"

#define RECORDS_MAX 4096

struct outcome {
    struct spe_record records[RECORDS_MAX];
    size_t count;
    uint64_t bad_packets;
};

/* Feeds the bytes in pieces of 1 to `longest` bytes. */
static void decode(struct cursor in, size_t longest, uint64_t *random, struct outcome *outcome) {
    struct spe_decoder decoder = {0};

    outcome->count = 0;
    while (in.left) {
        size_t cut = 1 + test_random(random) % longest;
        size_t size = MIN(in.left, cut);
        struct cursor piece = cursor_over(cursor_take(&in, size), size);

        while (spe_decoder_record(&decoder, &piece, &outcome->records[outcome->count]))
            outcome->count++;
    }
    outcome->bad_packets = decoder.bad_packets;
}

static bool records_equal(const struct spe_record *a, const struct spe_record *b) {
    return memcmp(a, b, offsetof(struct spe_record, has_context)) == 0;
}

START_TEST(any_bytes_decode_alike_wherever_they_are_cut) {
    static struct outcome whole, cut;
    uint64_t random = (uint64_t)_i;
    uint8_t bytes[RECORDS_MAX - 1];

    /* Zeros and extended headers are made common, since together they are alignment packets. */
    for (size_t i = 0; i < sizeof(bytes); i++) {
        uint64_t choice = test_random(&random);

        bytes[i] = (uint8_t)(choice % 8 == 0 ? 0 : choice % 8 == 1 ? 0x21 : choice >> 8);
    }
    decode(cursor_over(bytes, sizeof(bytes)), SIZE_MAX, &random, &whole);
    ck_assert(whole.count > 0 && whole.bad_packets > 0);
    for (size_t longest = 1; longest < 16; longest++) {
        decode(cursor_over(bytes, sizeof(bytes)), longest, &random, &cut);
        ck_assert_uint_eq(cut.count, whole.count);
        ck_assert_uint_eq(cut.bad_packets, whole.bad_packets);
        for (size_t i = 0; i < whole.count; i++)
            ck_assert(records_equal(&cut.records[i], &whole.records[i]));
    }
}

START_TEST(an_alignment_packet_skips_to_its_boundary) {
    static const uint8_t bytes[] = {0x01, 0x22, 0x00, 0xff, 0xff, 0xff, 0xff, 0xff, 0x98, 7, 0, 1};
    static struct outcome outcome;
    uint64_t random = 1;

    decode(cursor_over(bytes, sizeof(bytes)), SIZE_MAX, &random, &outcome);
    ck_assert_uint_eq(outcome.count, 2);
    ck_assert_uint_eq(outcome.bad_packets, 0);
    ck_assert_uint_eq(outcome.records[1].total_latency, 7);
}

START_TEST(a_record_that_lost_its_end_is_not_mixed_into_the_next) {
    static const uint8_t bytes[] = {0xb0, 1,    0, 0, 0, 0, 0, 0, 0x80, 0x98, 7,
                                    0,    0xb0, 2, 0, 0, 0, 0, 0, 0,    0x80, 1};
    static struct outcome outcome;
    uint64_t random = 1;

    decode(cursor_over(bytes, sizeof(bytes)), SIZE_MAX, &random, &outcome);
    ck_assert_uint_eq(outcome.count, 1);
    ck_assert(outcome.records[0].pc == 2 && outcome.records[0].total_latency == 0);
}

START_TEST(ticks_on_either_side_of_the_anchor_become_nanoseconds) {
    struct spe_clock clock = {.ticks = UINT64_C(1) << 55, .ns = 5000000000, .hertz = 25000000};

    ck_assert_uint_eq(spe_clock_convert(&clock, clock.ticks - 25000000), 4000000000);
    ck_assert_uint_eq(spe_clock_convert(&clock, clock.ticks + 1), 5000000040);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, any_bytes_decode_alike_wherever_they_are_cut, 0, 20);
    tcase_add_test(tests, an_alignment_packet_skips_to_its_boundary);
    tcase_add_test(tests, a_record_that_lost_its_end_is_not_mixed_into_the_next);
    tcase_add_test(tests, ticks_on_either_side_of_the_anchor_become_nanoseconds);
}
