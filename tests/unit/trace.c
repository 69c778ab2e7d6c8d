#include "lib/event/trace_format.h"
#include "tests/unit/suite.h"
#include "tests/unit/tree.h"

static const char format_text[] =
    "name: demo\nID: 7\nformat:\n"
    "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n"
    "\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n"
    "\tfield:char comm[8];\toffset:8;\tsize:8;\tsigned:0;\n"
    "\tfield:short delta;\toffset:16;\tsize:2;\tsigned:1;\n"
    "\tfield:__u8 mac[2];\toffset:18;\tsize:2;\tsigned:0;\n"
    "\tfield:__data_loc char[] path;\toffset:20;\tsize:4;\tsigned:0;\n"
    "\tfield:const char * ptr;\toffset:24;\tsize:8;\tsigned:0;\n"
    "\tfield:unsigned long call_site;\toffset:32;\tsize:8;\tsigned:0;\n"
    "\tfield:unsigned long pfn;\toffset:40;\tsize:8;\tsigned:0;\n"
    "\tfield:__rel_loc int[] values;\toffset:48;\tsize:4;\tsigned:1;\n"
    "\tfield:char rest[];\toffset:64;\tsize:0;\tsigned:0;\n\n"
    "print fmt: \"%s\", __some_helper_of_a_later_kernel(REC->comm, {{{";

enum {
    COMM,
    DELTA,
    MAC,
    PATH,
    PTR,
    CALL_SITE,
    PFN,
    VALUES,
    REST,
    FIELD_COUNT
};

static const struct {
    uint64_t common;
    char comm[8];
    int16_t delta;
    uint8_t mac[2];
    uint32_t path;
    uint64_t ptr, call_site, pfn;
    uint32_t values;
    int32_t values_data[2];
    char path_data[4];
    char rest[8];
} record = {
    .comm = {'e', 'i', 'g', 'h', 't', 'c', 'h', 'r'},
    .delta = -2,
    .mac = {0xfe, 0},
    .path = 4 << 16 | 60,
    .ptr = 0x7f0000001000,
    .call_site = 0xffffffff81000000,
    .pfn = 12,
    .values = 8 << 16,
    .values_data = {-5, 6},
    .path_data = "/ab",
    .rest = "end",
};

static struct trace_format demo_format(const char *tracepoint) {
    struct trace_format format;

    ck_assert_int_eq(trace_format_parse(&format, tracepoint, format_text), 0);
    ck_assert_uint_eq(format.field_count, FIELD_COUNT);
    return format;
}

static uint64_t number_of(const struct trace_field *field, size_t index) {
    return trace_value_number(field, trace_field_value(field, &record, sizeof(record)), index);
}

static void assert_string(const struct trace_field *field, const char *expected) {
    struct trace_value value = trace_field_value(field, &record, sizeof(record));

    ck_assert_int_eq(field->type, KPERF_FIELD_STRING);
    ck_assert_uint_eq(value.count, strlen(expected));
    ck_assert_mem_eq(value.bytes, expected, value.count);
}

static void assert_reads_the_record(const struct trace_format *format) {
    const struct trace_field *fields = format->fields;

    ck_assert_str_eq(fields[COMM].name, "comm");
    assert_string(&fields[COMM], "eightchr");
    assert_string(&fields[PATH], "/ab");
    assert_string(&fields[REST], "end");
    ck_assert_int_eq((int64_t)number_of(&fields[DELTA], 0), -2);
    ck_assert_int_eq(fields[MAC].type, KPERF_FIELD_UNSIGNED_ARRAY);
    ck_assert_uint_eq(number_of(&fields[MAC], 0), 0xfe);
    ck_assert_int_eq(fields[PTR].type, KPERF_FIELD_POINTER);
    ck_assert_uint_eq(number_of(&fields[PTR], 0), record.ptr);
    ck_assert_uint_eq(trace_field_value(&fields[VALUES], &record, sizeof(record)).count, 2);
    ck_assert_int_eq((int64_t)number_of(&fields[VALUES], 0), -5);
    ck_assert_uint_eq(number_of(&fields[VALUES], 1), 6);
    ck_assert(fields[PFN].physical && fields[CALL_SITE].may_be_address);
}

START_TEST(each_kind_of_field_is_read_before_and_after_a_snapshot) {
    CLEANUP(trace_format_deinit) struct trace_format format = demo_format("kmem/demo");
    CLEANUP(trace_format_deinit) struct trace_format copy = {0};
    struct snapshot saved = {0};

    assert_reads_the_record(&format);
    trace_format_save(&format, &saved);
    for (size_t size = 0; size <= saved.bytes.size; size++) {
        struct snapshot_reader reader = {.bytes = cursor_over(saved.bytes.data, size)};

        ck_assert_int_eq(trace_format_restore(&copy, &reader),
                         size < saved.bytes.size ? -EBADMSG : 0);
    }
    assert_reads_the_record(&copy);
    buffer_deinit(&saved.bytes);
}

START_TEST(no_record_makes_a_field_reach_outside_it) {
    CLEANUP(trace_format_deinit) struct trace_format format = demo_format("kmem/demo");
    uint64_t seed = 1;

    for (int round = 0; round < 20000; round++) {
        uint8_t raw[96];
        size_t size = test_random(&seed) % sizeof(raw);

        for (size_t i = 0; i < size; i++)
            raw[i] = (uint8_t)(i % 2 && round % 4 ? 0 : test_random(&seed) % 100);
        for (const struct trace_field *field = format.fields; field < format.fields + FIELD_COUNT;
             field++) {
            struct trace_value value = trace_field_value(field, raw, size);

            if (value.bytes < raw || value.bytes + value.count * field->element_size > raw + size)
                ck_abort_msg("round %d: %s leaves the record", round, field->name);
        }
    }
}

START_TEST(kernel_and_physical_addresses_are_told_from_other_numbers) {
    CLEANUP(trace_format_deinit) struct trace_format format = demo_format("kmem/demo");
    CLEANUP(trace_format_deinit) struct trace_format call = demo_format("syscalls/demo");
    const struct trace_field *fields = format.fields;

    ck_assert(trace_number_is_address(&fields[CALL_SITE], record.call_site));
    ck_assert(trace_number_is_address(&fields[PTR], 0xffff888000000000));
    ck_assert(trace_number_is_address(&fields[PFN], record.pfn));
    ck_assert(!trace_number_is_address(&fields[PTR], record.ptr));
    ck_assert(!trace_number_is_address(&fields[CALL_SITE], (uint64_t)-ENOENT));
    ck_assert(!trace_number_is_address(&fields[DELTA], (uint64_t)-30000));
    ck_assert(!trace_number_is_address(&call.fields[PTR], record.call_site));
}

START_TEST(a_filter_on_an_address_is_noticed) {
    CLEANUP(trace_format_deinit) struct trace_format format = demo_format("kmem/demo");

    ck_assert(trace_filter_reveals_addresses(&format, "delta==1&&(call_site>0xffffffff81000000)"));
    ck_assert(trace_filter_reveals_addresses(&format, "comm == '\"' || pfn & 1 || comm == '\"'"));
    ck_assert(trace_filter_reveals_addresses(&format, "ptr.string ~ \"a*\""));
    ck_assert(trace_filter_reveals_addresses(&format, "delta.function == schedule"));
    ck_assert(!trace_filter_reveals_addresses(&format, "delta < 0 && comm == \"ptrace\""));
    ck_assert(!trace_filter_reveals_addresses(&format, NULL));
}

START_TEST(a_format_that_cannot_be_loaded_is_explained) {
    CLEANUP(trace_format_deinit) struct trace_format format = {0};
    struct error error = {0};

    tree_new();
    ck_assert_int_eq(trace_format_load(&format, "a/good", &error), -EOPNOTSUPP);
    ck_assert_ptr_nonnull(strstr(error.remedy, "mount -t tracefs"));
    tree_write(format_text, "tracing/a/good/format");
    tree_write("nonsense", "tracing/a/bad/format");
    ck_assert_int_eq(trace_format_load(&format, "a/bad", &error), -EOPNOTSUPP);
    ck_assert_ptr_nonnull(strstr(error.cause, "cannot be understood"));
    ck_assert_int_eq(trace_format_load(&format, "a/none", &error), -EINVAL);
    ck_assert_int_eq(trace_format_load(&format, "a/good", &error), 0);
    assert_reads_the_record(&format);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, each_kind_of_field_is_read_before_and_after_a_snapshot);
    tcase_add_test(tests, no_record_makes_a_field_reach_outside_it);
    tcase_add_test(tests, kernel_and_physical_addresses_are_told_from_other_numbers);
    tcase_add_test(tests, a_filter_on_an_address_is_noticed);
    tcase_add_test(tests, a_format_that_cannot_be_loaded_is_explained);
}
