/* Event names on large and unusual machines: one real sysfs tree, and generated ones. */
#include "lib/event/catalog.h"
#include "tests/unit/expect.h"
#include "tests/unit/suite.h"
#include "tests/unit/tree.h"

#include <stdio.h>

#define X86_FORMAT "format/event config:0-7\nformat/umask config:8-15\n"
#define ARM_CORE                                                                    \
    "format/event config:0-15\nformat/long config1:0\nformat/filter config3:0-63\n" \
    "format/later config4:0\n"                                                      \
    "events/cpu_cycles event=0x0011\nevents/inst_retired event=0x0008\n"

START_TEST(the_xeon_gives_the_right_attrs_on_the_right_cpus) {
    static const struct expectation table[] = {
        {"cycles", "hw 0:0"},
        {"cpu/event=0xd1,umask=0x20,cmask=2,inv/u", "hw 4:28020d1-kh"},
        {"cpu/mem-loads/pp", "hw 4:1cd:3 precise=2"},
        {"cpu/ldlat=30,mem-loads/,cpu/mem-loads,ldlat=30/", "hw 4:1cd:1e; hw 4:1cd:1e"},
        {"cpu/event=0xb7,umask=1,offcore_rsp=0x3fbc000491/", "hw 4:1b7:3fbc000491"},
        {"topdown-total-slots", "hw 4:20003c *2 whole-core"},
        {"uncore_imc_2/cas_count_write/", "uncore 19:c04@0,10 *6.10352e-05 MiB"},
        {"uncore_imc/cas_count_read/", "uncore 17:304@0,10 + 18:304@0,10 + 19:304@0,10 + "
                                       "20:304@0,10 + 21:304@0,10 *6.10352e-05 MiB"},
        {"imc_[01]/event=1/", "uncore 17:1@0,10 + 18:1@0,10"},
        {"power/energy-pkg/,ENERGY-PKG",
         "uncore 9:2@0,10 *2.32831e-10 Joules; uncore 9:2@0,10 *2.32831e-10 Joules"},
        {"cstate_core/c6-residency/", "uncore 34:2@0-19"},
        {"uncore_qpi_0/event=0x138,match0=0x1c00,mask0=0x1f80/", "uncore 11:200038:1c00:1f80@0,10"},
        {"msr/cpu_thermal_margin/", "other 10:7 C snapshot"},
        {"uncore_qpi/event=0x200/", "!too large for the 9 bits of 'event'"},
        {"c6-residency", "!exists on both cstate_core and cstate_pkg"},
        {"power/energy-pkg.scale/", "!no event or term"},
        {"cpu/mem-loads,mem-stores/", "!after the event 'mem-loads'"},
        {"intel_pt//", "!hardware tracer"},
    };
    const char *sysfs = tree_new();

    tree_add_xeon();
    EXPECT_ALL(sysfs, 0, table);
}

START_TEST(every_event_that_the_xeon_lists_parses) {
    CLEANUP(catalog_deinit) struct catalog catalog = {0};
    CLEANUP(event_list_deinit) struct event_list list = {0};
    CLEANUP(pmus_deinit) struct pmus pmus = {0};
    const char *sysfs = tree_new();
    size_t memory_controllers = 0;

    tree_add_xeon();
    ck_assert_int_eq(pmus_init(&pmus, sysfs), 0);
    ck_assert_uint_eq(pmus.list.count, 34);
    ck_assert_int_eq(catalog_add_sysfs(&catalog, &pmus), 0);
    ARRAY_FOREACH (entry, &catalog.entries) {
        struct error error = {0};

        if (event_list_parse(&list, entry->name, sysfs, 0, &error) < 0)
            ck_abort_msg("%s", error.cause);
        memory_controllers += strstr(entry->name, "/cas_count_read/") != NULL;
    }
    ck_assert_uint_eq(memory_controllers, 1);
}

START_TEST(a_hybrid_cpu_counts_on_both_kinds_of_core) {
    static const struct expectation table[] = {
        {"cycles:u", "hw 0:a00000000-kh@16-23 + 0:400000000-kh@0-15"},
        {"LLC-load-misses", "hw 3:a00010002@16-23 + 3:400010002@0-15"},
        {"r3c", "hw 10:3c@16-23 + 4:3c@0-15"},
        {"cpu/event=0xc0/", "hw 10:c0@16-23 + 4:c0@0-15"},
        {"cpu_atom/instructions/,cpu_core/r1a/", "hw 0:a00000001@16-23; hw 4:1a@0-15"},
        {"topdown-retiring", "hw 10:c2@16-23 + 4:8000@0-15"},
        {"slots", "hw 4:400@0-15"},
        {"cpu_atom/slots/", "!no event or term of the PMU cpu_atom"},
        {"task-clock", "sw 1:1"},
    };
    const char *sysfs = tree_new();

    tree_add_pmu("cpu_core", 4,
                 X86_FORMAT "cpus 0-15\nevents/slots event=0x00,umask=0x4\n"
                            "events/topdown-retiring event=0x00,umask=0x80");
    tree_add_pmu("cpu_atom", 10, X86_FORMAT "cpus 16-23\nevents/topdown-retiring event=0xc2");
    EXPECT_ALL(sysfs, 0, table);
}

START_TEST(a_name_without_its_index_covers_units_that_have_two_numbers) {
    const char *sysfs = tree_new();

    tree_add_pmu("hisi_sccl3_ddrc0_0", 20, "cpumask 0\nformat/event config:0-7");
    tree_add_pmu("hisi_sccl3_ddrc2_1", 21, "cpumask 0\nformat/event config:0-7");
    tree_add_pmu("hisi_sccl31_ddrc0_0", 22, "cpumask 1\nformat/event config:0-7");
    expect_events(sysfs, 0, "hisi_sccl3_ddrc/event=1/", "uncore 20:1@0 + 21:1@0");
}

START_TEST(big_little_uses_each_pmus_own_numbers_where_it_has_them) {
    static const struct expectation table[] = {
        {"cycles,instructions", "hw 8:11@0-3 + 9:11@4-5; hw 8:8@0-3 + 9:8@4-5"},
        {"dTLB-load-misses", "hw 3:800010003@0-3 + 3:900010003@4-5"},
        {"armv8_cortex_a72/cycles/", "hw 9:11@4-5"},
    };
    const char *sysfs = tree_new();

    tree_add_pmu("armv8_cortex_a53", 8, ARM_CORE "cpus 0-3");
    tree_add_pmu("armv8_cortex_a72", 9, ARM_CORE "cpus 4-5");
    EXPECT_ALL(sysfs, 0, table);
}

/* Two sockets of two dies of 24 cores; each die has its own L3 and memory controllers. */
static const char *kunpeng(void) {
    const char *sysfs = tree_new();
    char name[64];
    char files[256];

    tree_add_cpus(2, 2, 24, 1);
    tree_add_pmu("armv8_pmuv3_0", 8, ARM_CORE "cpus 0-95");
    tree_add_pmu("arm_spe_0", 9, "cpumask 0-95\ncaps/min_interval 1024\nformat/jitter config:16");
    for (unsigned die = 0; die < 4; die++) {
        for (unsigned unit = 0; unit < 2; unit++) {
            snprintf(name, sizeof(name), "hisi_sccl%u_l3c%u", 2 * die + 1, 10 * unit + 1);
            snprintf(files, sizeof(files), "cpumask %u\nevents/rd_hit_cpipe config=0x2", 24 * die);
            tree_add_pmu(name, 20 + 2 * die + unit, files);
        }
        snprintf(name, sizeof(name), "hisi_sccl%u_ddrc0", 2 * die + 1);
        snprintf(files, sizeof(files),
                 "cpumask %u\nformat/event config:0-4\nevents/flux_rd event=1", 24 * die);
        tree_add_pmu(name, 40 + die, files);
    }
    tree_add_pmu("smmuv3_pmcg_10002a", 50, "cpumask 0\nevents/tlb_miss config=2");
    tree_add_pmu("smmuv3_pmcg_20012a", 51, "cpumask 48\nevents/tlb_miss config=2");
    tree_add_pmu("arm_cmn_0", 52,
                 "cpumask 0\nformat/type config:0-15\nformat/node config:32-47\n"
                 "events/watch type=5,node=?");
    return sysfs;
}

START_TEST(a_kunpeng_gives_each_unit_its_own_die) {
    static const struct expectation table[] = {
        {"cycles,r11,inst_retired", "hw 0:0; hw 4:11; hw 8:8"},
        {"armv8_pmuv3/cpu_cycles,long/u", "hw 8:11:1-kh"},
        {"hisi_sccl3_l3c1/rd_hit_cpipe/", "uncore 22:2@24"},
        {"hisi_sccl3_l3c/rd_hit_cpipe/", "uncore 22:2@24 + 23:2@24"},
        {"hisi_sccl*_ddrc*/flux_rd/", "uncore 40:1@0 + 41:1@24 + 42:1@48 + 43:1@72"},
        {"flux_rd", "uncore 40:1@0 + 41:1@24 + 42:1@48 + 43:1@72"},
        {"smmuv3_pmcg/tlb_miss/", "uncore 50:2@0 + 51:2@48"},
        {"arm_cmn/watch,node=3/", "uncore 52:300000005@0"},
        {"arm_cmn/watch/", "!needs the term 'node'"},
        {"armv8_pmuv3/filter=5/,armv8_pmuv3/config3=6/", "hw 8:0:0:0:5; hw 8:0:0:0:6"},
        {"armv8_pmuv3/later=1/", "!outside config to config3"},
        {"arm_spe/jitter=1/", "!an SPE session"},
    };
    const char *sysfs = kunpeng();

    EXPECT_ALL(sysfs, 0, table);
}

START_TEST(a_pmus_capabilities_and_terms_can_be_read) {
    CLEANUP(pmus_deinit) struct pmus pmus = {0};
    struct perf_event_attr attr = {.config = 1};

    ck_assert_int_eq(pmus_init(&pmus, kunpeng()), 0);

    const struct pmu *spe = &pmus.list.items[1];

    ck_assert_int_eq(spe->kind, PMU_SPE);
    ck_assert_uint_eq(cpus_count(spe->cpus), 96);
    ck_assert_uint_eq(pmu_capability(spe, "min_interval"), 1024);
    ck_assert_int_eq(pmu_set_term(spe, "jitter", 1, &attr), 0);
    ck_assert_int_eq(pmu_set_term(spe, "jitter", 2, &attr), -ERANGE);
    ck_assert_int_eq(pmu_set_term(spe, "../type", 1, &attr), -ENOENT);
    ck_assert_uint_eq(attr.config, 0x10001);
}

START_TEST(a_machine_of_512_cpus_counts_a_package_once) {
    static const struct expectation table[] = {
        {"cpu/event=0x1c2,umask=3/", "hw 4:1000003c2"},
        {"amd_l3/event=4/", "uncore 11:4@0,32,64,96,128,160,192,224"},
        {"amd_l3/package/", "uncore 11:1@0,64,128,192"},
        {"far/config=1/", "uncore 12:1@511"},
        {"unit/odd/", "!another scale or unit on unit_1"},
    };
    const char *sysfs = tree_new();

    tree_add_cpus(4, 2, 32, 2);
    tree_add_pmu("cpu", 4, "format/event config:0-7,32-35\nformat/umask config:8-15");
    tree_add_pmu("amd_l3", 11,
                 X86_FORMAT "cpumask 0,32,64,96,128,160,192,224\nevents/package event=1\n"
                            "events/package.per-pkg 1");
    tree_add_pmu("far", 12, "cpumask 511");
    tree_add_pmu("unit_0", 13, "cpumask 0\nevents/odd config=1\nevents/odd.scale 2");
    tree_add_pmu("unit_1", 14, "cpumask 0\nevents/odd config=1\nevents/odd.scale 4");
    EXPECT_ALL(sysfs, 0, table);
}

void add_tests(TCase *tests) {
    add_test_unless(tests, the_xeon_gives_the_right_attrs_on_the_right_cpus, tree_xeon_missing());
    add_test_unless(tests, every_event_that_the_xeon_lists_parses, tree_xeon_missing());
    tcase_add_test(tests, a_hybrid_cpu_counts_on_both_kinds_of_core);
    tcase_add_test(tests, a_name_without_its_index_covers_units_that_have_two_numbers);
    tcase_add_test(tests, big_little_uses_each_pmus_own_numbers_where_it_has_them);
    tcase_add_test(tests, a_kunpeng_gives_each_unit_its_own_die);
    tcase_add_test(tests, a_pmus_capabilities_and_terms_can_be_read);
    tcase_add_test(tests, a_machine_of_512_cpus_counts_a_package_once);
}
