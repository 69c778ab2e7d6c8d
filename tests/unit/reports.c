/* kperfctl's reports, on made-up results: what no kernel here produces, or not on demand. */
#include "client/kperfctl/formats/report.h"
#include "client/kperfctl/output/text.h"
#include "lib/base/json.h"
#include "tests/unit/suite.h"

#include <json-c/json.h>
#include <stdio.h>

static void assert_contains(const char *text, const char *part) {
    ck_assert_msg(text && strstr(text, part), "no '%s' in:\n%s", part, text ?: "");
}

static void assert_lacks(const char *text, const char *part) {
    ck_assert_msg(text && !strstr(text, part), "'%s' in:\n%s", part, text ?: "");
}

static const struct kperf_event_info cycles = {.name = "cycles:u", .frequency = 1000, .scale = 1};
static const struct kperf_event_info instructions = {.name = "instructions:u",
                                                     .config = PERF_COUNT_HW_INSTRUCTIONS};
static const struct kperf_event_info energy = {
    .name = "power/energy-pkg/", .type = 9, .unit = "Joules", .scale = 0.25};
static const struct kperf_event_info *const events[] = {&cycles, &instructions, &energy};
static const struct kperf_summary summary;

static struct kperf_session_info info;
static struct output out = {.fd = -1};
static struct report report;

static void begin(const struct format *format, enum kperf_kind kind) {
    info = (struct kperf_session_info){.kind = kind,
                                       .target = "pid 1",
                                       .events = events,
                                       .event_count = COUNT_OF(events),
                                       .summary = kind == KPERF_KIND_COUNTING ? NULL : &summary};
    out = OUTPUT_IN_MEMORY;
    report = REPORT_INIT;
    report.format = format;
    report.out = &out;
    report.info = &info;
    report.sort.keys = KEY_FUNCTION;
}

static void begin_samples(const struct format *format) {
    begin(format, KPERF_KIND_SAMPLING);
    ck_assert_int_eq(report_begin(&report), 0);
}

static const char *end_samples(void) {
    ck_assert_int_eq(report_end(&report), 0);
    return buffer_cstring(&out.buffer);
}

static void clean_up(void) {
    report_deinit(&report);
    output_deinit(&out);
    report = REPORT_INIT;
}

static void add(struct kperf_sample sample) {
    sample.event = events[sample.event_index];
    sample.comm = "app";
    sample.count = sample.count ?: 1;
    ck_assert_int_eq(report_sample(&report, &sample), 0);
}

static const char *show_counts(const struct format *format, const struct kperf_count *const *rows,
                               size_t count) {
    struct kperf_counts counts = {.counts = rows, .count = count, .elapsed_ns = NS_PER_S};

    begin(format, KPERF_KIND_COUNTING);
    ck_assert_int_eq(report_counts(&report, &counts, NULL), 0);
    return buffer_cstring(&out.buffer);
}

static struct kperf_count count_of(uint32_t event, enum kperf_status status, uint64_t raw,
                                   uint64_t enabled, uint64_t running) {
    return (struct kperf_count){.event = events[event]->name,
                                .event_index = event,
                                .status = status,
                                .raw = raw,
                                .value = running ? raw * enabled / running : 0,
                                .enabled_ns = enabled,
                                .running_ns = running};
}

START_TEST(text_marks_estimates_and_applies_scale_and_unit) {
    struct kperf_count a = count_of(0, KPERF_STATUS_SCALED, 1000, 100, 50),
                       b = count_of(1, KPERF_STATUS_EXACT, 3000, 100, 100),
                       c = count_of(2, KPERF_STATUS_SCALED, 10, 100, 100);

    c.partial = true;

    const char *text = show_counts(&format_text, (const struct kperf_count *[]){&a, &b, &c}, 3);

    assert_contains(text, "~2,000");
    assert_contains(text, "scaled, ran 50.0%");
    assert_contains(text, "~1.50 instructions per cycle");
    assert_contains(text, ">=2.50  Joules");
    assert_contains(text, "partial");
}
END_TEST

START_TEST(an_uncounted_event_is_never_shown_as_zero) {
    struct kperf_count row = count_of(0, KPERF_STATUS_NOT_COUNTED, 0, 100, 0);
    const struct kperf_count *rows[] = {&row};

    assert_contains(show_counts(&format_text, rows, 1), "not counted");
    clean_up();
    assert_contains(show_counts(&format_json, rows, 1), "\"value\":null");
    clean_up();
    assert_contains(show_counts(&format_csv, rows, 1), "\"cycles:u\",,");
    clean_up();
    assert_lacks(show_counts(&format_prometheus, rows, 1), "kperf_events_total{");
    assert_contains(buffer_cstring(&out.buffer), "kperf_exact{event=\"cycles:u\"} 0\n");
}
END_TEST

START_TEST(an_interval_has_a_status_of_its_own) {
    static const struct {
        uint64_t raw, enabled, running, value;
        enum kperf_status status;
    } cases[] = {
        {1700, 200, 150, 700, KPERF_STATUS_EXACT},    {1100, 200, 75, 400, KPERF_STATUS_SCALED},
        {1000, 200, 50, 0, KPERF_STATUS_NOT_COUNTED}, {1000, 100, 50, 0, KPERF_STATUS_EXACT},
        {900, 200, 150, 0, KPERF_STATUS_SCALED},
    };
    struct kperf_count before = count_of(0, KPERF_STATUS_SCALED, 1000, 100, 50);
    struct kperf_count now =
        count_of(0, KPERF_STATUS_SCALED, cases[_i].raw, cases[_i].enabled, cases[_i].running);
    struct kperf_count newcomer = count_of(0, KPERF_STATUS_EXACT, 5, 1, 1);
    struct kperf_counts earlier = {.counts = (const struct kperf_count *[]){&before}, .count = 1};
    struct kperf_counts later = {.counts = (const struct kperf_count *[]){&newcomer, &now},
                                 .count = 2};
    CLEANUP(interval_counts_deinit) struct interval_counts interval = {0};

    newcomer.tid = 7;
    ck_assert_int_eq(interval_counts_build(&interval, &later, &earlier), 0);
    ck_assert_uint_eq(interval.rows.items[0].value, 5);
    ck_assert_int_eq(interval.rows.items[1].status, cases[_i].status);
    ck_assert_uint_eq(interval.rows.items[1].value, cases[_i].value);
}
END_TEST

static const struct kperf_frame first = {
    .id = 1, .name = "first", .module = "/app", .offset = 0x10};
static const struct kperf_frame second = {
    .id = 2, .name = "second", .module = "/app", .offset = 0x20};
static const struct kperf_stack in_first = {1, 1, &first, NULL},
                                in_second = {2, 2, &second, &in_first};

START_TEST(ids_mean_nothing_in_the_next_generation) {
    static const struct kperf_frame other = {.id = 1, .name = "other", .module = "/app"},
                                    again = {.id = 2, .name = "first", .module = "/app"};

    begin_samples(_i ? &format_jsonl : &format_folded);
    add((struct kperf_sample){.generation = 1, .stack = &in_first});
    add((struct kperf_sample){.generation = 2, .stack = &(struct kperf_stack){1, 1, &other, NULL}});
    add((struct kperf_sample){
        .generation = 2, .stack = &(struct kperf_stack){2, 1, &again, NULL}, .count = 4});
    add((struct kperf_sample){.generation = 2});
    if (_i)
        assert_contains(end_samples(), "\"stack\":[\"other\"]");
    else
        ck_assert_str_eq(end_samples(), "app;first 5\napp;other 1\napp;[unknown] 1\n");
}
END_TEST

/* At a frequency, each new counter begins with a burst of periods that weigh next to nothing. */
START_TEST(folded_weighs_samples_by_their_periods_and_keeps_their_number) {
    begin_samples(&format_folded);
    for (int i = 0; i < 10; i++) {
        add((struct kperf_sample){.stack = &in_first, .period = 100000});
        add((struct kperf_sample){.stack = &in_second, .period = 900000});
    }
    ck_assert_str_eq(end_samples(), "app;first 2\napp;first;second 18\n");
}

START_TEST(a_short_period_of_cycles_is_not_a_whole_interval) {
    static const struct kperf_event_info on_big_little = {
        .name = "cycles:u", .type = 9, .config = 0x11, .frequency = 1000};
    struct kperf_sample sample = {.event = &on_big_little, .count = 1, .period = 2000000};

    ck_assert(event_measures_time(sample.event) && !event_measures_time(&instructions));
    ck_assert_uint_eq(sample_cpu_ns(&sample), NS_PER_MS);
    sample.period = 1;
    ck_assert_uint_lt(sample_cpu_ns(&sample), 10);
}

START_TEST(a_level_is_a_gauge_and_is_never_subtracted) {
    struct kperf_count row = count_of(1, KPERF_STATUS_EXACT, 40, 100, 100);
    struct kperf_counts counts = {.counts = (const struct kperf_count *[]){&row}, .count = 1};
    CLEANUP(interval_counts_deinit) struct interval_counts interval = {0};

    row.snapshot = true;
    assert_lacks(show_counts(&format_prometheus, counts.counts, 1), "kperf_events_total{");
    assert_contains(buffer_cstring(&out.buffer), "kperf_level{event=\"instructions:u\"} 40\n");
    ck_assert_int_eq(interval_counts_build(&interval, &counts, &counts), 0);
    ck_assert_uint_eq(interval.rows.items[0].value, 40);
}

START_TEST(a_profile_does_not_grow_with_the_generations) {
    begin_samples(&format_folded);
    for (uint32_t generation = 1; generation <= 5; generation++)
        add((struct kperf_sample){.generation = generation, .stack = &in_second});
    ck_assert_uint_eq(report.profile.stacks.nodes.count, 2);
    ck_assert_uint_eq(report.profile.entries.count, 1);
    ck_assert_str_eq(end_samples(), "app;first;second 5\n");
}
END_TEST

START_TEST(equal_stacks_with_different_ids_are_reported_as_one) {
    begin_samples(_i ? &format_pprof : &format_folded);
    add((struct kperf_sample){.stack = &in_first});
    add((struct kperf_sample){.stack = &(struct kperf_stack){2, 1, &first, NULL}});
    if (_i)
        ck_assert_uint_eq(report.profile.entries.count, 1);
    else
        ck_assert_str_eq(end_samples(), "app;first 2\n");
}
END_TEST

START_TEST(recursion_counts_once_in_a_total) {
    begin_samples(&format_json);
    add((struct kperf_sample){
        .stack = &(struct kperf_stack){3, 3, &first, &in_second}, .count = 3, .period = 3});
    add((struct kperf_sample){.stack = &in_second, .period = 1});
    assert_contains(
        end_samples(),
        "\"first\",\"module\":\"/app\",\"event\":\"cycles:u\",\"samples\":3,\"total\":4,");
}
END_TEST

START_TEST(cycles_become_time_beside_off_cpu_time) {
    begin(&format_folded, KPERF_KIND_SAMPLING);
    info.off_cpu = true;
    ck_assert_int_eq(report_begin(&report), 0);
    add((struct kperf_sample){.stack = &in_first, .count = 2, .period = 6000000});
    add((struct kperf_sample){.kind = KPERF_SAMPLE_BLOCKED,
                              .event_index = 2,
                              .stack = &in_first,
                              .period = 5 * NS_PER_MS});
    add((struct kperf_sample){
        .kind = KPERF_SAMPLE_PREEMPTED, .event_index = 2, .stack = &in_first, .period = 7000});
    ck_assert_str_eq(end_samples(),
                     "app;first 2000\napp;first;[blocked] 5000\napp;first;[preempted] 7\n");
}
END_TEST

static void add_branches(void) {
    static const struct kperf_branch hot = {
        .from = &first, .to = &second, .cycles = 4, .predicted = true};
    static const struct kperf_branch wrong = {
        .from = &second, .to = &first, .cycles = 30, .mispredicted = true};
    static const struct kperf_branch *const branches[] = {&hot, &wrong, &hot, &hot};

    add((struct kperf_sample){.pid = 1,
                              .tid = 1,
                              .period = 1,
                              .stack = &in_first,
                              .branches = branches,
                              .branch_count = 4});
}

START_TEST(text_lists_the_hottest_and_the_most_mispredicted_branches) {
    begin_samples(&format_text);
    add_branches();

    const char *hottest = strstr(end_samples(), "Hottest branches"),
               *worst = strstr(hottest, "Most mispredicted");

    assert_contains(hottest,
                    "To\n75.0%      3             0       4  first (0x10)   second (0x20)\n");
    assert_contains(worst, "25.0%      1             1      30  second (0x20)  first (0x10)\n");
    assert_lacks(worst, "75.0%");
}
END_TEST

START_TEST(perf_reads_the_branches_in_a_perf_data) {
    char path[] = "/tmp/kperf-branches-XXXXXX", command[128], line[512] = "";

    ck_assert_int_eq(close(mkstemp(path)), 0);
    begin(&format_perf, KPERF_KIND_SAMPLING);
    ck_assert_int_eq(output_open(&out, path, 0, NULL), 0);
    ck_assert_int_eq(report_begin(&report), 0);
    add_branches();
    end_samples();
    ck_assert_int_eq(output_commit(&out, false, NULL), 0);
    snprintf(command, sizeof(command), "perf script -i %s -F brstack 2>&1", path);

    FILE *perf = popen(command, "r"); /* NOLINT(cert-env33-c) */

    ck_assert_ptr_nonnull(fgets(line, sizeof(line), perf));
    pclose(perf);
    unlink(path);
    assert_contains(line, "0x100010000000010/0x100010000000020/P/-/-/4");
    assert_contains(line, "0x100010000000020/0x100010000000010/M/-/-/30");
}
END_TEST

START_TEST(text_ranks_spe_code_and_cache_lines_by_latency_and_misses) {
    begin_samples(&format_text);
    add((struct kperf_sample){
        .stack = &in_first,
        .spe = &(struct kperf_spe){.virtual_address = 0x1008, .total_latency = 500}});
    add((struct kperf_sample){
        .stack = &in_first,
        .spe = &(struct kperf_spe){.virtual_address = 0x1038, .total_latency = 300}});
    add((struct kperf_sample){
        .stack = &in_second,
        .spe =
            &(struct kperf_spe){.virtual_address = 0x1040, .total_latency = 200, .events = 0x28}});

    const char *text = end_samples(), *by_misses = strstr(text, "Cache lines by misses");

    assert_contains(text, "Code\n  80.0%        2   400    0    0    0  first (0x10)\n");
    assert_contains(text, "access\n  80.0%        2   400    0    0    0    0      0x1000  first");
    assert_contains(by_misses, "  20.0%        1   200    1    0    1    0      0x1040  second");
    assert_lacks(by_misses, "0x1000");
}
END_TEST

START_TEST(any_bytes_give_valid_json_and_harmless_text) {
    static const char bytes[] =
        "a\"\\</!\n\033\177\xc2\x9b\xe2\xae\x80\xf0\x9f\x98\xed\xa0\xc0\xff";
    uint64_t seed = 1;

    for (int round = 0; round < 5000; round++) {
        CLEANUP(buffer_deinit) struct buffer json = {0}, safe = {0};
        struct json_tokener *parser = json_tokener_new();
        char name[9] = "";

        for (size_t i = 0; i < sizeof(name) - 1; i++)
            name[i] = bytes[test_random(&seed) % (sizeof(bytes) - 1)];
        json_string(&json, NULL, name);
        text_safe(&safe, name);
        /* When strict, json-c 0.18 takes every byte beyond ASCII for a control character. */
        json_tokener_set_flags(parser, JSON_TOKENER_VALIDATE_UTF8 |
                                           (JSON_C_MINOR_VERSION == 18 ? 0 : JSON_TOKENER_STRICT));

        const char *written = buffer_cstring(&json);
        struct json_object *parsed = json_tokener_parse_ex(parser, written, -1);
        const char *back = json_object_get_string(parsed), *original = name;

        ck_assert_msg(back && !strstr(written, "</") && !strstr(written, "<!"), "%s", written);
        while (*original)
            ck_assert_uint_eq(utf8_next(&back), utf8_next(&original));
        for (const char *at = buffer_cstring(&safe); *at;)
            ck_assert(!unicode_is_control(utf8_next(&at)));
        json_object_put(parsed);
        json_tokener_free(parser);
    }
}
END_TEST

START_TEST(a_share_is_100_percent_only_if_nothing_is_missing) {
    ck_assert_str_eq(figure_percent(999999, 1000000).text, "99.9%");
    ck_assert_str_eq(figure_percent(5, 5).text, "100.0%");
    ck_assert_str_eq(figure_count(UINT64_MAX).text, "18,446,744,073,709,551,615");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, clean_up);
    tcase_add_test(tests, text_marks_estimates_and_applies_scale_and_unit);
    tcase_add_test(tests, an_uncounted_event_is_never_shown_as_zero);
    tcase_add_loop_test(tests, an_interval_has_a_status_of_its_own, 0, 5);
    tcase_add_loop_test(tests, ids_mean_nothing_in_the_next_generation, 0, 2);
    tcase_add_test(tests, folded_weighs_samples_by_their_periods_and_keeps_their_number);
    tcase_add_test(tests, a_short_period_of_cycles_is_not_a_whole_interval);
    tcase_add_test(tests, a_level_is_a_gauge_and_is_never_subtracted);
    tcase_add_test(tests, a_profile_does_not_grow_with_the_generations);
    tcase_add_loop_test(tests, equal_stacks_with_different_ids_are_reported_as_one, 0, 2);
    tcase_add_test(tests, recursion_counts_once_in_a_total);
    tcase_add_test(tests, cycles_become_time_beside_off_cpu_time);
    tcase_add_test(tests, text_lists_the_hottest_and_the_most_mispredicted_branches);
    tcase_add_test(tests, perf_reads_the_branches_in_a_perf_data);
    tcase_add_test(tests, text_ranks_spe_code_and_cache_lines_by_latency_and_misses);
    tcase_add_test(tests, any_bytes_give_valid_json_and_harmless_text);
    tcase_add_test(tests, a_share_is_100_percent_only_if_nothing_is_missing);
}
