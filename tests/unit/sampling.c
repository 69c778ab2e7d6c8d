/* From records to replies, with the test as the kernel, so that any order of events can be had. */
#include "lib/base/clock.h"
#include "tests/unit/fake_resolver.h"
#include "tests/unit/rig.h"
#include "tests/unit/suite.h"

#define USER_RIGHTS (RIGHT_OWN | RIGHT_SYSTEM_SAMPLE)
#define PARENT RIG_PID
#define CHILD (RIG_PID + 1)
#define TEXT 0x10000
#define TEXT_END 0x10000000

static const struct open_request with_fp = {.call_graph = KPERF_CALL_GRAPH_FP};

static void begin(unsigned rights, const char *events, struct open_request request) {
    if (!rig.ctx.quotas)
        rig_init(rights);
    ck_assert_msg(rig_open(events, request) == ERROR_NONE, "%s", rig.error.cause);
    rig_exec(0, PARENT, "parent");
    rig_map(0, PARENT, TEXT, TEXT_END, "/a");
}

static void stop(void) {
    ck_assert_int_eq(sampling_ops.stop(rig.session, NULL), 0);
}

START_TEST(a_sample_gets_the_names_that_were_true_at_its_time) {
    begin(USER_RIGHTS, "cpu-clock:u", (struct open_request){0});
    rig_sample(1, PARENT, .user = {TEXT + 0x100});
    rig_fork(0, PARENT, CHILD);
    rig_map(0, PARENT, TEXT + 0x100, TEXT + 0x200, "/b");
    rig_sample(1, PARENT, .user = {TEXT + 0x100});
    rig_sample(1, PARENT, .user = {TEXT + 0x200});
    rig_sample(0, CHILD, .user = {TEXT + 0x100});
    rig_exec(1, CHILD, "child");
    rig_sample(0, CHILD, .user = {TEXT + 0x100});
    rig_map(1, CHILD, TEXT, TEXT_END, "/c");
    rig_sample(0, CHILD, .user = {TEXT + 0x100});
    rig_fork(1, PARENT, CHILD); /* the pid, used again */
    rig_sample(0, CHILD, .user = {TEXT + 0x100});
    rig_expect(USER_RIGHTS, "parent: /a@1\nparent: /b@0\nparent: /a@2\nparent: /a@1\n"
                            "child: [unknown]\nchild: /c@1\nparent: /b@0\n");
}

START_TEST(after_lost_sideband_frames_are_unknown_rather_than_wrong) {
    begin(USER_RIGHTS, "cpu-clock:u", (struct open_request){0});
    rig_sample(0, PARENT, .user = {TEXT});
    rig_record(2, PARENT, PERF_RECORD_LOST, 0, (uint64_t[]){0, 3}, 2);
    rig_sample(0, PARENT, .user = {TEXT});
    rig_expect(USER_RIGHTS, "parent: /a@0\nparent: [unknown]\n");
    ck_assert(rig_has_warning("sidebandLost"));
    ck_assert_uint_eq(rig_summary().lost, 0);
}

START_TEST(jit_code_is_named_afresh_when_its_map_changes) {
    begin(USER_RIGHTS, "cpu-clock:u", (struct open_request){0});
    rig_map(0, PARENT, 0x100, 0x200, "//anon");
    rig_sample(0, PARENT, .user = {0x100});
    rig_expect(USER_RIGHTS, "parent: //anon@1\n");
    fake_jit->epoch++;
    rig_sample(0, PARENT, .user = {0x100});
    rig_expect(USER_RIGHTS, "parent: //anon@1\nparent: //anon@2\n");
}

START_TEST(a_frame_pointer_stack_is_truncated_where_it_leaves_the_maps) {
    begin(USER_RIGHTS, "cpu-clock:u", with_fp);
    rig_sample(0, PARENT, .user = {TEXT, TEXT + 0x200, TEXT + 0x301});
    rig_sample(0, PARENT, .user = {TEXT, TEXT + 0x200, 7, TEXT + 0x301});
    rig_sample(0, PARENT, .user = {TEXT, PERF_CONTEXT_KERNEL, RIG_KERNEL_TEXT});
    rig_sample(0, PARENT, .user = {TEXT});
    rig_sample(0, PARENT, .user = {TEXT, TEXT + 0x200, UINT64_MAX});
    rig_expect(USER_RIGHTS, "parent: /a@0 /a@1 /a@3\nparent: /a@0 /a@1 (cut)\n"
                            "parent: /a@0 (cut)\nparent: /a@0 (cut)\nparent: /a@0 /a@1 (cut)\n");

    struct kperf_summary summary = rig_summary();

    ck_assert(summary.stacks == 5 && summary.whole_stacks == 1);
    ck_assert(summary.frames == 9 && summary.named_frames == 9);
}

START_TEST(inlined_functions_follow_the_frame_that_they_are_in) {
    begin(USER_RIGHTS, "cpu-clock:u",
          (struct open_request){.call_graph = KPERF_CALL_GRAPH_DWARF, .lines = true});
    rig_sample(0, PARENT, .user = {TEXT, TEXT + 0x200});
    rig_expect(USER_RIGHTS, "parent: /a@0 outer /a@1 outer\n");
}

static uint64_t leaf_addresses;

static void see_leaf(const struct kperf_sample *sample) {
    const struct kperf_frame *frame = sample->stack->frame;

    leaf_addresses |= frame->offset | frame->address | frame->file_address | frame->symbol_start;
}

START_TEST(kernel_frames_are_shown_by_the_rights_of_whoever_reads) {
    begin(RIGHTS_ALL, "cpu-clock", with_fp);
    rig_sample(0, PARENT, .kernel_ip = RIG_KERNEL_TEXT, .user = {TEXT, TEXT + 1});
    rig_sample(0, PARENT, .user = {RIG_KERNEL_TEXT});
    rig_expect(USER_RIGHTS | RIGHT_KERNEL, "parent: kernel_function kernel_function /a@0 /a@0\n"
                                           "parent: kernel_function [unknown] (cut)\n");
    rig_expect(USER_RIGHTS, "parent: [kernel] [kernel] /a@0 /a@0\n"
                            "parent: [kernel] [unknown] (cut)\n");
    rig_read(RIGHTS_ALL & ~(unsigned)RIGHT_ADDRESSES, false, see_leaf);
    ck_assert_uint_eq(leaf_addresses, 0);
    rig_read(RIGHTS_ALL, false, see_leaf);
    ck_assert_uint_eq(leaf_addresses, RIG_KERNEL_TEXT);
}

START_TEST(skid_into_the_kernel_leaves_one_frame_with_no_address_even_for_root) {
    begin(USER_RIGHTS, "cycles:u", with_fp);
    rig_sample(0, PARENT, .kernel_ip = RIG_KERNEL_TEXT, .user = {TEXT, TEXT + 1});
    rig_expect(RIGHTS_ALL, "parent: [kernel] /a@0 /a@0\n");
    rig_read(RIGHTS_ALL, false, see_leaf);
    ck_assert_uint_eq(leaf_addresses, 0);
}

START_TEST(losses_are_counted_once_with_or_without_the_kernels_count) {
    rig_init(USER_RIGHTS);
    rig.lacks_format_lost = _i;
    begin(USER_RIGHTS, "cpu-clock:u", (struct open_request){.ring_bytes = 1});
    if (!rig.lacks_format_lost)
        rig_set_lost(0, 12);
    rig_record(0, PARENT, PERF_RECORD_LOST, 0, (uint64_t[]){0, 12}, 2);
    rig_record(0, PARENT, PERF_RECORD_THROTTLE, 0, (uint64_t[]){0, 0, 0}, 3);
    stop();
    ck_assert_uint_eq(rig_summary().lost, 12);
    ck_assert_uint_eq(rig_summary().throttled, 1);
    ck_assert(rig_has_warning("lost") && rig_has_warning("throttled"));
    ck_assert_int_eq(sampling_ops.reset(rig.session, NULL), 0);
    ck_assert(!rig_summary().lost && !rig_has_warning("lost"));
}

START_TEST(a_loss_from_a_ring_that_never_held_a_record_is_counted) {
    rig_init(USER_RIGHTS);
    ck_assert_int_eq(rig_open("cpu-clock:u", (struct open_request){.ring_bytes = 1}), ERROR_NONE);
    rig_set_lost(0, 3);
    stop();
    ck_assert_uint_eq(rig_summary().lost, 3);
}

START_TEST(an_aggregate_holds_no_file_that_is_no_longer_mapped) {
    begin(USER_RIGHTS, "cpu-clock:u", (struct open_request){.aggregate = true});
    rig_sample(0, PARENT, .user = {TEXT});
    rig_sample(1, PARENT, .user = {TEXT});
    rig_map(0, PARENT, TEXT, TEXT_END, "/b");
    rig_expect(USER_RIGHTS, "parent: /a@0\n");
    ck_assert_int_eq(fake_dsos, 1);
}

/* Samples whose stacks have never been seen before, or else are among a hundred. */
static void write_many(uint64_t count, bool novel) {
    static uint64_t serial;

    for (uint64_t i = 0; i < count; i++, serial++)
        rig_sample(0, PARENT, .user = {TEXT + (novel ? serial : serial % 100), TEXT + 1});
}

START_TEST(a_full_store_drops_and_counts_and_takes_more_once_it_is_consumed) {
    struct quota *limit = &rig.quotas[QUOTA_STORED_BYTES];

    rig_init(USER_RIGHTS);
    limit->limit = 128 * KIB;
    begin(USER_RIGHTS, "cpu-clock:u", with_fp);
    for (uint64_t round = 1, read = 0; round <= 3; round++) {
        write_many(40000, _i);

        uint64_t more = rig_read(USER_RIGHTS, false, NULL);

        ck_assert_uint_le(limit->own.used, limit->limit);
        ck_assert_uint_gt(more, 0);
        ck_assert_uint_eq(rig_summary().samples, read += more);
        ck_assert_uint_eq(rig_summary().dropped, round * 40000 - read);
        rig_read(USER_RIGHTS, true, NULL);
    }
    ck_assert(rig_has_warning("dropped"));
}

static const struct {
    struct open_request request;
    bool novel, consumed;
    uint64_t samples_to_fill;
} long_sessions[] = {
    {{.keep_bytes = 128 * KIB}, false, false, 40000},
    {{.keep_bytes = 128 * KIB}, true, false, 5000},
    {{0}, true, true, 32000},
};

START_TEST(a_long_session_stays_flat_over_ten_times_what_fills_it) {
    struct open_request request = long_sessions[_i].request;
    uint64_t step = long_sessions[_i].samples_to_fill / 8;
    uint64_t peaks[2] = {0};

    request.call_graph = KPERF_CALL_GRAPH_FP;
    begin(USER_RIGHTS, "cpu-clock:u", request);
    for (int i = 0; i < 88; i++) {
        write_many(step, long_sessions[_i].novel);
        rig_read(USER_RIGHTS, long_sessions[_i].consumed, NULL);
        peaks[i >= 8] = MAX(peaks[i >= 8], quota_used(&rig.quotas[QUOTA_STORED_BYTES]));
    }
    ck_assert_uint_le(peaks[1], peaks[0] * 3 / 2);
    ck_assert_uint_eq(rig_summary().samples + rig_summary().dropped, 88 * step);
    ck_assert_uint_eq(rig_summary().dropped, rig_summary().overwritten);
    if (!long_sessions[_i].consumed)
        ck_assert_uint_eq(rig_read(USER_RIGHTS, false, NULL), rig_summary().samples);
}

START_TEST(a_stalled_resolver_costs_whole_stacks_first_and_then_samples_but_never_the_rings) {
    rig_init(USER_RIGHTS);
    rig.quotas[QUOTA_STORED_BYTES].limit = 4 * MIB;
    /* A larger ring would still hold most of the samples when the stall ends. */
    begin(USER_RIGHTS, "cpu-clock:u",
          (struct open_request){.call_graph = KPERF_CALL_GRAPH_DWARF, .ring_bytes = 256 * KIB});
    pthread_mutex_lock(&fake_resolver_gate);
    for (int i = 0; i < 30000; i++)
        rig_sample(0, PARENT, .user = {TEXT, TEXT + 1}, .stack_padding = i < 2000 ? 4000 : 0);
    pthread_mutex_unlock(&fake_resolver_gate);
    stop();

    struct kperf_summary summary = rig_summary();

    ck_assert_uint_eq(summary.samples + summary.dropped, 30000);
    ck_assert(summary.dropped && summary.whole_stacks && summary.whole_stacks < summary.samples);
    ck_assert(rig_has_warning("unwindingBehind"));
}

START_TEST(with_little_quota_left_a_buffered_session_wakes_its_followers_at_once) {
    rig_init(USER_RIGHTS);
    rig.quotas[QUOTA_STORED_BYTES].limit = MIB;
    begin(USER_RIGHTS, "cpu-clock:u", (struct open_request){.buffered = true});
    for (unsigned i = 1; i <= 5; i++) {
        rig_sample(0, PARENT, .user = {TEXT});
        ck_assert_uint_eq(rig_read(USER_RIGHTS, true, NULL), 1);
        ck_assert_uint_ge(rig.wakes, i);
    }
}

START_TEST(with_little_quota_left_a_ring_hands_over_no_more_stacks_than_can_wait) {
    rig_init(USER_RIGHTS);
    rig.quotas[QUOTA_STORED_BYTES].limit = _i ? 2 * MIB : 256 * MIB;
    begin(USER_RIGHTS, "cpu-clock:u",
          (struct open_request){
              .frequency = 800, .call_graph = KPERF_CALL_GRAPH_DWARF, .stack_bytes = 8192});
    ck_assert_uint_eq(rig.rings.items[0].size, _i ? MIB : 4 * MIB);
}

static void leave_cpu(int cpu, int32_t pid, uint64_t address, uint16_t misc) {
    rig_sample(cpu, pid, .spec = 1, .kernel_ip = RIG_KERNEL_TEXT, .user = {address, TEXT + 1});
    rig_record(cpu, pid, PERF_RECORD_SWITCH, PERF_RECORD_MISC_SWITCH_OUT | misc, NULL, 0);
}

static void return_after(int cpu, int32_t pid, uint64_t ns) {
    rig.time += ns - 1;
    rig_record(cpu, pid, PERF_RECORD_SWITCH, 0, NULL, 0);
}

START_TEST(a_wait_has_the_stack_that_it_began_with_and_lasts_until_the_return) {
    enum kperf_call_graph method = _i ? KPERF_CALL_GRAPH_DWARF : KPERF_CALL_GRAPH_FP;

    begin(USER_RIGHTS, NULL, (struct open_request){.off_cpu = true, .call_graph = method});
    leave_cpu(0, PARENT, TEXT + 0x100, 0);
    rig_map(0, PARENT, TEXT + 0x100, TEXT + 0x200, "/later");
    return_after(1, PARENT, 4999);
    leave_cpu(1, PARENT, TEXT + 0x200, PERF_RECORD_MISC_SWITCH_OUT_PREEMPT);
    return_after(1, PARENT, 70);
    rig_expect(RIGHTS_ALL, "parent: /a@1 /a@0 (blocked 5000)\nparent: /a@2 /a@0 (preempted 70)\n");
    leave_cpu(0, PARENT, TEXT, 0);
    clock_sleep_ns(NS_PER_MS);
    stop();
    ck_assert_uint_eq(rig_summary().samples, 3);
}

START_TEST(a_wait_whose_end_may_have_been_lost_is_dropped) {
    begin(USER_RIGHTS, NULL, (struct open_request){.off_cpu = true});
    leave_cpu(0, PARENT, TEXT, 0);
    rig_record(0, PARENT, PERF_RECORD_LOST, 0, (uint64_t[]){0, 3}, 2);
    return_after(0, PARENT, 1000);
    stop();
    ck_assert(rig_summary().samples == 0 && rig_summary().dropped == 1);
    ck_assert(rig_has_warning("switchesLost"));
}

START_TEST(a_restored_session_keeps_its_samples_and_names_and_reports_the_gap) {
    struct snapshot snapshot = {0};

    begin(USER_RIGHTS, "cpu-clock:u", with_fp);
    rig_sample(0, PARENT, .user = {TEXT, TEXT + 0x101});
    sampling_ops.save(rig.session, &snapshot);
    ARRAY_FOREACH (fd, &snapshot.fds)
        *fd = dup(*fd);
    sampling_ops.suspend(TAKE_PTR(rig.session));
    clock_sleep_ns(2 * NS_PER_MS);

    struct snapshot_reader reader = {cursor_over(snapshot.bytes.data, snapshot.bytes.size),
                                     snapshot.fds.items, snapshot.fds.count, .version = 1};

    ck_assert_int_eq(sampling_ops.restore(&rig.ctx, &reader, true, &rig.session), 0);
    rig_exec(0, CHILD, "child");
    rig_map(0, CHILD, TEXT, TEXT_END, "/b");
    rig_sample(1, CHILD, .user = {TEXT, TEXT + 0x101});
    rig_expect(USER_RIGHTS, "parent: /a@0 /a@1\nchild: /b@0 /b@1\n");
    ck_assert_uint_ge(rig_summary().gap_ns, 2 * NS_PER_MS);
    ck_assert(rig_has_warning("gap"));
    buffer_deinit(&snapshot.bytes);
    array_deinit(&snapshot.fds);
}

START_TEST(default_rings_shrink_to_fit_the_quota_and_chosen_ones_are_refused) {
    rig_init(USER_RIGHTS);
    rig.quotas[QUOTA_RING_BYTES].limit = 2 * MIB;
    ck_assert_int_eq(rig_open("cpu-clock:u", (struct open_request){.ring_bytes = MIB}),
                     ERROR_QUOTA_EXCEEDED);
    ck_assert_int_eq(
        rig_open("cpu-clock:u", (struct open_request){.call_graph = KPERF_CALL_GRAPH_DWARF}),
        ERROR_NONE);
}

START_TEST(the_default_event_is_cycles_unless_there_is_no_pmu) {
    rig_init(USER_RIGHTS);
    rig.lacks_pmu = _i;
    ck_assert_int_eq(rig_open(NULL, (struct open_request){0}), ERROR_NONE);
    ck_assert_str_eq(rig.ctx.events.events.items->name, _i ? "cpu-clock:u" : "cycles:u");
    ck_assert_uint_eq(rig_spec(0)->request.attr.sample_period, _i ? NS_PER_S / 999 : 999);
    ck_assert_uint_eq(!!(rig_spec(0)->request.attr.sample_type & PERF_SAMPLE_PERIOD), !_i);
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, rig_close);
    tcase_add_test(tests, a_sample_gets_the_names_that_were_true_at_its_time);
    tcase_add_test(tests, after_lost_sideband_frames_are_unknown_rather_than_wrong);
    tcase_add_test(tests, jit_code_is_named_afresh_when_its_map_changes);
    tcase_add_test(tests, a_frame_pointer_stack_is_truncated_where_it_leaves_the_maps);
    tcase_add_test(tests, inlined_functions_follow_the_frame_that_they_are_in);
    tcase_add_test(tests, kernel_frames_are_shown_by_the_rights_of_whoever_reads);
    tcase_add_test(tests, skid_into_the_kernel_leaves_one_frame_with_no_address_even_for_root);
    tcase_add_loop_test(tests, losses_are_counted_once_with_or_without_the_kernels_count, 0, 2);
    tcase_add_loop_test(tests, a_full_store_drops_and_counts_and_takes_more_once_it_is_consumed, 0,
                        2);
    tcase_add_loop_test(tests, a_long_session_stays_flat_over_ten_times_what_fills_it, 0,
                        COUNT_OF(long_sessions));
    tcase_add_test(
        tests, a_stalled_resolver_costs_whole_stacks_first_and_then_samples_but_never_the_rings);
    tcase_add_test(tests, with_little_quota_left_a_buffered_session_wakes_its_followers_at_once);
    tcase_add_loop_test(
        tests, with_little_quota_left_a_ring_hands_over_no_more_stacks_than_can_wait, 0, 2);
    tcase_add_loop_test(tests, a_wait_has_the_stack_that_it_began_with_and_lasts_until_the_return,
                        0, 2);
    tcase_add_test(tests, a_loss_from_a_ring_that_never_held_a_record_is_counted);
    tcase_add_test(tests, an_aggregate_holds_no_file_that_is_no_longer_mapped);
    tcase_add_test(tests, a_wait_whose_end_may_have_been_lost_is_dropped);
    tcase_add_test(tests, a_restored_session_keeps_its_samples_and_names_and_reports_the_gap);
    tcase_add_test(tests, default_rings_shrink_to_fit_the_quota_and_chosen_ones_are_refused);
    tcase_add_loop_test(tests, the_default_event_is_cycles_unless_there_is_no_pmu, 0, 2);
}
