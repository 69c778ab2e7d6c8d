/* The expression language. tests/e2e/test_metrics.py has the rest. */
#include "client/kperfctl/metrics/formula.h"
#include "tests/unit/suite.h"

#include <math.h>

static const struct machine skylake = {
    "GenuineIntel-6-55-4",
    .literals = {[LITERAL_SMT_ON] = 1, [LITERAL_NUM_CPUS] = 8, [LITERAL_SLOTS] = NAN}};

static struct error error;
static char events_used[256];

/* Each event counts the length of its name, and 2 seconds pass. */
static double value_on(const struct machine *machine, const char *text) {
    CLEANUP(metric_definitions_deinit) struct metric_definitions definitions = {0};
    CLEANUP(metric_events_deinit) struct metric_events events = {0};
    CLEANUP(formula_deinit) struct formula formula = {0};
    const struct metric_text texts[] = {
        {"half", .formula = "0.5"}, {"loop", .formula = "1 + m"}, {"m", .formula = text}};
    double inputs[8];
    size_t used = 0;

    error = (struct error){0};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (metric_definitions_add(&definitions, &texts[i], "f", &error) < 0)
            return NAN;

    const struct metric_definition *definition = &definitions.list.items[2];

    if (formula_bind(&formula, &(struct formula_context){&definitions, machine, &events},
                     definition, &definition->formula, &error) < 0)
        return NAN;
    *events_used = 0;
    for (size_t i = 0; i < formula.inputs.count; i++) {
        const char *name = events.list.items[formula.inputs.items[i].event].name;

        inputs[i] = (double)strlen(name);
        used += (size_t)snprintf(events_used + used, sizeof(events_used) - used, "%s ", name);
    }

    CLEANUP(freep) double *scratch = calloc(formula.expr.nodes.count, sizeof(double));

    return formula_evaluate(&formula, inputs, 2, scratch);
}

static const struct {
    const char *text;
    double value;
} values[] = {
    {"1 + 2 * 3 - 4 / 8", 6.5},
    {"8 - 4 - 2", 2},
    {"8 / 4 / 2", 1},
    {"-(1 + 2) * - -2", -6},
    {"7.9 % 4 * 2", 6},
    {"1e3 + 2.5E-1 + .5 + 1.", 1001.75},
    {"1 + 1 > 1", 1},
    {"3 < 2 < 1", 1},
    {"1 | 0 & 0", 1},
    {"2 & 1", 1},
    {"6 ^ 3 & 1", 0},
    {"0.5 ^ 0", 1},
    {"1 ^ 1 & 0", 1},
    {"abc > 1 | 1 / 0", 1},
    {"1 / 0 | abc", 1},
    {"1 / (abc - 3) & abc < 1", 0},
    {"1 ^ 1 | 1", 1},
    {"0 > 1 | 2 > 1 & 3 > 2", 1},
    {"1 + 1 if 0 else 3 + 1", 4},
    {"1 if 0 else 2 if 1 else 3", 2},
    {"1 if abc > 2 else 1 / 0", 1},
    {"min(2, max(1, 3 if 0 else 0))", 1},
    {"d_ratio(abc, abc - 3) + d_ratio(1, 2)", 0.5},
    {"abcd / duration_time", 2},
    {"HALF * #Num_CPUs", 4},
    {"minimum + iffy + 4k + 1e", 15},
    {"\ta\r\n+ a ", 2},
    {"strcmp_cpuid_str(GenuineIntel\\-6\\-55)", 1},
    {"strcmp_cpuid_str(GenuineIntel\\-6\\-5)", 0},
    {"strcmp_cpuid_str(GenuineIntel\\-6\\-55\\-5)", 0},
    {"1 / (abc - 3)", NAN},
    {"1 % 0.5", NAN},
    {"max(1 / 0, 1)", NAN},
    {"1 if 1 / 0 else 2", NAN},
    {"1e300 * 1e300", NAN},
    {"1e19 % 2", NAN},
    {"0 | 1 / 0", NAN},
    {"1 if abc > 3 else NaN", NAN},
};

START_TEST(an_expression_has_perfs_value) {
    double value = value_on(&skylake, values[_i].text);

    ck_assert_str_eq(error.cause, "");
    ck_assert_msg(isnan(values[_i].value) ? isnan(value) : value == values[_i].value, "%s is %g",
                  values[_i].text, value);
}

static const struct {
    const char *text, *cause;
} mistakes[] = {
    {"1 +", "a value is missing at its end"},
    {"(1", "a ')' is missing at its end"},
    {"1) + 2", "closes nothing at character 2,"},
    {"a b", "an operator is missing at character 3, where it says 'b'"},
    {"a >= 1", "a value is missing at character 4,"},
    {"a if b", "'else' is missing"},
    {"min(1)", "a second argument"},
    {"1 + sqrt(a)", "no such function at character 5,"},
    {"has_event()", "a name is missing"},
    {"#smt", "no such literal"},
    {"1,5", "an operator is missing at character 2,"},
    {"a\\", "an operator is missing"},
    {"1e999", "too large"},
    {"#slots", "does not tell its #slots"},
    {"2 * loop", "'m' is defined by way of itself"},
};

START_TEST(a_mistake_is_named_with_its_place) {
    ck_assert(isnan(value_on(&skylake, mistakes[_i].text)));
    ck_assert_msg(strstr(error.cause, mistakes[_i].cause), "%s", error.cause);
}

START_TEST(only_the_events_of_the_branch_that_literals_take_are_inputs) {
    value_on(&skylake,
             "cpu@a.b\\,cmask\\=1@k + TSC + x\\-y + X\\-Y if #SMT_on else other / #slots");
    ck_assert_str_eq(events_used, "cpu/a.b,cmask=1/k msr/tsc/ x-y ");
    value_on(&skylake, "(#SMT_on | a) + (#has_pmem & b) + (#SMT_on & c)");
    ck_assert_str_eq(events_used, "c ");
    value_on(&skylake, "a:H + A:H + a:h + p@a@H + P@A@H + p@a@h");
    ck_assert_str_eq(events_used, "a:H a:h p/a/H p/a/h ");
    value_on(&skylake, "a if b else c");
    ck_assert_str_eq(events_used, "b a c ");
}

START_TEST(an_arm_cpu_matches_its_own_and_earlier_revisions) {
    const struct machine r0p3 = {.cpuid = "0x410fd493"};

    ck_assert(value_on(&r0p3, "strcmp_cpuid_str(0x410fd490) * strcmp_cpuid_str(0x410fd493)") == 1);
    ck_assert(value_on(&r0p3, "strcmp_cpuid_str(0x411fd490) + strcmp_cpuid_str(0x410fd400)") == 0);
}

START_TEST(a_deep_or_long_formula_is_refused_within_the_stack) {
    static const char *const pieces[] = {"(", "a+", "min(1,", "1 if a else ", "-("};
    CLEANUP(buffer_deinit) struct buffer text = {0};

    while (text.size < EXPR_LENGTH_MAX - 20)
        buffer_text(&text, pieces[_i]);
    buffer_byte(&text, '1');
    ck_assert(isnan(value_on(&skylake, buffer_cstring(&text))));
    ck_assert_msg(strstr(error.cause, "too deeply") || strstr(error.cause, "levels"), "%s",
                  error.cause);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, an_expression_has_perfs_value, 0, COUNT_OF(values));
    tcase_add_loop_test(tests, a_mistake_is_named_with_its_place, 0, COUNT_OF(mistakes));
    tcase_add_test(tests, only_the_events_of_the_branch_that_literals_take_are_inputs);
    tcase_add_test(tests, an_arm_cpu_matches_its_own_and_earlier_revisions);
    tcase_add_loop_test(tests, a_deep_or_long_formula_is_refused_within_the_stack, 0, 5);
}
