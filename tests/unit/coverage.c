/* What the samples of a hardware event stand for, on a made-up machine. */
#include "lib/base/clock.h"
#include "tests/unit/rig.h"
#include "tests/unit/suite.h"

#define CPU_MS 1000
#define PERIOD 1000000 /* and the event counts one a nanosecond */

static const struct {
    uint64_t running_ms, throttled_ms, lost;
    const char *cause; /* NULL for no warning */
} cases[] = {
    {CPU_MS, 0, 0, NULL},
    {CPU_MS - 20, 0, 0, NULL},
    {CPU_MS / 2, 0, 0, "50% passed while 'cycles' had no counter: it was multiplexed"},
    {0, 0, 0, "100% passed while 'cycles' had no counter: it was never scheduled"},
    {CPU_MS, 300, 0, "30% was skipped because the rate is too high: the kernel throttled"},
    {CPU_MS, 0, 200, "20% was in samples that were lost"},
};

static const char *undersampled(void) {
    ARRAY_FOREACH (warning, &rig.ctx.warnings.list)
        if (strcmp(warning->code, "undersampled") == 0)
            return warning->message;
    return NULL;
}

static const struct rig_event *sideband_on_first_cpu(void) {
    ARRAY_FOREACH (event, &rig.events)
        if (event->request.cpu == 0 && event->request.attr.mmap)
            return event;
    ck_abort_msg("there is no sideband event");
    return NULL;
}

static void throttle_for_1_ms(void) {
    rig_record(0, RIG_PID, PERF_RECORD_THROTTLE, 0, (uint64_t[]){0, 0, 0}, 3);
    rig.time += NS_PER_MS - 1;
    rig_record(0, RIG_PID, PERF_RECORD_UNTHROTTLE, 0, (uint64_t[]){0, 0, 0}, 3);
}

START_TEST(a_shortfall_is_measured_and_given_its_cause) {
    uint64_t counted_ms = cases[_i].running_ms - cases[_i].throttled_ms;
    uint64_t sampled_ms = counted_ms - cases[_i].lost;

    rig_init(RIGHTS_ALL);
    rig.ctx.target.kind = TARGET_CGROUPS;
    ck_assert_int_eq(array_push(&rig.ctx.target.cgroups, (struct target_cgroup){.fd = -1}), 0);
    ck_assert_int_eq(rig_open("cycles", (struct open_request){.period = PERIOD}), ERROR_NONE);
    rig.time -= NS_PER_S;
    for (uint64_t i = 0; i < sampled_ms; i++)
        rig_sample(0, RIG_PID, .user = {0x10000});
    for (uint64_t i = 0; i < cases[_i].throttled_ms; i++)
        throttle_for_1_ms();
    if (cases[_i].lost)
        rig_record(0, RIG_PID, PERF_RECORD_LOST_SAMPLES, 0, &cases[_i].lost, 1);
    rig_set_reading(sideband_on_first_cpu(), 0, CPU_MS * NS_PER_MS, 0);
    rig_set_reading(rig_spec(0), counted_ms * PERIOD, cases[_i].running_ms * NS_PER_MS, 0);
    ck_assert_int_eq(sampling_ops.stop(rig.session, NULL), 0);

    struct kperf_summary summary = rig_summary();

    ck_assert_int_eq(summary.cpu_ns, CPU_MS * NS_PER_MS);
    ck_assert_int_eq(summary.sampled_ns, (int64_t)(sampled_ms * NS_PER_MS));
    if (cases[_i].cause)
        ck_assert_msg(strstr(undersampled() ?: "", cases[_i].cause), "got: %s", undersampled());
    else
        ck_assert_pstr_eq(undersampled(), NULL);
    ck_assert_int_eq(sampling_ops.reset(rig.session, NULL), 0);
    ck_assert(rig_summary().cpu_ns == 0 && !undersampled());
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, rig_close);
    tcase_add_loop_test(tests, a_shortfall_is_measured_and_given_its_cause, 0, COUNT_OF(cases));
}
