/* Branch stacks and Arm SPE on a made-up machine: the attrs asked for, and the samples that result.
 */
#include "tests/unit/rig.h"
#include "tests/unit/suite.h"
#include "tests/unit/tree.h"

#define USER_RIGHTS (RIGHT_OWN | RIGHT_SYSTEM_SAMPLE)
#define FIRST RIG_PID
#define SECOND (RIG_PID + 1)
#define TEXT 0x10000
#define SPE_TYPE 11

#define LIST(...) \
    { (const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *) }

static const struct {
    const char *filter;
    uint64_t type;
    enum error_kind error;
} filters[] = {
    {"any", PERF_SAMPLE_BRANCH_ANY, ERROR_NONE},
    {"u", PERF_SAMPLE_BRANCH_ANY | PERF_SAMPLE_BRANCH_USER, ERROR_NONE},
    {"ANY_CALL,any_ret", PERF_SAMPLE_BRANCH_ANY_CALL | PERF_SAMPLE_BRANCH_ANY_RETURN, ERROR_NONE},
    {"cond,k", 0, ERROR_PERMISSION_DENIED},
    {"hv", 0, ERROR_PERMISSION_DENIED},
    {"any,,u", 0, ERROR_INVALID_ARGUMENT},
    {"calls", 0, ERROR_INVALID_ARGUMENT},
};

START_TEST(branch_filters_become_the_attr_or_are_refused) {
    rig_init(USER_RIGHTS);
    ck_assert_int_eq(rig_open(NULL, (struct open_request){.branch_filter = filters[_i].filter}),
                     filters[_i].error);
    if (filters[_i].error)
        return;

    const struct perf_event_attr *attr = &rig_spec(0)->request.attr;

    ck_assert_uint_eq(attr->branch_sample_type, filters[_i].type);
    ck_assert(attr->sample_type & PERF_SAMPLE_BRANCH_STACK && attr->exclude_kernel);
    ck_assert_uint_ge(rig.rings.items[0].size, 2 * MIB);
}

START_TEST(branches_without_the_hardware_are_explained) {
    rig_init(USER_RIGHTS);
    rig.lacks_pmu = true;
    ck_assert_int_eq(
        rig_open(_i ? "cpu-clock:u" : NULL, (struct open_request){.branch_filter = ""}),
        ERROR_UNSUPPORTED);
    ck_assert_ptr_nonnull(strstr(rig.error.remedy, "LBR"));
}

static struct buffer seen;

static void see_branches(const struct kperf_sample *sample) {
    for (size_t i = 0; i < sample->branch_count; i++) {
        const struct kperf_branch *branch = sample->branches[i];

        buffer_printf(&seen, "%s %lx > %s %lx %u%s%s\n", branch->from ? branch->from->name : "-",
                      branch->from_address, branch->to ? branch->to->name : "-", branch->to_address,
                      branch->cycles, branch->mispredicted ? "M" : "",
                      branch->predicted ? "P" : "");
    }
}

static void expect_seen(unsigned rights, void (*see)(const struct kperf_sample *),
                        const char *text) {
    buffer_clear(&seen);
    rig_read(rights, false, see);
    ck_assert_str_eq(buffer_cstring(&seen), text);
}

START_TEST(both_ends_of_a_branch_are_named_and_kernel_addresses_need_their_right) {
    const struct perf_branch_entry branches[] = {
        {.from = TEXT + 0x100, .to = TEXT + 0x200, .mispred = 1, .cycles = 65535},
        {.from = RIG_KERNEL_TEXT, .to = TEXT, .predicted = 1, .cycles = 3},
        {0},
    };

    rig_init(RIGHTS_ALL);
    /* Inlined frames have ids too, so those in a row have to be renumbered. */
    ck_assert_int_eq(rig_open(NULL, (struct open_request){.branch_filter = "any", .lines = true}),
                     ERROR_NONE);
    rig_map(0, FIRST, TEXT, 2 * TEXT, "/a");
    rig_sample(0, FIRST, .user = {TEXT}, .branches = branches, .branch_count = 3);
    expect_seen(RIGHTS_ALL, see_branches,
                "/a@1 10100 > /a@2 10200 65535M\n"
                "kernel_function ffffffff81000000 > /a@0 10000 3P\n- 0 > - 0 0\n");
    expect_seen(USER_RIGHTS, see_branches,
                "/a@1 10100 > /a@2 10200 65535M\n[kernel] 0 > /a@0 10000 3P\n- 0 > - 0 0\n");
}

/* The bits are not where the driver has them, to show that they are read from sysfs. */
static void rig_init_spe(unsigned rights) {
    rig_init(rights);
    rig.exclusive_type = SPE_TYPE;
    tree_add_pmu("arm_spe_0", SPE_TYPE,
                 "cpumask 0-1\ncaps/min_interval 1024\nformat/ts_enable config:4\n"
                 "format/pa_enable config:5\nformat/pct_enable config:6\nformat/jitter config:20\n"
                 "format/branch_filter config:40\nformat/load_filter config:41\n"
                 "format/store_filter config:42\nformat/event_filter config2:0-63\n"
                 "format/min_latency config1:4-15\n");
}

START_TEST(spe_options_go_where_sysfs_says) {
    rig_init_spe(RIGHTS_ALL);
    ck_assert_int_eq(
        rig_open(NULL,
                 (struct open_request){
                     .kind = KPERF_KIND_SPE,
                     .period = 2048,
                     .spe_flags = LIST("timestamps", "physical-addresses", "physical-timestamps",
                                       "jitter", "loads", "branches", "retired", "tlb-walk", "k"),
                     .spe_min_latency = 0x21,
                 }),
        ERROR_NONE);

    const struct perf_event_attr *attr = &rig_spec(0)->request.attr;

    ck_assert(attr->type == SPE_TYPE && attr->sample_period == 2048 && !attr->freq);
    ck_assert_uint_eq(attr->config, 0x30000100070);
    ck_assert_uint_eq(attr->config1, 0x210);
    ck_assert_uint_eq(attr->config2, 0x22);
    ck_assert(attr->exclude_user && !attr->exclude_kernel);
    ck_assert(rig.rings.items[0].aux_size >= MIB && !rig.rings.items[2].aux);
}

START_TEST(spe_is_refused_with_the_reason) {
    const struct {
        struct open_request request;
        enum error_kind error;
        const char *cause;
    } cases[] = {
        {{.spe_flags = LIST("physical-addresses")}, ERROR_PERMISSION_DENIED, "addresses"},
        {{.spe_flags = LIST("k")}, ERROR_PERMISSION_DENIED, "kernel"},
        {{.spe_flags = LIST("load")}, ERROR_INVALID_ARGUMENT, "'load'"},
        {{.spe_min_latency = 4096}, ERROR_INVALID_ARGUMENT, "min_latency"},
        {{.period = 512}, ERROR_INVALID_RATE, "1024"},
        {{.frequency = 99}, ERROR_INVALID_ARGUMENT, "frequency"},
    };

    rig_init_spe(USER_RIGHTS);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct open_request request = cases[i].request;

        request.kind = KPERF_KIND_SPE;
        ck_assert_int_eq(rig_open(NULL, request), cases[i].error);
        ck_assert_msg(strstr(rig.error.cause, cases[i].cause), "%s", rig.error.cause);
    }
    tree_remove("bus/event_source/devices/arm_spe_0");
    ck_assert_int_eq(rig_open(NULL, (struct open_request){.kind = KPERF_KIND_SPE}),
                     ERROR_UNSUPPORTED);
    ck_assert_ptr_nonnull(strstr(rig.error.cause, "no Arm SPE"));
}

/* So that it never stands in the way of another session, on other tasks or CPUs. */
START_TEST(an_spe_ring_belongs_to_the_sessions_own_event) {
    rig_init_spe(USER_RIGHTS);
    if (_i) {
        rig.ctx.target.kind = TARGET_CGROUPS;
        ck_assert_int_eq(array_push(&rig.ctx.target.cgroups, (struct target_cgroup){.fd = -1}), 0);
    }
    ck_assert_int_eq(rig_open(NULL, (struct open_request){.kind = KPERF_KIND_SPE}), ERROR_NONE);
    ARRAY_FOREACH (event, &rig.events)
        ck_assert_int_ne(event->request.pid, 0);
    ck_assert_uint_eq(rig_spec(0)->request.attr.aux_watermark, rig.rings.items[0].aux_size / 4);
    ck_assert_uint_eq(quota_used(rig.engine.sample_rate), 1000);
}

START_TEST(spe_on_two_cgroups_is_refused_with_the_reason) {
    rig_init_spe(USER_RIGHTS);
    rig.ctx.target.kind = TARGET_CGROUPS;
    for (int i = 0; i < 2; i++)
        ck_assert_int_eq(array_push(&rig.ctx.target.cgroups, (struct target_cgroup){.fd = -1}), 0);
    ck_assert_int_eq(rig_open(NULL, (struct open_request){.kind = KPERF_KIND_SPE}),
                     ERROR_INVALID_ARGUMENT);
    ck_assert_ptr_nonnull(strstr(rig.error.remedy, "one cgroup"));
}

static void begin_spe(unsigned rights) {
    rig_init_spe(rights);
    ck_assert_int_eq(rig_open(NULL, (struct open_request){.kind = KPERF_KIND_SPE, .ring_bytes = 1}),
                     ERROR_NONE);
    rig_exec(0, FIRST, "first");
    rig_map(0, FIRST, TEXT, 2 * TEXT, "/a");
    rig_exec(0, SECOND, "second");
    rig_map(0, SECOND, TEXT, 2 * TEXT, "/b");
}

static void put_packet(struct buffer *out, uint8_t header, uint64_t payload) {
    buffer_byte(out, header);
    buffer_append(out, &payload, (size_t)1 << (header >> 4 & 3));
}

/* A load at the present time, which then moves on. */
static void put_load(struct buffer *out, uint64_t address, int32_t context) {
    put_packet(out, 0xb0, TEXT | UINT64_C(1) << 63);
    if (context)
        put_packet(out, 0x64, (uint32_t)context);
    put_packet(out, 0x49, 0);
    put_packet(out, 0x52, 0xa);
    put_packet(out, 0x98, 300);
    put_packet(out, 0xb2, address);
    put_packet(out, 0xb3, 0x8000000012345000);
    put_packet(out, 0x71, (rig.time + 50) / RIG_TICK_NS);
    rig.time += 100;
}

static void write_chunk(int32_t pid, const uint8_t *bytes, size_t size, uint64_t flags) {
    const struct ring *ring = &rig.rings.items[0];
    uint64_t offset = ring->page->aux_head;

    while (!fake_ring_write_aux(ring, bytes, size))
        usleep(100);
    rig_record(0, pid, PERF_RECORD_AUX, 0, (uint64_t[]){offset, size, flags}, 3);
}

START_TEST(an_spe_record_gets_its_thread_from_its_context_or_else_from_switches) {
    CLEANUP(buffer_deinit) struct buffer chunk = {0};

    begin_spe(USER_RIGHTS);
    put_load(&chunk, 0, 0);
    put_load(&chunk, 0, SECOND);
    rig_record(0, FIRST, PERF_RECORD_SWITCH_CPU_WIDE, PERF_RECORD_MISC_SWITCH_OUT, (uint64_t[]){0},
               1);
    put_load(&chunk, 0, 0);
    rig_exec(0, SECOND, "second");
    rig_map(0, SECOND, TEXT, 2 * TEXT, "/c");
    put_load(&chunk, 0, 0);
    write_chunk(SECOND, chunk.data, chunk.size, 0);
    rig_expect(USER_RIGHTS, "first: /a@0\nsecond: /b@0\nsecond: /b@0\nsecond: /c@0\n");
}

static void see_spe(const struct kperf_sample *sample) {
    const struct kperf_spe *spe = sample->spe;

    buffer_printf(&seen, "%d %lx %u %lx %lx\n", spe->operation, spe->events, spe->total_latency,
                  spe->virtual_address, spe->physical_address);
}

START_TEST(spe_addresses_of_the_kernel_and_of_memory_need_their_right) {
    CLEANUP(buffer_deinit) struct buffer chunk = {0};

    begin_spe(RIGHTS_ALL);
    put_load(&chunk, 0x0b00007f00001000, 0);
    put_load(&chunk, 0x00ff800000001000, 0);
    write_chunk(FIRST, chunk.data, chunk.size, 0);
    expect_seen(RIGHTS_ALL, see_spe,
                "1 a 300 7f00001000 12345000\n1 a 300 ffff800000001000 12345000\n");
    expect_seen(USER_RIGHTS | RIGHT_KERNEL, see_spe, "1 a 300 7f00001000 0\n1 a 300 0 0\n");
}

static uint64_t next_address, began;

static void see_in_sequence(const struct kperf_sample *sample) {
    uint64_t time = (began + 100 * next_address + 50) / RIG_TICK_NS * RIG_TICK_NS;

    if (sample->spe->virtual_address != next_address++ || sample->time != time)
        ck_abort_msg("record %lu is amiss", next_address - 1);
}

START_TEST(spe_records_are_joined_across_chunks_and_wraps) {
    CLEANUP(buffer_deinit) struct buffer stream = {0};
    uint64_t random = 1;

    begin_spe(USER_RIGHTS);
    began = rig.time;
    for (uint64_t i = 0; i < 10000; i++)
        put_load(&stream, i, 0);
    for (struct cursor in = cursor_over(stream.data, stream.size); in.left;) {
        size_t cut = 1 + test_random(&random) % 1000;
        size_t size = MIN(in.left, cut);

        write_chunk(FIRST, cursor_take(&in, size), size, 0);
    }
    ck_assert_uint_eq(rig_read(USER_RIGHTS, false, see_in_sequence), 10000);
    ck_assert_uint_eq(rig_summary().spe_bad_packets, 0);
}

START_TEST(a_truncated_chunk_is_reported_and_its_event_is_enabled_again) {
    CLEANUP(buffer_deinit) struct buffer chunk = {0};

    begin_spe(USER_RIGHTS);
    ck_assert_int_eq(sampling_ops.stop(rig.session, NULL), 0);
    /* The events of whole CPUs are restarted at every tick in any case. */
    rig.ctx.target.kind = TARGET_TASKS;
    ck_assert_int_eq(sampling_ops.start(rig.session, NULL), 0);

    int enables = rig_spec(0)->enables;

    buffer_byte(&chunk, 0xff);
    put_load(&chunk, 0, 0);
    write_chunk(FIRST, chunk.data, chunk.size - 4, PERF_AUX_FLAG_TRUNCATED);
    write_chunk(FIRST, chunk.data, chunk.size, PERF_AUX_FLAG_COLLISION);
    ck_assert_uint_eq(rig_read(USER_RIGHTS, false, NULL), 1);
    ck_assert_int_eq(rig_spec(0)->enables, enables + 1);

    struct kperf_summary summary = rig_summary();

    ck_assert(summary.spe_truncations == 1 && summary.spe_collisions == 1);
    ck_assert_uint_eq(summary.spe_bad_packets, 2);
    ck_assert(rig_has_warning("speTruncated") && rig_has_warning("speCollisions"));
}

START_TEST(a_class_of_event_without_an_access_check_is_denied) {
    struct event event = {.name = "new", .class = EVENT_CLASS_COUNT};
    struct event_list list = {.events = {.items = &event, .count = 1}};
    struct access access = {.held = RIGHTS_ALL};
    struct error error = {0};

    ck_assert_int_eq(access_check_events(&access, &list, false, NULL, NULL, &error), -EACCES);
    ck_assert_str_eq(error.cause, "No right allows events such as 'new'.");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_class_of_event_without_an_access_check_is_denied);
    tcase_add_checked_fixture(tests, NULL, rig_close);
    tcase_add_loop_test(tests, branch_filters_become_the_attr_or_are_refused, 0, COUNT_OF(filters));
    tcase_add_loop_test(tests, branches_without_the_hardware_are_explained, 0, 2);
    tcase_add_test(tests, both_ends_of_a_branch_are_named_and_kernel_addresses_need_their_right);
    tcase_add_test(tests, spe_options_go_where_sysfs_says);
    tcase_add_test(tests, spe_is_refused_with_the_reason);
    tcase_add_loop_test(tests, an_spe_ring_belongs_to_the_sessions_own_event, 0, 2);
    tcase_add_test(tests, spe_on_two_cgroups_is_refused_with_the_reason);
    tcase_add_test(tests, an_spe_record_gets_its_thread_from_its_context_or_else_from_switches);
    tcase_add_test(tests, spe_addresses_of_the_kernel_and_of_memory_need_their_right);
    tcase_add_test(tests, spe_records_are_joined_across_chunks_and_wraps);
    tcase_add_test(tests, a_truncated_chunk_is_reported_and_its_event_is_enabled_again);
}
