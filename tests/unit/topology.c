#include "lib/proc/topology.h"
#include "tests/unit/suite.h"
#include "tests/unit/tree.h"

#include <stdio.h>

static void assert_place(const struct topology *topology, int cpu, int socket, int core, int numa) {
    struct cpu_place place = topology_place(topology, cpu);

    if (place.socket != socket || place.core != core || place.numa != numa)
        ck_abort_msg("CPU %d: expected socket %d core %d node %d, got %d %d %d", cpu, socket, core,
                     numa, place.socket, place.core, place.numa);
}

START_TEST(any_set_of_cpus_survives_being_written_and_parsed) {
    uint64_t seed = 1;

    for (int round = 0; round < 300; round++) {
        CLEANUP(buffer_deinit) struct buffer text = {0};
        struct cpus cpus = {0};
        struct cpus parsed;
        size_t count = 0;

        for (int cpu = 0; cpu < CPUS_MAX; cpu++) {
            if (test_random(&seed) % 299 < (uint64_t)round) {
                cpus_add(&cpus, cpu);
                count++;
            }
        }
        cpus_format(&cpus, &text);
        ck_assert_int_eq(cpus_parse(buffer_cstring(&text), &parsed), 0);
        ck_assert_int_eq(memcmp(&cpus, &parsed, sizeof(cpus)), 0);
        ck_assert_uint_eq(cpus_count(&parsed), count);
    }
}

START_TEST(a_bad_cpu_list_is_refused) {
    static const char *const malformed[] = {"1,", ",1",  "-1",  "1-",   "3-1",
                                            "a",  "1 2", "0x1", "1-2-3"};
    struct cpus cpus;

    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        ck_assert_msg(cpus_parse(malformed[i], &cpus) == -EINVAL, "'%s' passed", malformed[i]);
    ck_assert_int_eq(cpus_parse("8192", &cpus), -ERANGE);
    ck_assert_int_eq(cpus_parse("0-99999999999999999999", &cpus), -ERANGE);
}

START_TEST(this_machine_has_each_online_cpu_somewhere) {
    CLEANUP(topology_deinit) struct topology topology = {0};

    ck_assert_int_eq(topology_init(&topology, SYSFS_ROOT), 0);
    ck_assert_uint_ge(cpus_count(&topology.online), 1);
    CPUS_FOREACH (cpu, &topology.online) {
        ck_assert_int_ge(topology_place(&topology, cpu).core, 0);
        ck_assert_int_ge(topology_place(&topology, cpu).numa, 0);
        ck_assert_uint_gt(topology_place(&topology, cpu).hotplug_seq, 1);
    }
}

START_TEST(the_xeon_has_two_sockets_of_ten_cores_with_two_threads) {
    CLEANUP(topology_deinit) struct topology topology = {0};
    static const int core_ids[] = {0, 1, 2, 3, 4, 8, 9, 10, 11, 12};
    const char *sysfs = tree_new();

    tree_add_xeon();
    ck_assert_int_eq(topology_init(&topology, sysfs), 0);
    ck_assert_uint_eq(cpus_count(&topology.online), 40);
    for (int cpu = 0; cpu < 40; cpu++)
        assert_place(&topology, cpu, cpu / 10 % 2, core_ids[cpu % 10], cpu / 10 % 2);
}

START_TEST(cores_of_512_cpus_stay_apart_though_each_die_numbers_them_from_zero) {
    CLEANUP(topology_deinit) struct topology topology = {0};
    const char *sysfs = tree_new();

    tree_add_cpus(4, 2, 32, 2);
    ck_assert_int_eq(topology_init(&topology, sysfs), 0);
    ck_assert_uint_eq(cpus_count(&topology.online), 512);
    for (int cpu = 0; cpu < 512; cpu++)
        assert_place(&topology, cpu, cpu % 256 / 64, cpu % 64, cpu % 256 / 32);
}

START_TEST(sparse_cpus_and_those_never_seen_online_have_no_place) {
    CLEANUP(topology_deinit) struct topology topology = {0};
    const char *sysfs = tree_new();

    tree_add_cpus(2, 1, 4, 1);
    tree_write("0-1,4-7", "devices/system/cpu/present");
    tree_write("0-1,4,7", "devices/system/cpu/online");
    tree_remove("devices/system/node");
    ck_assert_int_eq(topology_init(&topology, sysfs), 0);
    assert_place(&topology, 2, -1, -1, -1);
    assert_place(&topology, 5, -1, -1, -1);
    assert_place(&topology, 7, 1, 3, 0);
    assert_place(&topology, 8, -1, -1, -1);

    tree_write("0-1,4-5,7", "devices/system/cpu/online");
    ck_assert_int_eq(topology_refresh(&topology, sysfs), 0);
    assert_place(&topology, 5, 1, 1, 0);
}

START_TEST(a_cpu_keeps_its_place_while_offline_and_returns_as_a_new_hotplug_seq) {
    CLEANUP(topology_deinit) struct topology topology = {0};
    const char *sysfs = tree_new();
    char before[PATH_MAX];
    char aside[PATH_MAX];

    tree_add_cpus(2, 1, 2, 1);
    ck_assert_int_eq(topology_init(&topology, sysfs), 0);

    uint64_t first = topology_place(&topology, 3).hotplug_seq;
    uint64_t other = topology_place(&topology, 2).hotplug_seq;

    /* Moved rather than removed, as other file systems than sysfs reuse inode numbers. */
    snprintf(before, sizeof(before), "%s/devices/system/cpu/cpu3/topology", sysfs);
    snprintf(aside, sizeof(aside), "%s/aside", sysfs);
    ck_assert_int_eq(rename(before, aside), 0);
    tree_write("0-2", "devices/system/cpu/online");
    ck_assert_int_eq(topology_refresh(&topology, sysfs), 0);
    assert_place(&topology, 3, 1, 1, 1);
    ck_assert_uint_eq(topology_place(&topology, 3).hotplug_seq, 0);

    tree_add_cpus(2, 1, 2, 1);
    ck_assert_int_eq(topology_refresh(&topology, sysfs), 0);
    assert_place(&topology, 3, 1, 1, 1);
    ck_assert_uint_gt(topology_place(&topology, 3).hotplug_seq, 1);
    ck_assert_uint_ne(topology_place(&topology, 3).hotplug_seq, first);
    ck_assert_uint_eq(topology_place(&topology, 2).hotplug_seq, other);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, any_set_of_cpus_survives_being_written_and_parsed);
    tcase_add_test(tests, a_bad_cpu_list_is_refused);
    tcase_add_test(tests, this_machine_has_each_online_cpu_somewhere);
    add_test_unless(tests, the_xeon_has_two_sockets_of_ten_cores_with_two_threads,
                    tree_xeon_missing());
    tcase_add_test(tests, cores_of_512_cpus_stay_apart_though_each_die_numbers_them_from_zero);
    tcase_add_test(tests, sparse_cpus_and_those_never_seen_online_have_no_place);
    tcase_add_test(tests, a_cpu_keeps_its_place_while_offline_and_returns_as_a_new_hotplug_seq);
}
