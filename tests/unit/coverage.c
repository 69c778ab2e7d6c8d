/* What the samples of a hardware event stand for, on a made-up machine. */
#include "daemon/worker/record/sampling.h"
#include "lib/base/clock.h"
#include "lib/proc/proc.h"
#include "tests/unit/rig.h"
#include "tests/unit/suite.h"

#include <stdio.h>
#include <sys/mman.h>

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

static void expect_cause(const char *cause) {
    if (cause)
        ck_assert_msg(strstr(undersampled() ?: "", cause), "got: %s", undersampled());
    else
        ck_assert_pstr_eq(undersampled(), NULL);
}

static void open_on_a_cgroup(const char *event) {
    rig_init(RIGHTS_ALL);
    rig.ctx.target.kind = TARGET_CGROUPS;
    ck_assert_int_eq(array_push(&rig.ctx.target.cgroups, (struct target_cgroup){.fd = -1}), 0);
    ck_assert_int_eq(rig_open(event, (struct open_request){.period = PERIOD}), ERROR_NONE);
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

    open_on_a_cgroup("cycles");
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
    expect_cause(cases[_i].cause);
    ck_assert_int_eq(sampling_ops.reset(rig.session, NULL), 0);
    ck_assert(rig_summary().cpu_ns == 0 && !undersampled());
}

#define MS NS_PER_MS

/* Of a second of CPU time, all of which the event was scheduled for. */
static const struct {
    const char *event;
    struct cpu_times ticks;
    uint64_t trimmed_ms, sampled_ms;
    const char *cause;
} splits[] = {
    {"cycles", {900 * MS, 100 * MS, 0}, 0, 1000, NULL},
    {"cycles",
     {900 * MS, 100 * MS, 800 * MS},
     0,
     200,
     "20% of 1.00 s of CPU time. 80% was spent in KVM guests"},
    {"cycles:u",
     {900 * MS, 100 * MS, 800 * MS},
     0,
     100,
     "of 0.90 s of CPU time. 89% was spent in KVM guests"},
    {"cycles:GH", {900 * MS, 100 * MS, 800 * MS}, 0, 1000, NULL},
    {"cycles:H", {900 * MS, 100 * MS, 800 * MS}, 0, 200, NULL},
    {"cycles:G", {900 * MS, 100 * MS, 800 * MS}, 0, 800, NULL},
    {"cpu-clock", {900 * MS, 100 * MS, 800 * MS}, 0, 1000, NULL},
    {"cpu-clock", {0}, 400, 600, "40% went to the context switches themselves"},
    {"cpu-clock", {0}, 0, 600, "40% passed with the timer held up"},
};

START_TEST(time_in_guests_and_in_switches_is_never_said_to_be_sampled) {
    uint64_t sampled_ns = splits[_i].sampled_ms * MS;
    struct store_status status = {
        .totals.samples = splits[_i].sampled_ms,
        .coverage = {.measured = true,
                     .cpu_ns = CPU_MS * MS,
                     .enabled_ns = CPU_MS * MS,
                     .running_ns = CPU_MS * MS,
                     .count = sampled_ns,
                     .periods = sampled_ns,
                     .ticks = splits[_i].ticks,
                     .trimmed_ns = splits[_i].trimmed_ms * MS},
    };

    open_on_a_cgroup(splits[_i].event);
    sampling_judge_coverage(rig.session, &status);
    ck_assert_int_eq(status.totals.sampled_ns, (int64_t)sampled_ns);
    expect_cause(splits[_i].cause);
}

/* Each field holds its number in proc(5). */
START_TEST(a_tasks_times_include_its_guests_and_reaped_children) {
    CLEANUP(closep) int fd = memfd_create("stat", MFD_CLOEXEC);
    struct proc_stat stat;

    dprintf(fd, "1 (qemu) x) R");
    for (int field = 4; field <= 52; field++)
        dprintf(fd, " %d", field);
    ck_assert_int_eq(proc_reread_stat(fd, &stat), 0);
    ck_assert_uint_eq(stat.times.user_ns, (14 + 16) * CPU_TICK_NS);
    ck_assert_uint_eq(stat.times.system_ns, (15 + 17) * CPU_TICK_NS);
    ck_assert_uint_eq(stat.times.guest_ns, (43 + 44) * CPU_TICK_NS);
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, rig_close);
    tcase_add_loop_test(tests, a_shortfall_is_measured_and_given_its_cause, 0, COUNT_OF(cases));
    tcase_add_test(tests, a_tasks_times_include_its_guests_and_reaped_children);
    tcase_add_loop_test(tests, time_in_guests_and_in_switches_is_never_said_to_be_sampled, 0,
                        COUNT_OF(splits));
}
