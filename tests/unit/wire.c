/* Calls, replies and framing. */
#include "lib/base/json.h"
#include "lib/base/utf8.h"
#include "proto/frame_reader.h"
#include "proto/interface.h"
#include "proto/varlink.h"
#include "tests/unit/suite.h"
#include "tests/unit/wire_examples.h"

#include <json_c_version.h>
#include <sys/socket.h>

#define OPEN(parameters) "{\"method\":\"io.kperf.Open\",\"parameters\":{" parameters "}}"

static struct decoder *decoder;
static struct arena arena;
static struct buffer out;
static struct error error;
static struct varlink_call call;
static struct varlink_reply reply;

static void set_up(void) {
    ck_assert_int_eq(decoder_new(&decoder), 0);
}

static void tear_down(void) {
    decoder_free(decoder);
    arena_deinit(&arena);
    buffer_deinit(&out);
}

static int decode_call(const char *text) {
    return varlink_decode_call(decoder, text, strlen(text), &arena, &call, &error);
}

static int decode_reply(const void *text, enum method method, void *result) {
    return varlink_decode_reply(decoder, arena_strdup(&arena, text), strlen(text), method, &arena,
                                result, &reply);
}

/* Compares memory, so that a fault which the encoder and the decoder share cannot hide. */
static void assert_same(const struct schema *schema, const char *a, const char *b) {
    for (const struct schema_field *f = schema->fields; f < schema->fields + schema->count; f++) {
        bool list = f->flags & FIELD_LIST;
        size_t count = f->flags & FIELD_FOREIGN ? 0 : list ? field_count(f, a) : 1;

        if (list && count != field_count(f, b))
            ck_abort_msg("%s has %zu items, not %zu", f->name, field_count(f, b), count);
        for (size_t i = 0; i < count; i++) {
            const void *x = (list ? field_pointer(f, a) : a + f->offset) + i * field_size(f);
            const void *y = (list ? field_pointer(f, b) : b + f->offset) + i * field_size(f);

            if (f->type == FIELD_STRING)
                ck_assert_pstr_eq(*(char *const *)x, *(char *const *)y);
            else if (f->type == FIELD_OBJECT && *(char *const *)x)
                assert_same(f->schema, *(char *const *)x, *(char *const *)y);
            else if (memcmp(x, y, field_size(f)) != 0)
                ck_abort_msg("%s differs in %s", f->name, out.data);
        }
    }
}

START_TEST(every_call_and_reply_survives_the_round_trip) {
    uint64_t seed = 1;

    for (unsigned round = 0; round < 20 * METHOD_COUNT; round++) {
        enum method method = round % METHOD_COUNT;
        const struct method_info *info = &method_table[method];
        void *request = example_struct(info->request, true, &arena, &seed);
        void *sent = example_struct(info->reply, false, &arena, &seed);
        void *got = arena_alloc(&arena, 1, info->reply->size);

        buffer_clear(&out);
        varlink_encode_call(&out, method, request, true);
        ck_assert_int_eq(decode_call((char *)out.data), 0);
        ck_assert(call.method == method && call.more && !call.fault);
        assert_same(info->request, request, (char *)&call.request);

        buffer_clear(&out);
        varlink_encode_reply(&out, method, sent, round & 16);
        ck_assert_int_eq(decode_reply(out.data, method, got), 0);
        ck_assert_int_eq(reply.continues, !!(round & 16));
        assert_same(info->reply, sent, got);
    }
}

START_TEST(packed_counts_survive_the_round_trip) {
    const struct schema *schema = method_table[METHOD_READ_COUNTS].reply;
    uint64_t seed = 2;

    for (int round = 0; round < 200; round++) {
        void *sent = example_struct(schema, false, &arena, &seed);
        struct counts_reply got;

        buffer_clear(&out);
        varlink_encode_packed_counts(&out, sent);
        ck_assert_int_eq(decode_reply(out.data, METHOD_READ_COUNTS, &got), 0);
        assert_same(schema, sent, (char *)&got);
    }
}

/* Released clients and daemons depend on these very bytes. */
START_TEST(counts_have_the_documented_forms) {
    struct kperf_count count = {.event = "cs",
                                .status = KPERF_STATUS_NOT_COUNTED,
                                .enabled_ns = 300,
                                .cpu = 0,
                                .core = -1,
                                .numa = -1,
                                .socket = -1,
                                .pid = -1,
                                .tid = -1};
    struct counts_reply counts = {.counts = {.counts = (const struct kperf_count *[]){&count},
                                             .count = 1,
                                             .per = KPERF_PER_CPU}};

    varlink_encode_reply(&out, METHOD_READ_COUNTS, &counts, false);
    ck_assert_str_eq((char *)out.data,
                     "{\"parameters\":{\"counts\":[{\"event\":\"cs\",\"eventIndex\":0,\"status\":"
                     "\"notCounted\",\"value\":null,\"raw\":0,\"enabledNs\":300,\"runningNs\":0,"
                     "\"cpu\":0}],\"per\":\"cpu\",\"state\":\"stopped\",\"elapsedNs\":0,"
                     "\"warnings\":[]}}");
    buffer_clear(&out);
    varlink_encode_packed_counts(&out, &counts);
    ck_assert_str_eq((char *)out.data,
                     "{\"parameters\":{\"packed\":\"AQoLCgJjcxgCOKwCUAAQAg==\"}}");
}

START_TEST(a_read_of_counts_round_trips) {
    static const char *const names[] = {"a1", "", "sp ace", "é", "quo\"te", "back\\slash"};

    for (unsigned i = 0; i < COUNT_OF(names) * per_names.count; i++) {
        struct counts_request request = {names[i / per_names.count], i % per_names.count, 0, true};

        buffer_clear(&out);
        varlink_encode_call(&out, METHOD_READ_COUNTS, &request, false);
        ck_assert_int_eq(decode_call((char *)out.data), 0);
        ck_assert(call.method == METHOD_READ_COUNTS && call.request.counts.packed);
        ck_assert_str_eq(call.request.counts.session, request.session);
        ck_assert_int_eq(call.request.counts.per, request.per);
    }
}

static const struct {
    const char *text, *cause;
} malformed[] = {
    {"", "not one valid"},
    {"[]", "not one valid"},
    {"{}", "names no method"},
    {OPEN("") "{}", "not one valid"},
    {OPEN("\"start\":true,"), "not one valid"},
    {OPEN("'start':true"), "not valid JSON"},
    {OPEN("/**/"), "not one valid"},
    {OPEN("\"name\":\"a\\u0000b\""), "NUL"},
    {OPEN("\"name\\u0000\":\"a\""), "NUL"},
    {OPEN("\"name\":\"a\nb\""), "control character"},
    {OPEN("\"name\":\"\xc0\xaf\""), "UTF-8"},
    {OPEN("\"name\":\"\xed\xa0\x80\""), "UTF-8"},
    {OPEN("\"pids\":[1],\"pids\":[2]"), "repeats a key"},
    {OPEN("\"pids\":[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]"), "too deeply"},
    {"{\"method\":\"io.kperf.Open\",\"id\":1}", "key other than"},
    {"{\"method\":\"io.kperf.Open\",\"more\":1}", "wrong type"},
    {"{\"method\":\"io.kperf.Open\",\"parameters\":[]}", "wrong type"},
    {"{\"method\":\"io.kperf.Op", "inside a string"},
};

START_TEST(a_malformed_call_is_refused_with_its_cause) {
    ck_assert_int_eq(decode_call(malformed[_i].text), -EBADMSG);
    ck_assert_msg(strstr(error.cause, malformed[_i].cause), "the cause is: %s", error.cause);
    ck_assert_int_eq(decode_call(OPEN("")), 0);
}

static const struct {
    const char *text;
    enum call_fault fault;
    const char *bad_field;
} faulty[] = {
    {"{\"method\":\"io.other.Open\"}", FAULT_INTERFACE_NOT_FOUND, "io.other"},
    {"{\"method\":\"io.kperf.GetInfo\"}", FAULT_METHOD_NOT_FOUND, "io.kperf.GetInfo"},
    {"{\"method\":\"Open\"}", FAULT_METHOD_NOT_FOUND, "Open"},
    {"{\"method\":\"io.kperf.Stop\"}", FAULT_INVALID_PARAMETER, "session"},
    {"{\"method\":\"io.kperf.Watch\",\"parameters\":{\"sessions\":[]}}", FAULT_EXPECTED_MORE,
     "Watch"},
    {OPEN("\"pid\":1"), FAULT_INVALID_PARAMETER, "pid"},
    {OPEN("\"pids\":1"), FAULT_INVALID_PARAMETER, "pids"},
    {OPEN("\"pids\":[4294967297]"), FAULT_INVALID_PARAMETER, "pids"},
    {OPEN("\"pids\":[18446744073709551615]"), FAULT_INVALID_PARAMETER, "pids"},
    {OPEN("\"events\":[null]"), FAULT_INVALID_PARAMETER, "events"},
    {OPEN("\"period\":-1"), FAULT_INVALID_PARAMETER, "period"},
    {OPEN("\"period\":1.5"), FAULT_INVALID_PARAMETER, "period"},
#if JSON_C_MINOR_VERSION < 17 /* A later one refuses the whole message. */
    {OPEN("\"period\":99999999999999999999"), FAULT_INVALID_PARAMETER, "period"},
#endif
    {OPEN("\"kind\":\"tracing\""), FAULT_INVALID_PARAMETER, "kind"},
    {OPEN("\"start\":\"true\""), FAULT_INVALID_PARAMETER, "start"},
};

START_TEST(a_call_that_cannot_be_served_names_the_bad_field) {
    ck_assert_int_eq(decode_call(faulty[_i].text), 0);
    ck_assert_int_eq(call.fault, faulty[_i].fault);
    ck_assert_str_eq(call.bad_field, faulty[_i].bad_field);
}

static int decode_repeated(const char *head, const char *item, size_t count, const char *tail) {
    buffer_clear(&out);
    buffer_printf(&out, "{\"method\":\"io.kperf.Open\",\"parameters\":{%s", head);
    while (count--)
        buffer_text(&out, item);
    buffer_printf(&out, "%s}}", tail);

    int r = decode_call(buffer_cstring(&out));
    return r < 0 ? r : (int)call.fault;
}

START_TEST(requests_are_held_to_their_limits) {
    ck_assert_int_eq(decode_repeated("\"name\":\"", "x", PROTO_STRING_MAX, "\""), FAULT_NONE);
    ck_assert_int_eq(decode_repeated("\"name\":\"", "x", PROTO_STRING_MAX + 1, "\""),
                     FAULT_INVALID_PARAMETER);
    ck_assert_int_eq(decode_repeated("\"pids\":[", "1,", PROTO_LIST_MAX - 1, "1]"), FAULT_NONE);
    ck_assert_int_eq(decode_repeated("\"pids\":[", "1,", PROTO_LIST_MAX, "1]"),
                     FAULT_INVALID_PARAMETER);
    ck_assert_int_eq(decode_repeated("\"pids\":[", "{},", 1000, "1]"), -EBADMSG);
    ck_assert_int_eq(decode_repeated("", " ", PROTO_REQUEST_MAX, ""), -EBADMSG);
}

START_TEST(a_later_daemon_s_fields_and_words_do_no_harm) {
    struct counts_reply got;

    ck_assert_int_eq(
        decode_reply("{\"parameters\":{\"new\":{\"a\":[]},\"counts\":[{\"event\":\"e\",\"x\":1,"
                     "\"eventIndex\":0,\"status\":\"guessed\",\"raw\":1,\"enabledNs\":1,"
                     "\"runningNs\":1}],\"per\":\"die\",\"state\":\"running\",\"elapsedNs\":1,"
                     "\"warnings\":[]}}",
                     METHOD_READ_COUNTS, &got),
        0);
    ck_assert_int_eq(got.counts.counts[0]->status, KPERF_STATUS_NOT_COUNTED);
    ck_assert_int_eq(got.counts.counts[0]->cpu, -1);

    /* Field 15 as a number and as bytes, then elapsedNs. */
    size_t start = packed_begin(&out);
    buffer_text(&out, "\x78\x05\x7a\x02hi\x20\x09");
    packed_end(&out, start);
    buffer_text(&out, ",\"new\":1}}");
    ck_assert_int_eq(decode_reply(buffer_cstring(&out), METHOD_READ_COUNTS, &got), 0);
    ck_assert_uint_eq(got.counts.elapsed_ns, 9);
}

START_TEST(a_reply_that_lacks_what_callers_rely_on_is_refused) {
    static const char *const replies[] = {
        "{}",
        "{\"parameters\":{\"counts\":[null]}}",
        "{\"parameters\":{\"packed\":\"AQoA\"}}", /* a count with no event */
        "{\"parameters\":{\"packed\":\"Ag==\"}}", /* version 2 */
        "{\"parameters\":{\"packed\":\"A?==\"}}",
        "{\"parameters\":{\"packed\":\"AQ==",
    };
    struct counts_reply got;

    for (size_t i = 0; i < COUNT_OF(replies); i++)
        ck_assert_msg(decode_reply(replies[i], METHOD_READ_COUNTS, &got) == -EBADMSG, "took %s",
                      replies[i]);
}

START_TEST(errors_keep_their_name_cause_remedy_and_errno) {
    for (enum error_kind kind = ERROR_NONE + 1; kind < ERROR_KIND_COUNT; kind++) {
        int r = error_set(&error, kind, "Mend it.", "It is \"bad\" \xff.");

        buffer_clear(&out);
        varlink_encode_error(&out, &error);
        ck_assert_int_eq(decode_reply(out.data, METHOD_CLOSE, NULL), 0);
        ck_assert_int_eq(reply.result, r);
        ck_assert_str_eq(reply.error.name + strlen("io.kperf."), error_kind_name(kind));
        ck_assert_str_eq(reply.error.cause, "It is \"bad\" \uFFFD.");
        ck_assert_str_eq(reply.error.remedy, "Mend it.");
    }
    buffer_clear(&out);
    varlink_encode_fault(&out, FAULT_INVALID_PARAMETER, "%s");
    ck_assert_int_eq(decode_reply(out.data, METHOD_CLOSE, NULL), 0);
    ck_assert_int_eq(reply.result, -EINVAL);
    ck_assert_ptr_nonnull(strstr(reply.error.cause, "'%s'"));
}

START_TEST(any_bytes_make_a_string_that_the_strict_decoder_takes) {
    uint64_t seed = 3;

    for (int round = 0; round < 2000; round++) {
        uint8_t bytes[12];

        for (size_t i = 0; i < sizeof(bytes); i++)
            bytes[i] = (uint8_t)(test_random(&seed) | (round & 1 ? 0x80 : 0));
        buffer_clear(&out);
        buffer_text(&out, "{\"method\":\"io.kperf.Open\",\"parameters\":{\"name\":");
        json_bytes(&out, NULL, bytes, sizeof(bytes));
        buffer_text(&out, "}}");
        ck_assert_int_eq(decode_call(buffer_cstring(&out)), 0);
        ck_assert_str_eq(call.request.open.name, utf8_copy(&arena, bytes, sizeof(bytes)));
    }
}

START_TEST(base64_is_the_standard_one) {
    static const char *const pairs[][2] = {
        {"", ""}, {"f", "Zg=="}, {"fo", "Zm8="}, {"foobar", "Zm9vYmFy"}, {"\xfb\xff\xbf", "+/+/"}};

    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        buffer_clear(&out);
        buffer_text(&out, pairs[i][0]);
        base64_encode_tail(&out, 0);
        ck_assert_str_eq(buffer_cstring(&out), pairs[i][1]);
        ck_assert_int_eq(base64_decode(out.data, out.size), (ssize_t)strlen(pairs[i][0]));
        ck_assert_mem_eq(out.data, pairs[i][0], strlen(pairs[i][0]));
    }
}

START_TEST(messages_are_found_wherever_the_stream_is_cut) {
    static const char stream[] = "one\0\0three\0"
                                 "7 bytes\0"
                                 "8 bytes!";

    for (size_t piece = 1; piece < sizeof(stream); piece++) {
        CLEANUP(frame_reader_deinit) struct frame_reader input = {0};
        int fds[2], r = 0;
        char *text;
        size_t size;

        ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
        buffer_clear(&out);
        for (size_t at = 0; r == 0 && at < sizeof(stream); at += piece) {
            ck_assert_int_gt(write(fds[1], stream + at, MIN(piece, sizeof(stream) - at)), 0);
            while (r == 0 && frame_reader_fill(&input, fds[0], 7) > 0)
                while ((r = frame_reader_next(&input, 7, &text, &size)) > 0)
                    buffer_printf(&out, "<%s>", text);
        }
        ck_assert_str_eq(buffer_cstring(&out), "<one><><three><7 bytes>");
        ck_assert_int_eq(r, -EMSGSIZE);
        close(fds[0]);
        close(fds[1]);
    }
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, every_call_and_reply_survives_the_round_trip);
    tcase_add_test(tests, packed_counts_survive_the_round_trip);
    tcase_add_test(tests, counts_have_the_documented_forms);
    tcase_add_test(tests, a_read_of_counts_round_trips);
    tcase_add_loop_test(tests, a_malformed_call_is_refused_with_its_cause, 0, COUNT_OF(malformed));
    tcase_add_loop_test(tests, a_call_that_cannot_be_served_names_the_bad_field, 0,
                        COUNT_OF(faulty));
    tcase_add_test(tests, requests_are_held_to_their_limits);
    tcase_add_test(tests, a_later_daemon_s_fields_and_words_do_no_harm);
    tcase_add_test(tests, a_reply_that_lacks_what_callers_rely_on_is_refused);
    tcase_add_test(tests, errors_keep_their_name_cause_remedy_and_errno);
    tcase_add_test(tests, any_bytes_make_a_string_that_the_strict_decoder_takes);
    tcase_add_test(tests, base64_is_the_standard_one);
    tcase_add_test(tests, messages_are_found_wherever_the_stream_is_cut);
}
