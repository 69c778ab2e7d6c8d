/* A client's bytes, through a socket, the framing and the call decoder. */
#include "proto/frame_reader.h"
#include "proto/varlink.h"
#include "tests/fuzz/fuzz.h"

#include <sys/socket.h>

#define MESSAGE_MAX 3000 /* within the fuzzer's reach, unlike the real limit */

static struct decoder *decoder;
static int fds[2];

/* Whatever is accepted must mean the same once it has been written out again. */
static void check_stable(const struct varlink_call *call, struct arena *arena) {
    CLEANUP(buffer_deinit) struct buffer first = {0};
    CLEANUP(buffer_deinit) struct buffer second = {0};
    struct varlink_call again;

    varlink_encode_call(&first, call->method, &call->request, call->more);
    REQUIRE(!varlink_decode_call(decoder, (char *)first.data, first.size - 1, arena, &again, NULL));
    REQUIRE(again.fault == FAULT_NONE);
    varlink_encode_call(&second, again.method, &again.request, again.more);
    REQUIRE(strcmp((char *)first.data, (char *)second.data) == 0);
}

static void serve(const char *text, size_t size) {
    CLEANUP(arena_deinit) struct arena arena = {0};
    CLEANUP(buffer_deinit) struct buffer out = {0};
    struct error error = {0};
    struct varlink_call call;
    struct varlink_reply reply;

    REQUIRE(strlen(text) == size && size <= MESSAGE_MAX);
    if (varlink_decode_call(decoder, text, size, &arena, &call, &error) < 0) {
        varlink_encode_error(&out, &error);
    } else if (call.fault) {
        varlink_encode_fault(&out, call.fault, call.bad_field);
    } else {
        check_stable(&call, &arena);
        return;
    }
    REQUIRE(!varlink_decode_reply(decoder, (char *)out.data, out.size - 1, METHOD_CLOSE, &arena,
                                  NULL, &reply));
    REQUIRE(reply.result < 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CLEANUP(frame_reader_deinit) struct frame_reader input = {0};
    size_t piece = size / (1 + size % 3) + 1;
    char *text, rest[4096];
    size_t length;
    int r = 0;

    if (!decoder)
        REQUIRE(!decoder_new(&decoder) &&
                !socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
    for (size_t at = 0; r == 0 && at < size; at += piece) {
        REQUIRE(write(fds[1], data + at, MIN(piece, size - at)) > 0);
        while (r == 0 && frame_reader_fill(&input, fds[0], MESSAGE_MAX) > 0)
            while ((r = frame_reader_next(&input, MESSAGE_MAX, &text, &length)) > 0)
                serve(text, length);
    }
    while (r < 0 && read(fds[0], rest, sizeof(rest)) > 0)
        continue;
    return 0;
}
