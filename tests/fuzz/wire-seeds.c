/* Writes first inputs into request/ and reply/, using the real encoders. */
#include "lib/base/file.h"
#include "proto/varlink.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/wire_examples.h"

#include <fcntl.h>

static struct arena arena;
static struct buffer out;
static uint64_t seed = 1;

static void save(const char *folder) {
    static unsigned number;
    CLEANUP(closep) int fd = creat(arena_printf(&arena, "%s/seed-%u", folder, number++), 0644);

    REQUIRE(fd >= 0 && file_write_all(fd, out.data, out.size) == 0);
    buffer_clear(&out);
}

static void save_reply(void) {
    out.size--;
    save("reply");
}

static void save_method(enum method method) {
    const struct method_info *info = &method_table[method];
    const void *reply = example_struct(info->reply, false, &arena, &seed);

    varlink_encode_call(&out, method, example_struct(info->request, true, &arena, &seed), true);
    varlink_encode_call(&out, METHOD_READ_COUNTS,
                        &(struct counts_request){.session = "a", .packed = true}, false);
    save("request");
    buffer_byte(&out, (uint8_t)method);
    varlink_encode_reply(&out, method, reply, false);
    save_reply();
    if (method != METHOD_READ_COUNTS)
        return;
    buffer_byte(&out, (uint8_t)method);
    varlink_encode_packed_counts(&out, reply);
    save_reply();
    buffer_byte(&out, INPUT_PACKED_COUNTS);
    schema_pack(&out, info->reply, reply);
    save("reply");
}

static void save_batch(struct decoder *decoder) {
    struct batch_envelope envelope = {.cursor = "c"};
    struct varlink_reply reply;
    struct samples_reply samples;

    samples_reply_init(&samples, true, example_events, EXAMPLE_EVENTS);
    example_define(&samples.batch);
    for (int i = 0; i < 6; i++) {
        struct example_sample example = example_sample(&seed);

        example_add(&samples.batch, &example);
    }
    buffer_byte(&out, METHOD_READ_SAMPLES);
    REQUIRE(samples_reply_write(&samples, &envelope, &out) == 0);

    char *text = arena_strdup(&arena, (char *)out.data + 1);
    save_reply();
    REQUIRE(!varlink_decode_reply(decoder, text, strlen(text), METHOD_READ_SAMPLES, &arena,
                                  &envelope, &reply));
    buffer_byte(&out, INPUT_PACKED_BATCH);
    buffer_append(&out, reply.packed.at, reply.packed.left);
    save("reply");
}

int main(void) {
    struct decoder *decoder;

    REQUIRE(decoder_new(&decoder) == 0);
    for (int round = 0; round < 4; round++) {
        for (enum method method = 0; method < METHOD_COUNT; method++)
            save_method(method);
        save_batch(decoder);
    }
    buffer_byte(&out, METHOD_OPEN);
    varlink_encode_error(&out, &(struct error){ERROR_BUSY, "Cause.", "Remedy."});
    save_reply();
    buffer_byte(&out, METHOD_OPEN);
    varlink_encode_fault(&out, FAULT_INVALID_PARAMETER, "pids");
    save_reply();
    decoder_free(decoder);
    return 0;
}
