/* Rules of real PMU drivers and kernels that no machine here has, on a made-up machine. */
#include "lib/base/compat.h"
#include "tests/unit/rig.h"
#include "tests/unit/suite.h"
#include "tests/unit/tree.h"

#define USER_RIGHTS (RIGHT_OWN | RIGHT_SYSTEM_SAMPLE)
#define TEXT 0x10000

static void begin(unsigned rights, const char *events) {
    rig_init(rights);
    rig.max_precise = 3;
    ck_assert_int_eq(rig_open(events, (struct open_request){.call_graph = KPERF_CALL_GRAPH_FP}),
                     ERROR_NONE);
    rig_exec(0, RIG_PID, "app");
    rig_map(0, RIG_PID, TEXT, 2 * TEXT, "/a");
}

START_TEST(a_guests_address_is_never_looked_up_on_the_host) {
    unsigned rights = _i ? RIGHTS_ALL : USER_RIGHTS;

    begin(rights, _i ? "cycles:GH" : "cycles:uGH");
    rig_sample(0, RIG_PID, .misc = PERF_RECORD_MISC_GUEST_KERNEL, .kernel_ip = RIG_KERNEL_TEXT);
    rig_sample(0, RIG_PID, .misc = PERF_RECORD_MISC_GUEST_USER, .user = {TEXT, TEXT + 0x110});
    rig_sample(0, RIG_PID, .misc = PERF_RECORD_MISC_USER, .user = {TEXT, TEXT + 0x110});
    rig_expect(rights, "app: [guest.kernel]\napp: [guest]\napp: /a@0 /a@1\n");
    ck_assert_uint_eq(rig_summary().stacks, rig_summary().whole_stacks);
}

START_TEST(a_precise_sample_is_charged_to_its_ip_and_not_to_the_skid) {
    begin(RIGHTS_ALL, "cycles:pp");
    rig_sample(0, RIG_PID, .precise_ip = TEXT + 0x200, .user = {TEXT, TEXT + 0x110});
    rig_sample(0, RIG_PID, .precise_ip = TEXT + 0x300, .kernel_ip = RIG_KERNEL_TEXT,
               .user = {TEXT, TEXT + 0x110});
    rig_expect(RIGHTS_ALL, "app: /a@2 /a@1\napp: /a@3 /a@1\n");
}

static void see_exact_kernel_leaf(const struct kperf_sample *sample) {
    ck_assert_uint_eq(sample->stack->frame->address, RIG_KERNEL_TEXT + 4);
}

START_TEST(a_precise_sample_in_the_kernel_is_charged_to_its_ip) {
    begin(RIGHTS_ALL, "cycles:pp");
    rig_sample(0, RIG_PID, .precise_ip = RIG_KERNEL_TEXT + 4, .kernel_ip = RIG_KERNEL_TEXT,
               .user = {TEXT});
    ck_assert_uint_eq(rig_read(RIGHTS_ALL, false, see_exact_kernel_leaf), 1);
}

START_TEST(the_most_precise_is_what_the_pmu_takes) {
    rig_init(RIGHTS_ALL);
    rig.max_precise = (unsigned)_i;
    ck_assert_int_eq(rig_open("cycles:P", (struct open_request){0}), ERROR_NONE);
    ck_assert_int_eq(rig_spec(0)->request.attr.precise_ip, _i);
    ck_assert(rig_spec(0)->request.attr.exclude_guest);
}

static const struct {
    const char *event;
    unsigned rights, precise;
    const char *refusal;
} on_amd[] = {
    {"cycles:p", RIGHTS_ALL, 1, NULL},
    {"cycles:P", RIGHTS_ALL, 2, NULL},
    {"cycles:P", USER_RIGHTS, 0, NULL},
    {"cycles:p", USER_RIGHTS, 0,
     "IBS cannot leave out the kernel, so a precise event needs the right 'kernel'"},
    {"cycles:up", RIGHTS_ALL, 0, "in all modes or none"},
};

START_TEST(ibs_gets_no_exclude_bit_or_is_named_as_the_reason) {
    rig_init(on_amd[_i].rights);
    rig.has_ibs = true;
    tree_add_pmu("ibs_op", 11, "");

    enum error_kind error = rig_open(on_amd[_i].event, (struct open_request){0});

    ck_assert_msg(on_amd[_i].refusal ? !!strstr(rig.error.cause, on_amd[_i].refusal) : !error, "%s",
                  rig.error.cause);
    if (!error)
        ck_assert_uint_eq(rig_spec(0)->request.attr.precise_ip, on_amd[_i].precise);
}

START_TEST(a_hardware_period_is_charged_the_rate_that_it_can_reach) {
    static const uint64_t rates[][2] = {{1000, 100000}, {1000000, 4000}, {400000000, 10}};

    rig_init(RIGHTS_ALL);
    ck_assert_int_eq(rig_open("cycles", (struct open_request){.period = rates[_i][0]}), ERROR_NONE);
    ck_assert_uint_eq(quota_used(rig.engine.sample_rate), rates[_i][1]);
}

START_TEST(a_group_that_is_to_be_read_at_each_sample_is_told_that_it_is_not) {
    begin(RIGHTS_ALL, "{cycles,instructions}:S");
    ck_assert(rig_has_warning("sampleRead"));
}

START_TEST(another_profilers_build_id_flag_does_not_turn_a_file_into_jit_code) {
    rig.map_misc = PERF_RECORD_MISC_MMAP_BUILD_ID;
    begin(USER_RIGHTS, "cpu-clock:u");
    rig_sample(0, RIG_PID, .user = {TEXT + 0x100, TEXT + 0x210});
    rig_expect(USER_RIGHTS, "app: /a@1 /a@2\n");
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, rig_close);
    tcase_add_loop_test(tests, a_guests_address_is_never_looked_up_on_the_host, 0, 2);
    tcase_add_test(tests, a_precise_sample_is_charged_to_its_ip_and_not_to_the_skid);
    tcase_add_test(tests, a_precise_sample_in_the_kernel_is_charged_to_its_ip);
    tcase_add_loop_test(tests, the_most_precise_is_what_the_pmu_takes, 0, 4);
    tcase_add_loop_test(tests, ibs_gets_no_exclude_bit_or_is_named_as_the_reason, 0,
                        COUNT_OF(on_amd));
    tcase_add_loop_test(tests, a_hardware_period_is_charged_the_rate_that_it_can_reach, 0, 3);
    tcase_add_test(tests, a_group_that_is_to_be_read_at_each_sample_is_told_that_it_is_not);
    tcase_add_test(tests, another_profilers_build_id_flag_does_not_turn_a_file_into_jit_code);
}
