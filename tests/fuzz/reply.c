/* A daemon's bytes, through the client's decoders. All that they hand out is then read. */
#include "lib/profile/batch_decoder.h"
#include "proto/varlink.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/wire_examples.h"

/* A few bytes can hold a run of many samples, and walking it shows nothing new. */
#define SAMPLES_MAX 300

static volatile size_t sink;

static void touch_frame(const struct kperf_frame *frame) {
    REQUIRE(frame->kind <= KPERF_FRAME_RUNTIME);
    REQUIRE(!frame->inlined_in || frame->inlined_in->id < frame->id);
    sink += strlen(frame->name) + strlen(frame->module) + (frame->file ? strlen(frame->file) : 0);
}

static void touch_sample(const struct kperf_sample *sample) {
    REQUIRE(sample->event || sample->kind >= KPERF_SAMPLE_SWITCH_IN);
    sink += strlen(sample->comm) + (sample->spe ? sample->spe->events : 0);
    for (const struct kperf_stack *stack = sample->stack; stack; stack = stack->caller) {
        REQUIRE(stack->depth == (stack->caller ? stack->caller->depth : 0) + 1);
        touch_frame(stack->frame);
    }
    for (size_t i = 0; i < sample->branch_count; i++)
        if (sample->branches[i]->from)
            touch_frame(sample->branches[i]->from);
    for (size_t i = 0; i < sample->field_count; i++) {
        const struct kperf_field *field = sample->fields[i];

        if (field->info->type == KPERF_FIELD_STRING)
            REQUIRE(field->hidden || strlen(field->string) == field->length);
        else if (field->length)
            sink += field->elements[field->length - 1];
    }
}

static void read_batch(struct cursor payload) {
    const struct kperf_sample *sample;
    struct batch_decoder *batch_decoder;

    REQUIRE(batch_decoder_new(example_events, EXAMPLE_EVENTS, &batch_decoder) == 0);
    for (int pass = 0; pass < 2 && batch_decoder_load(batch_decoder, 1, payload) == 0; pass++)
        for (int i = 0; i < SAMPLES_MAX && batch_decoder_next(batch_decoder, &sample) > 0; i++)
            touch_sample(sample);
    batch_decoder_free(batch_decoder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct decoder *decoder;
    CLEANUP(arena_deinit) struct arena arena = {0};
    CLEANUP(buffer_deinit) struct buffer out = {0};
    struct cursor in = cursor_over(data, size);
    uint64_t choice = cursor_varint(&in);
    enum method method = choice == INPUT_PACKED_COUNTS ? METHOD_READ_COUNTS : choice % METHOD_COUNT;
    const struct schema *schema = method_table[method].reply;
    CLEANUP(freep) void *result = calloc(1, schema->size + 1);
    CLEANUP(freep) char *text = calloc(1, in.left + 1);
    struct varlink_reply reply = {0};
    int r = 0;

    REQUIRE(decoder || decoder_new(&decoder) == 0);
    if (choice == INPUT_PACKED_BATCH) {
        read_batch(in);
        return 0;
    }
    if (choice == INPUT_PACKED_COUNTS) {
        r = schema_unpack(in, schema, &arena, result);
    } else {
        size = in.left;
        cursor_copy(&in, text, size);
        r = varlink_decode_reply(decoder, text, size, method, &arena, result, &reply);
    }
    if (r == 0 && reply.result < 0)
        sink += strlen(reply.error.name) + strlen(reply.error.cause) + strlen(reply.error.remedy);
    else if (r == 0 && method == METHOD_READ_SAMPLES)
        read_batch(reply.packed);
    else if (r == 0)
        varlink_encode_reply(&out, method, result, false);
    return 0;
}
