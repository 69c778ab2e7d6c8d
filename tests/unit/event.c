/* The syntax of event names, and the names that need no particular machine. */
#include "lib/event/catalog.h"
#include "tests/unit/expect.h"
#include "tests/unit/suite.h"
#include "tests/unit/tree.h"

#include <ctype.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>

static const char *small_machine(void) {
    const char *sysfs = tree_new();

    tree_add_cpus(1, 1, 2, 1);
    tree_add_pmu("cpu", 4,
                 "format/event config:0-7\nformat/umask config:8-15\nformat/any config:21\n"
                 "events/slots event=0x00,umask=0x4");
    tree_add_pmu("software", 1, "");
    tree_add_pmu("tracepoint", 2, "");
    tree_add_pmu("breakpoint", 5, "");
    tree_add_pmu("kprobe", 6, "format/retprobe config:0");
    tree_add_pmu("uprobe", 7, "format/retprobe config:0");
    tree_write("300", "tracing/sched/sched_switch/id");
    tree_write("301", "tracing/sched/sched_wakeup/id");
    tree_write("302", "tracing/sched/sched_wakeup_new/id");
    tree_write("0", "tracing/sched/enable");
    tree_write("400", "tracing/xhci-hcd/xhci_Ring/id");
    return sysfs;
}

START_TEST(generic_names_give_the_kernels_numbers) {
    static const struct expectation table[] = {
        {"cycles,cpu-cycles,CYCLES", "hw 0:0; hw 0:0; hw 0:0"},
        {"instructions , branch-misses,ref-cycles", "hw 0:1; hw 0:5; hw 0:9"},
        {"branches,branch-instructions,idle-cycles-backend", "hw 0:4; hw 0:4; hw 0:8"},
        {"task-clock,faults,cs,migrations,major-faults", "sw 1:1; sw 1:2; sw 1:3; sw 1:4; sw 1:6"},
        {"L1-dcache-loads,l1d-read-miss,LLC-store-misses", "hw 3:0; hw 3:10000; hw 3:10102"},
        {"dtlb-prefetches,branch-load-misses,iTLB-misses", "hw 3:203; hw 3:10005; hw 3:10004"},
        {"r11,R1aF,r0x20d1,rffffffffffffffff",
         "hw 4:11; hw 4:1af; hw 4:20d1; hw 4:ffffffffffffffff whole-core"},
        {"L1-dcache-miss-store", "hw 3:10100"},
        {"iTLB-stores", "!There is no event 'iTLB-stores'"},
        {"LLC-", "!There is no event"},
        {"r10000000000000000", "!There is no event"},
    };
    const char *sysfs = small_machine();

    EXPECT_ALL(sysfs, 0, table);
}

START_TEST(hardware_names_parse_where_there_is_no_pmu) {
    expect_events(tree_new(), 0, "cycles,LLC-loads,r11", "hw 0:0; hw 3:2; hw 4:11");
}

START_TEST(modifiers_and_rates_apply_to_every_family) {
    static const struct expectation table[] = {
        {"cycles:u,cycles:k,cycles:h,cycles:uk", "hw 0:0-kh; hw 0:0-uh; hw 0:0-uk; hw 0:0-h"},
        {"cycles:G,cycles:H,cycles:GH", "hw 0:0-H+G; hw 0:0; hw 0:0+G"},
        {"cycles:ppu,r11:p", "hw 0:0-kh precise=2; hw 4:11 precise=1"},
        {"cpu/slots/u,cpu/slots/:k,slots:u", "hw 4:400-kh; hw 4:400-uh; hw 4:400-kh"},
        {"cs/period=10/,cycles/freq=99/u", "sw 1:3 period=10; hw 0:0-kh freq=99"},
        {"cpu/event=1, period=0x10/", "hw 4:1 period=16"},
        {"sched:sched_switch/period=5/k", "tp 2:12c-uh period=5 sched/sched_switch"},
        {"mem:0x10/8:w/period=2/,cs", "bp 5:0:10:8 access=2 period=2; sw 1:3"},
        {"cycles:pppp", "!more precision"},
        {"cycles:Du,cs:I,cpu/slots/e", "hw 0:0-kh pinned; sw 1:3 not-idle; hw 4:400 exclusive"},
        {"{cycles,r11:k}:DWSP", "hw 0:0 group=0 pinned; hw 4:11-uh group=0 pinned"},
        {"mem:8:W,mem:8:w:D", "bp 5:0:8:4 access=2; bp 5:0:8:4 access=2 pinned"},
        {"sched:keep,sched:keep:e", "tp 2:12f sched/keep; tp 2:12f sched/keep exclusive"},
        {"DURATION_TIME,{user_time,system_time}:u",
         "tool 4294967294:1 ns; tool 4294967294:2 group=0 ns; tool 4294967294:3 group=0 ns"},
        {"cycles:b", "!unknown modifier 'b'"},
        {"cycles:DD", "!unknown modifier 'DD'"},
        {"cpu/slots/x", "!unknown modifier 'x'"},
        {"cs/period=0/", "!needs a positive number for 'period'"},
        {"cs/period=0x8000000000000000/", "!needs a positive number"},
        {"cs/period=1,freq=1/", "!both a period and a frequency"},
    };
    const char *sysfs = small_machine();

    tree_write("303", "tracing/sched/keep/id");
    EXPECT_ALL(sysfs, 0, table);
}

START_TEST(groups_are_numbered_and_hand_down_their_modifiers) {
    static const struct expectation table[] = {
        {"{cs,faults},cs,{ cs }", "sw 1:3 group=0; sw 1:2 group=0; sw 1:3; sw 1:3 group=1"},
        {"{cycles:p,cpu/event=1,umask=2/, mem:8/8}:u",
         "hw 0:0-kh precise=1 group=0; hw 4:201-kh group=0; bp 5:0:8:8-kh access=3 group=0"},
        {"{cs,{cs}}", "!group inside a group"},
        {"{cs,faults", "!lacks a closing '}'"},
        {"cs}", "!brace out of place"},
        {"{cs}:x", "!no modifier"},
        {"{}", "!empty name"},
        {"cs,,cs", "!empty name"},
        {"", "!empty name"},
        {"cpu/event=1", "!lacks its closing '/'"},
        {"c\033s", "!not printable"},
    };
    const char *sysfs = small_machine();

    EXPECT_ALL(sysfs, 0, table);
}

START_TEST(breakpoints_take_an_address_a_length_and_an_access) {
    static const struct expectation table[] = {
        {"mem:0x1000", "bp 5:0:1000:4 access=3"},
        {"MEM:4096/8:w,mem:0x1001/1:rw:u", "bp 5:0:1000:8 access=2; bp 5:0:1001:1-kh access=3"},
        {"mem:0x1000:u", "bp 5:0:1000:4-kh access=3"},
        {"mem:0x1004/4:x", "bp 5:0:1004:4 access=4"},
        {"mem:0x1000:wx", "!both execution and data"},
        {"mem:0x1000/3", "!length other than"},
        {"mem:0x1002/8", "!no multiple of its length"},
        {"mem:main", "!has 'main' for an address"},
        {"mem:0x1000:q", "!unknown access"},
    };
    const char *sysfs = small_machine();

    EXPECT_ALL(sysfs, 0, table);
}

START_TEST(tracepoints_match_globs_in_any_case) {
    static const struct expectation table[] = {
        {"sched:sched_switch", "tp 2:12c sched/sched_switch"},
        {"SCHED:Sched_Switch", "tp 2:12c sched/sched_switch"},
        {"xhci-hcd:xhci_ring", "tp 2:190 xhci-hcd/xhci_Ring"},
        {"s*:*wake*", "tp 2:12d sched/sched_wakeup; tp 2:12e sched/sched_wakeup_new"},
        {"sched:enable", "!There is no event"},
        {"sched:nothing*", "!There is no event"},
        {"..:tracing", "!There is no event"},
        {"sched:..", "!There is no event"},
    };
    const char *sysfs = small_machine();

    EXPECT_ALL(sysfs, 0, table);
    expect_events(tree_new(), 0, "sched:sched_switch", "!tracefs, which is not mounted");
}

START_TEST(without_the_right_nothing_is_learned_about_tracepoints) {
    const char *sysfs = small_machine();

    expect_events(sysfs, EVENT_PARSE_NO_TRACEPOINTS, "sched:sched_switch",
                  "!can only be a tracepoint");
    expect_events(sysfs, EVENT_PARSE_NO_TRACEPOINTS, "sched:nothing", "!can only be a tracepoint");
    expect_events(sysfs, EVENT_PARSE_NO_TRACEPOINTS, "sched_switch", "!See 'kperfctl events'");
}

START_TEST(no_spelling_gets_round_an_events_class) {
    static const struct expectation table[] = {
        {"software/config=3/", "sw 1:3"},
        {"tracepoint/config=300/", "!SUBSYSTEM:NAME"},
        {"breakpoint/config1=0x1000,config2=8/", "!mem:ADDRESS"},
        {"kprobe/config1=0x1000/", "!would create a probe"},
        {"?probe/config1=0x1000/", "!would create a probe"},
        {"[cu]p*/config1=0x1000/", "!PMUs of different kinds"},
        {"cycles/config=0x600000000/", "!has no term 'config'"},
        {"cpu/cycles,config=0x600000000/", "!no event or term"},
        {"perf::sched:sched_switch", "!There is no event"},
        {"cpu/event=0x3c,any/,r20003c", "hw 4:20003c whole-core; hw 4:20003c whole-core"},
        {"cpu/..=1/", "!no event or term"},
        {"../cpu/", "!this machine lacks"},
    };
    const char *sysfs = small_machine();

    EXPECT_ALL(sysfs, 0, table);
}

START_TEST(a_misspelt_name_suggests_the_nearest) {
    static const struct expectation table[] = {
        {"cylces:u", "!Did you mean 'cycles'"},
        {"page_faults", "!Did you mean 'page-faults'"},
        {"instr", "!Did you mean 'instructions'"},
        {"migration", "!Did you mean 'migrations'"},
        {"sched:sched_swich", "!Did you mean 'sched:sched_switch'"},
        {"sched_switch", "!Did you mean 'sched:sched_switch'"},
        {"cpu/evnt=1/", "!Did you mean 'event'"},
        {"cpi/slots/", "!Did you mean 'cpu/slots/'"},
        {"zzzzzzzz", "!See 'kperfctl events'"},
    };
    const char *sysfs = small_machine();

    EXPECT_ALL(sysfs, 0, table);
}

#if defined(__x86_64__) /* libpfm4 has the tables of its own architecture alone */
START_TEST(vendor_names_encode_for_other_cpus) {
    static const struct expectation table[] = {
        {"netburst::global_power_events:RUNNING", "hw 4:3000020f0003d000"},
        {"netburst::global_power_events:RUNNING:u", "hw 4:3000020f0003d000-kh"},
        {"netburst::instr_retired:NBOGUSNTAG:k", "hw 4:4c00020f00039000-uh"},
        {"netburst::instr_retired:NBOGUSNTAG:precise=1", "!that its PMU lacks"},
        {"netburst::instr_retired:NBOGUSNTAG:h", "!that its PMU lacks"},
        {"skx::MEM_LOAD_RETIRED:L3_MISS", "hw 4:20d1"},
        {"SKX::mem_load_retired.l3_miss:pp", "hw 4:20d1 precise=2"},
        {"skx::INST_RETIRED:ANY_P:u=1:c=2:period=7", "hw 4:20000c0-kh period=7"},
        {"skx::INST_RETIRED:ANY_P/period=9/k", "hw 4:c0-uh period=9"},
        {"skx::INST_RETIRED:ANY_P:pinned=1", "!the daemon's to decide"},
        {"skx::INST_RETIRED:ANY_P:u=0:k=0", "!excludes every mode"},
        {"snb::L2_LINES_IN:S,snb::L2_LINES_IN:S:D", "hw 4:2f1; hw 4:2f1 pinned"},
        {"snb::L2_LINES_IN:I,{snb::L2_LINES_IN:E}:SI", "hw 4:1f1; hw 4:4f1 group=0 not-idle"},
        {"skx::INST_RETIRED:ANY_P:c=1:e", "hw 4:10400c0"},
        {"skx::MEM_LOAD_RETIRED", "!needs a unit mask"},
        {"skx::MEM_LOAD_RETIRED:L3_MIS", "!Did you mean 'skx::MEM_LOAD_RETIRED:L3_MISS'"},
    };
    const char *sysfs = small_machine();

    EXPECT_ALL(sysfs, EVENT_PARSE_FOREIGN, table);
    expect_events(sysfs, 0, "netburst::global_power_events:RUNNING", "!another CPU");
}

START_TEST(this_cpus_vendor_names_need_no_model_and_go_to_its_pmu) {
    const char *sysfs = small_machine();

    setenv("LIBPFM_FORCE_PMU", "skx", 1);
    expect_events(sysfs, EVENT_PARSE_NO_TRACEPOINTS, "mem_load_retired:l3_miss", "hw 4:20d1");
    expect_events(sysfs, EVENT_PARSE_NO_TRACEPOINTS, "mem_load_retird:l3_miss",
                  "!Did you mean 'skx::MEM_LOAD_RETIRED:L3_MISS'");
    expect_events(sysfs, 0, "INST_RETIRED:ANY_P:t=1", "hw 4:2000c0 whole-core");
}

START_TEST(a_plain_vendor_name_never_counts_only_one_kind_of_core) {
    const char *sysfs = tree_new();

    tree_add_pmu("cpu_core", 4, "cpus 0-1");
    tree_add_pmu("cpu_atom", 10, "cpus 2-3");
    setenv("LIBPFM_FORCE_PMU", "skx", 1);
    expect_events(sysfs, 0, "MEM_LOAD_RETIRED.L3_MISS", "!write skx::MEM_LOAD_RETIRED.L3_MISS");
    expect_events(sysfs, 0, "skx::MEM_LOAD_RETIRED.L3_MISS", "hw 4:20d1@0-1");
}

/* libpfm4 reads a box's type from the real /sys, so the tree has to be there. */
START_TEST(a_plain_uncore_name_sums_every_box) {
    const char *sysfs = tree_new();

    tree_add_pmu("uncore_imc_0", 17, "cpumask 0\nperf_event_mux_interval_ms 4");
    tree_add_pmu("uncore_imc_1", 18, "cpumask 0");
    tree_add_pmu("uncore_imc_free_running_0", 19, "cpumask 0");
    tree_write("17", "devices/uncore_imc_0/type");
    setenv("LIBPFM_FORCE_PMU", "skx_unc_imc0", 1);
    ck_assert_int_eq(unshare(CLONE_NEWNS), 0);
    ck_assert_int_eq(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    ck_assert_int_eq(mount(sysfs, "/sys", NULL, MS_BIND, NULL), 0);
    expect_events(sysfs, 0, "UNC_M_CAS_COUNT.RD", "uncore 17:304@0 + 18:304@0");
    expect_events(sysfs, 0, "skx_unc_imc0::UNC_M_CAS_COUNT.RD", "uncore 17:304@0");
    ck_assert_int_eq(umount("/sys"), 0);
}
#endif

START_TEST(narrowing_renames_an_event_to_what_would_give_the_same) {
    static const char *const names[][2] = {
        {"cycles", "cycles:u"},        {"cycles:p", "cycles:pu"},
        {"cpu/slots/", "cpu/slots/u"}, {"cpu/slots/H", "cpu/slots/Hu"},
        {"mem:8/8:w", "mem:8/8:w:u"},  {"mem:8/8", "mem:8/8:u"},
        {"cs/name='cs'/", "cs:u"},     {"sched:*switch", "sched:sched_switch:u"},
    };
    const char *sysfs = small_machine();

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        CLEANUP(event_list_deinit) struct event_list list = {0};
        CLEANUP(buffer_deinit) struct buffer narrowed = {0};

        ck_assert_int_eq(event_list_parse(&list, names[i][0], sysfs, 0, NULL), 0);
        ck_assert(!list.events.items[0].modes_given);
        ck_assert_int_eq(event_narrow(&list, &list.events.items[0]), 0);
        ck_assert_str_eq(list.events.items[0].name, names[i][1]);
        describe_events(&list, &narrowed);
        expect_events(sysfs, 0, names[i][1], buffer_cstring(&narrowed));
    }
}

static void expect_repeated(const char *before, const char *item, int times, const char *after,
                            const char *expected) {
    CLEANUP(buffer_deinit) struct buffer text = {0};

    buffer_text(&text, before);
    while (times--)
        buffer_text(&text, item);
    buffer_text(&text, after);
    expect_events(small_machine(), 0, buffer_cstring(&text), expected);
}

START_TEST(each_size_has_a_stated_limit) {
    expect_repeated("", "cs,", EVENTS_MAX, "cs", "!beyond 512 events");
    expect_repeated("{", "cs,", 64, "cs}", "!more than 64 events");
    expect_repeated("cpu/", "any,", 32, "any/", "!more than 32 terms");
    expect_repeated("", "x", 256, "", "!longer than 255");
    expect_repeated("", "*?", 120, ":*x", "!There is no event");
}

START_TEST(every_listed_name_parses_in_any_letter_case) {
    CLEANUP(catalog_deinit) struct catalog catalog = {0};
    CLEANUP(pmus_deinit) struct pmus pmus = {0};
    const char *sysfs = small_machine();
    uint64_t seed = 1;

    ck_assert_int_eq(pmus_init(&pmus, sysfs), 0);
    ck_assert_int_eq(catalog_add_generic(&catalog), 0);
    ck_assert_int_eq(catalog_add_sysfs(&catalog, &pmus), 0);
    ck_assert_int_eq(catalog_add_tracepoints(&catalog), 0);
    ck_assert_uint_eq(catalog.entries.count, 21 + 32 + 1 + 4);
    ARRAY_FOREACH (entry, &catalog.entries) {
        CLEANUP(event_list_deinit) struct event_list list = {0};
        CLEANUP(buffer_deinit) struct buffer expected = {0};
        char *mixed = arena_strdup(&catalog.arena, entry->alias ? entry->alias : entry->name);

        for (char *at = mixed; *at; at++)
            *at = (char)(test_random(&seed) & 1 ? toupper(*at) : tolower(*at));
        ck_assert_int_eq(event_list_parse(&list, entry->name, sysfs, 0, NULL), 0);
        describe_events(&list, &expected);
        expect_events(sysfs, 0, mixed, buffer_cstring(&expected));
    }
}

static void assert_survives_a_snapshot(const struct event_list *list) {
    CLEANUP(event_list_deinit) struct event_list copy = {0};
    CLEANUP(buffer_deinit) struct buffer expected = {0};
    CLEANUP(buffer_deinit) struct buffer actual = {0};
    struct snapshot saved = {0};

    event_list_save(list, &saved);

    struct snapshot_reader whole = {.bytes = cursor_over(saved.bytes.data, saved.bytes.size)};
    struct snapshot_reader cut = {.bytes = cursor_over(saved.bytes.data, saved.bytes.size - 1)};

    ck_assert_int_eq(event_list_restore(&copy, &whole), 0);
    describe_events(list, &expected);
    describe_events(&copy, &actual);
    ck_assert_str_eq(buffer_cstring(&actual), buffer_cstring(&expected));
    ck_assert_str_eq(copy.events.items[0].name, list->events.items[0].name);
    ck_assert_int_eq(event_list_restore(&copy, &cut), -EBADMSG);
    buffer_deinit(&saved.bytes);
}

static void assert_classes_match_types(const struct event_list *list) {
    static const enum event_class by_type[] = {
        EVENT_HARDWARE, EVENT_SOFTWARE,   EVENT_TRACEPOINT,   EVENT_HARDWARE,
        EVENT_HARDWARE, EVENT_BREAKPOINT, [9] = EVENT_UNCORE,
    };

    ARRAY_FOREACH (event, &list->events) {
        uint32_t type = event->parts[0].attr.type;

        ck_assert_msg(type <= 5 || type == 9, "'%s' has type %u", event->name, type);
        ck_assert_int_eq(event->class, by_type[type]);
        ck_assert(type != PERF_TYPE_HARDWARE || event->parts[0].attr.config >> 32 == 0);
    }
}

START_TEST(any_text_is_explained_or_gives_events_that_survive_a_snapshot) {
    static const char *const names[] = {
        "cycles",
        "cs",
        "r11",
        "mem:8/8:w",
        "sched:*",
        "power/pkg/",
        "{cs,r1}",
        "cpu/slots/",
        "LLC-loads",
        "cpu/event=2,any/",
        "software/config=3/",
        "kprobe//",
    };
    static const char *const pieces[] = {
        ",", ",", ":u", ":k", "p", "/",  "/period=5/", "{",
        "}", "*", "=",  " ",  ":", "..", "config=7",
    };
    const char *sysfs = small_machine();
    uint64_t seed = 1;
    int accepted = 0;

    tree_add_pmu("power", 9,
                 "cpumask 0\nevents/pkg config=2\nevents/pkg.scale .5\nevents/pkg.unit J");
    for (int round = 0; round < 1500; round++) {
        CLEANUP(event_list_deinit) struct event_list list = {0};
        CLEANUP(buffer_deinit) struct buffer text = {0};
        struct error error = {0};

        for (uint64_t i = 0, count = 1 + test_random(&seed) % 5; i < count; i++)
            buffer_text(&text, (i + (test_random(&seed) % 8 == 0)) % 2
                                   ? pieces[test_random(&seed) % COUNT_OF(pieces)]
                                   : names[test_random(&seed) % COUNT_OF(names)]);
        if (event_list_parse(&list, buffer_cstring(&text), sysfs, 0, &error) < 0) {
            ck_assert_msg(error.kind == ERROR_INVALID_EVENT && *error.remedy && !list.events.count,
                          "'%s': %s", (const char *)text.data, error.cause);
            continue;
        }
        accepted++;
        assert_classes_match_types(&list);
        assert_survives_a_snapshot(&list);
    }
    ck_assert_int_gt(accepted, 300);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, generic_names_give_the_kernels_numbers);
    tcase_add_test(tests, hardware_names_parse_where_there_is_no_pmu);
    tcase_add_test(tests, modifiers_and_rates_apply_to_every_family);
    tcase_add_test(tests, groups_are_numbered_and_hand_down_their_modifiers);
    tcase_add_test(tests, breakpoints_take_an_address_a_length_and_an_access);
    tcase_add_test(tests, tracepoints_match_globs_in_any_case);
    tcase_add_test(tests, without_the_right_nothing_is_learned_about_tracepoints);
    tcase_add_test(tests, no_spelling_gets_round_an_events_class);
    tcase_add_test(tests, a_misspelt_name_suggests_the_nearest);
#if defined(__x86_64__)
    tcase_add_test(tests, vendor_names_encode_for_other_cpus);
    tcase_add_test(tests, this_cpus_vendor_names_need_no_model_and_go_to_its_pmu);
    tcase_add_test(tests, a_plain_vendor_name_never_counts_only_one_kind_of_core);
    add_test_unless(tests, a_plain_uncore_name_sums_every_box, geteuid() ? "needs root" : NULL);
#endif
    tcase_add_test(tests, narrowing_renames_an_event_to_what_would_give_the_same);
    tcase_add_test(tests, each_size_has_a_stated_limit);
    tcase_add_test(tests, every_listed_name_parses_in_any_letter_case);
    tcase_add_test(tests, any_text_is_explained_or_gives_events_that_survive_a_snapshot);
}
