/*
 * One session on a made-up machine of 256 CPUs. A thread plays its kernel, as fast as the rings
 * have room, while a reader decodes and releases the samples. Prints NAME VALUE.
 */
#include "lib/base/clock.h"
#include "tests/unit/rig.h"
#include "tests/unit/suite.h"

#include <inttypes.h>
#include <pthread.h>

#define CPUS 256
#define SAMPLES 5000000
#define PATHS 1024
#define TEXT 0x10000

static uint64_t seen, latest;

static void *generate(void *unused) {
    uint64_t random = 1;

    for (int i = 0; i < SAMPLES; i++) {
        uint64_t choice = test_random(&random), path = choice >> 32;
        struct rig_sample sample = {.cpu = (int)(choice % CPUS)};

        sample.pid = RIG_PID + sample.cpu;
        for (size_t depth = 0; depth < COUNT_OF(sample.user); depth++)
            sample.user[depth] = TEXT + 0x10 + 0x100 * (path % PATHS >> depth);
        rig_write_sample(&sample, false);
    }
    return NULL;
}

static void see_in_order(const struct kperf_sample *sample) {
    if (sample->time <= latest || sample->pid != RIG_PID + sample->cpu || sample->stack->depth != 8)
        ck_abort_msg("sample %" PRIu64 " is amiss", seen);
    latest = sample->time;
    seen++;
}

START_TEST(every_sample_arrives_in_order) {
    pthread_t kernel;

    rig.cpus = CPUS;
    rig_init(RIGHTS_ALL);
    ck_assert_int_eq(
        rig_open("cpu-clock", (struct open_request){.call_graph = KPERF_CALL_GRAPH_FP}),
        ERROR_NONE);
    rig_exec(0, RIG_PID, "parent");
    rig_map(0, RIG_PID, TEXT, 100 * TEXT, "/a");
    for (int cpu = 1; cpu < CPUS; cpu++)
        rig_fork(0, RIG_PID, RIG_PID + cpu);

    uint64_t start = clock_now_ns();

    ck_assert_int_eq(pthread_create(&kernel, NULL, generate, NULL), 0);
    while (seen + rig_summary().dropped < SAMPLES) {
        clock_sleep_ns(100 * NS_PER_MS);
        rig_read(RIGHTS_ALL, true, see_in_order);
    }
    ck_assert_uint_eq(seen, SAMPLES);
    dprintf(STDOUT_FILENO, "session_wall_ns %" PRIu64 "\nsamples %d\n", clock_now_ns() - start,
            SAMPLES);
    pthread_join(kernel, NULL);
    rig_close();
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_sample_arrives_in_order);
}
