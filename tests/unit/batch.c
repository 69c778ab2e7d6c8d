/* Batches of samples, plain and packed. */
#include "lib/profile/batch_decoder.h"
#include "proto/varlink.h"
#include "tests/unit/suite.h"
#include "tests/unit/wire_examples.h"

#include <json.h>

static struct decoder *decoder;
static struct samples_reply samples;
static struct batch_encoder *const batch = &samples.batch;
static struct batch_decoder *batch_decoder;
static struct arena arena;
static struct buffer out;
static struct varlink_reply reply;
static const struct kperf_sample *sample;

static void set_up(void) {
    ck_assert_int_eq(decoder_new(&decoder), 0);
    samples_reply_init(&samples, true, example_events, EXAMPLE_EVENTS);
    ck_assert_int_eq(batch_decoder_new(example_events, EXAMPLE_EVENTS, &batch_decoder), 0);
}

static void tear_down(void) {
    decoder_free(decoder);
    samples_reply_deinit(&samples);
    batch_decoder_free(batch_decoder);
    arena_deinit(&arena);
    buffer_deinit(&out);
}

static void use_plain_form(void) {
    samples_reply_deinit(&samples);
    samples_reply_init(&samples, false, example_events, EXAMPLE_EVENTS);
}

static void finish(uint32_t generation) {
    struct batch_envelope envelope = {.generation = generation, .cursor = "c", .end = true};
    size_t bound = samples_reply_size(&samples);

    buffer_clear(&out);
    ck_assert_int_eq(samples_reply_write(&samples, &envelope, &out), 0);
    ck_assert_uint_le(out.size, bound);
}

static int deliver(uint32_t generation) {
    struct batch_envelope envelope;

    finish(generation);
    ck_assert_int_eq(varlink_decode_reply(decoder, (char *)out.data, out.size - 1,
                                          METHOD_READ_SAMPLES, &arena, &envelope, &reply),
                     0);
    ck_assert_str_eq(envelope.cursor, "c");
    return batch_decoder_load(batch_decoder, envelope.generation, reply.packed);
}

static void assert_fields(const struct example_sample *example) {
    ck_assert_uint_eq(sample->field_count, 6);
    ck_assert_uint_eq(sample->fields[0]->number, example->numbers[0]);
    ck_assert_uint_eq(sample->fields[1]->number, example->numbers[1]);
    ck_assert_int_eq(sample->fields[2]->hidden, example->hidden);
    ck_assert_uint_eq(sample->fields[2]->number, example->hidden ? 0 : example->numbers[2]);
    ck_assert_str_eq(sample->fields[3]->string, "a\uFFFD\"");
    ck_assert_mem_eq(sample->fields[4]->elements, example->numbers, sizeof(example->numbers));
    ck_assert_uint_eq(sample->fields[5]->length, 0);
}

static void assert_sample(const struct example_sample *example) {
    const struct sample *sent = &example->sample;
    const struct kperf_stack *stack = sample->stack;

    ck_assert(sample->kind == sent->kind && sample->cut == sent->truncated &&
              sample->cpu == sent->cpu);
    ck_assert(sample->time == sent->time && sample->period == sent->period && sample->count == 1);
    ck_assert(sample->pid == 7 && sample->tid == (int32_t)sent->task);
    ck_assert_ptr_eq(sample->event,
                     sent->kind < KPERF_SAMPLE_SWITCH_IN ? example_events[sent->event] : NULL);
    for (uint32_t id = sent->stack; id; id /= 2, stack = stack->caller) {
        ck_assert_str_eq(stack->frame->name, arena_printf(&arena, "name-%u", id));
        ck_assert(stack->frame->address == -(uint64_t)id && stack->frame->line == id);
        ck_assert_int_eq((int)stack->depth, 32 - __builtin_clz(id));
    }
    ck_assert(!stack && !sample->spe == !example->has_spe);
    ck_assert(!sample->spe ||
              (sample->spe->source == -1 && sample->spe->virtual_address == example->numbers[0]));
    ck_assert_uint_eq(sample->branch_count, example->branch_count);
    for (size_t i = 0; i < example->branch_count; i++)
        ck_assert(sample->branches[i]->from->id == example->branches[i].from &&
                  sample->branches[i]->to_address == example->numbers[i]);
    if (sent->event == 1)
        assert_fields(example);
}

/* Often much like the previous one, so that columns have runs. */
static struct example_sample next_example(uint64_t *seed, const struct example_sample *previous) {
    struct example_sample example =
        previous && test_random(seed) % 4 ? *previous : example_sample(seed);

    example.sample.time += test_random(seed) % 2;
    example.sample.truncated ^= test_random(seed) % 8 == 0;
    return example;
}

START_TEST(samples_survive_the_round_trip_across_batches) {
    uint64_t writing = 1, reading = 1;

    example_define(batch);
    for (int count = 0; count < 40; count++) {
        struct example_sample example;

        for (int i = 0; i < count; i++) {
            example = next_example(&writing, i ? &example : NULL);
            example_add(batch, &example);
        }
        ck_assert_int_eq(deliver(1), 0);
        for (int i = 0; i < count; i++) {
            example = next_example(&reading, i ? &example : NULL);
            ck_assert_int_eq(batch_decoder_next(batch_decoder, &sample), 1);
            assert_sample(&example);
        }
        ck_assert_int_eq(batch_decoder_next(batch_decoder, &sample), 0);
    }
}

static void add_small_example(void) {
    struct example_sample example = {
        .sample = {.time = 1000, .task = 1, .cpu = -1, .count = 1},
        .numbers = {UINT64_MAX, UINT64_MAX, 0xab},
    };

    batch_add_string(batch, 1, "sh", 2);
    batch_add_task(batch, 1, &(struct sample_task){.pid = 5, .tid = 6, .comm = 1});
    example_add(batch, &example);
    example.sample.time += 3;
    example.sample.event = 1;
    example_add(batch, &example);
}

START_TEST(the_plain_form_is_columns_of_json) {
    use_plain_form();
    add_small_example();
    finish(1);
    ck_assert_str_eq(
        (char *)out.data,
        "{\"parameters\":{\"strings\":{\"first\":1,\"text\":[\"sh\"]},"
        "\"tasks\":{\"first\":1,\"pid\":[5],\"tid\":[6],\"comm\":[1],\"cgroup\":[0]},"
        "\"samples\":{\"kind\":[\"event\",\"event\"],\"cut\":[false,false],\"time\":[1000,1003],"
        "\"task\":[1,1],\"cpu\":[-1,-1],\"event\":[0,1],\"stack\":[0,0],\"count\":[1,1],"
        "\"period\":[0,0],\"branchCount\":[0,0],\"hasSpe\":[false,false],\"fieldCount\":[0,6],"
        "\"fields\":[{},{\"fd\":-1,\"count\":18446744073709551615,\"buf\":\"0xab\","
        "\"path\":\"a\uFFFD\\\"\",\"deltas\":[-1,-1,171],\"bytes\":[]}]},"
        "\"generation\":1,\"cursor\":\"c\",\"end\":true,\"state\":\"stopped\"}}");
}

/* Written out from docs/protocol.md, with a table and a column that a later release might add. */
START_TEST(the_packed_form_is_as_documented_and_can_grow) {
    /* clang-format off */
    static const uint8_t payload[] = {
        99, 0, 1, 1,  2, 7, 7,
        0, 1, 1, 1,   3, 2, 's', 'h',
        3, 1, 1, 5,   1, 10,  1, 12,  1, 2,  2, 0, 1,  1, 42,
        4, 0, 3, 13,  4, 0, 1, 18, 17,  2, 0, 3,  3, 100, 2, 2,  3, 2, 0, 2,  3, 1, 0, 2,  2, 0, 3,
                      2, 0, 3,  3, 2, 0, 2,  2, 0, 3,  2, 0, 3,  2, 0, 3,  2, 0, 3,  0,
    };
    /* clang-format on */

    ck_assert_int_eq(batch_decoder_load(batch_decoder, 1, cursor_over(payload, sizeof(payload))),
                     0);
    /* The second sample is of kind 9, which is unknown. */
    for (uint64_t time = 50; time <= 52; time += 2) {
        ck_assert_int_eq(batch_decoder_next(batch_decoder, &sample), 1);
        ck_assert_uint_eq(sample->time, time);
        ck_assert(sample->pid == 5 && sample->tid == 6 && sample->cpu == -1 && sample->count == 1);
        ck_assert_str_eq(sample->comm, "sh");
    }
    ck_assert_int_eq(batch_decoder_next(batch_decoder, &sample), 0);
}

START_TEST(a_batch_filled_to_the_limit_fits_in_a_reply) {
    uint64_t seed = 4;
    size_t count = 0;

    if (_i == 0)
        use_plain_form();
    example_define(batch);
    for (; samples_reply_size(&samples) < PROTO_REPLY_MAX - 4 * KIB; count++) {
        struct example_sample example = _i < 2 ? example_sample(&seed) : (struct example_sample){0};

        example_add(batch, &example);
    }
    if (_i == 0) {
        finish(1);

        struct json_object *json = json_tokener_parse((char *)out.data), *times = NULL;
        ck_assert_int_eq(json_pointer_get(json, "/parameters/samples/time", &times), 0);
        ck_assert_uint_eq(json_object_array_length(times), count);
        json_object_put(json);
        return;
    }
    ck_assert_int_eq(deliver(1), 0);
    while (batch_decoder_next(batch_decoder, &sample) > 0)
        count--;
    ck_assert_uint_eq(count, 0);
}

START_TEST(definitions_may_repeat_but_last_only_for_their_generation) {
    for (int round = 0; round < 2; round++) {
        add_small_example();
        ck_assert_int_eq(deliver(1), 0);
        ck_assert_int_eq(batch_decoder_next(batch_decoder, &sample), 1);
    }
    batch_add_sample(batch, &(struct sample){.task = 1});
    ck_assert_int_eq(deliver(2), 0);
    ck_assert_int_eq(batch_decoder_next(batch_decoder, &sample), -EBADMSG);
}

START_TEST(the_interface_describes_every_column_as_it_is_encoded) {
    const struct batch_layout *layout = &batch_layouts[_i];

    ck_assert_uint_eq(table_schemas[_i].count, layout->columns);
    ck_assert_uint_le(layout->columns, COLUMNS_MAX);
    for (size_t i = 0; layout->members && i < layout->columns; i++)
        ck_assert_uint_eq(field_size(&table_schemas[_i].fields[i]), layout->members[i].size);
}

START_TEST(a_field_that_the_event_lacks_is_refused) {
    use_plain_form();
    batch_add_sample(batch, &(struct sample){0});
    batch_add_number(batch, 1);
    ck_assert_int_eq(samples_reply_write(&samples, &(struct batch_envelope){0}, &out), -EINVAL);
}

START_TEST(a_gap_or_a_loop_in_the_definitions_is_refused) {
    batch_add_string(batch, 2, "x", 1);
    ck_assert_int_eq(deliver(1), -EBADMSG);
    batch_add_frame(batch, 1, &(struct frame){.inlined_in = 1});
    ck_assert_int_eq(deliver(2), -EBADMSG);
    batch_add_frame(batch, 1, &(struct frame){0});
    batch_add_stack(batch, 1, &(struct stack_node){1, 1});
    ck_assert_int_eq(deliver(3), -EBADMSG);
}

START_TEST(damaged_payloads_are_refused_or_give_sound_samples) {
    uint64_t seed = 5;
    int refused = 0;

    example_define(batch);
    for (int i = 0; i < 30; i++) {
        struct example_sample example = example_sample(&seed);

        example_add(batch, &example);
    }
    ck_assert_int_eq(deliver(0), 0);
    for (uint32_t round = 1; round <= 3000; round++) {
        size_t size = round % 8 ? reply.packed.left : 1 + test_random(&seed) % reply.packed.left;
        CLEANUP(freep) uint8_t *copy = memcpy(malloc(size), reply.packed.at, size);

        copy[test_random(&seed) % size] = (uint8_t)test_random(&seed);

        int r = batch_decoder_load(batch_decoder, round, cursor_over(copy, size));
        while (r >= 0 && (r = batch_decoder_next(batch_decoder, &sample)) > 0)
            for (const struct kperf_stack *stack = sample->stack; stack; stack = stack->caller)
                if (!stack->frame->name || stack->depth > EXAMPLE_DEFINITIONS)
                    ck_abort_msg("round %u gave a broken stack", round);
        refused += r == -EBADMSG;
    }
    ck_assert_int_gt(refused, 500);
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, samples_survive_the_round_trip_across_batches);
    tcase_add_test(tests, the_plain_form_is_columns_of_json);
    tcase_add_test(tests, the_packed_form_is_as_documented_and_can_grow);
    tcase_add_loop_test(tests, a_batch_filled_to_the_limit_fits_in_a_reply, 0, 3);
    tcase_add_test(tests, definitions_may_repeat_but_last_only_for_their_generation);
    tcase_add_loop_test(tests, the_interface_describes_every_column_as_it_is_encoded, 0,
                        TABLE_COUNT);
    tcase_add_test(tests, a_field_that_the_event_lacks_is_refused);
    tcase_add_test(tests, a_gap_or_a_loop_in_the_definitions_is_refused);
    tcase_add_test(tests, damaged_payloads_are_refused_or_give_sound_samples);
}
