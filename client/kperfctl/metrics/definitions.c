#include "client/kperfctl/metrics/definitions.h"

#include <math.h>
#include <strings.h>

#define SYNTAX_REMEDY                                                                        \
    "A formula is like 'd_ratio(cpu@event\\=0x3c@, page\\-faults) if #SMT_on else 0'. In a " \
    "name, '-', ',' and '=' need a backslash, which JSON doubles, and '@' stands for '/'."

static void definition_deinit(struct metric_definition *definition) {
    expr_deinit(&definition->formula);
    expr_deinit(&definition->threshold);
}

void metric_definitions_deinit(struct metric_definitions *definitions) {
    ARRAY_FOREACH (definition, &definitions->list)
        definition_deinit(definition);
    array_deinit(&definitions->list);
    array_deinit(&definitions->events.list);
    arena_deinit(&definitions->arena);
}

static int parse_member(const struct metric_definition *definition, const char *member,
                        const char *text, struct expr *expr, struct arena *arena,
                        struct error *error) {
    struct expr_problem problem;
    int r = expr_parse(expr, text, arena, &problem);

    if (r != -EINVAL)
        return r;
    if (!text[problem.offset])
        return error_set(error, ERROR_INVALID_ARGUMENT, SYNTAX_REMEDY,
                         "%.200s: in the %s of '%s', %s at its end.", definition->file ?: "",
                         member, definition->text.name, problem.text);
    return error_set(error, ERROR_INVALID_ARGUMENT, SYNTAX_REMEDY,
                     "%.200s: in the %s of '%s', %s at character %zu, where it says '%.24s'.",
                     definition->file ?: "", member, definition->text.name, problem.text,
                     problem.offset + 1, text + problem.offset);
}

static int parse_scale_unit(struct metric_definition *definition, struct error *error) {
    const char *text = definition->text.scale_unit ?: "1";
    char *unit;

    definition->scale = strtod(text, &unit);
    /* "1,5x" and "1 000x" would be a factor of 1. */
    unit += strspn(unit, " ");
    if (!isfinite(definition->scale) || definition->scale == 0 ||
        (*unit && strchr(",.0123456789", *unit)))
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Give a factor and a unit, as 100% or 1e-6MB/s.",
                         "%.200s: the ScaleUnit of '%s' is '%.40s', which has no clear factor.",
                         definition->file ?: "", definition->text.name, text);
    definition->unit = *unit ? unit : NULL;
    return 0;
}

static bool are_namesakes(const struct metric_definition *a, const struct metric_definition *b) {
    return strcasecmp(a->text.name, b->text.name) == 0 &&
           strcmp(a->text.pmu ?: "", b->text.pmu ?: "") == 0;
}

int metric_definitions_add(struct metric_definitions *definitions, const struct metric_text *text,
                           const char *file, struct error *error) {
    CLEANUP(definition_deinit) struct metric_definition made = {.text = *text, .file = file};
    struct arena *arena = &definitions->arena;
    int r;

    if (definitions->list.count == METRIC_DEFINITIONS_MAX)
        return error_set(error, ERROR_INVALID_ARGUMENT, "Give only the files of this CPU.",
                         "There are more than %d metrics.", METRIC_DEFINITIONS_MAX);
    if ((r = parse_member(&made, "MetricExpr", text->formula, &made.formula, arena, error)) < 0 ||
        (text->threshold && (r = parse_member(&made, "MetricThreshold", text->threshold,
                                              &made.threshold, arena, error)) < 0) ||
        (r = parse_scale_unit(&made, error)) < 0)
        return r;
    ARRAY_FOREACH (earlier, &definitions->list)
        if (earlier->file == file && are_namesakes(earlier, &made))
            made.ambiguous |= strcmp(earlier->text.formula, text->formula) != 0;
    if (array_push(&definitions->list, made) < 0)
        return -ENOMEM;
    made = (struct metric_definition){0};
    return 0;
}

const struct metric_definition *
metric_definitions_find(const struct metric_definitions *definitions, const char *name,
                        const struct metric_definition *user) {
    const struct metric_definition *found = NULL;

    for (size_t i = definitions->list.count; i-- > 0;) {
        const struct metric_definition *each = &definitions->list.items[i];

        if ((each->file && !user->file) || strcasecmp(each->text.name, name) != 0)
            continue;
        if (strcmp(each->text.pmu ?: "", user->text.pmu ?: "") == 0)
            return found && !each->file ? found : each;
        found = found ?: each;
    }
    return found;
}

bool metric_is_hidden(const struct metric_definitions *definitions,
                      const struct metric_definition *definition) {
    const struct metric_definition *end = definitions->list.items + definitions->list.count;

    for (const struct metric_definition *later = definition + 1; later < end; later++)
        if (are_namesakes(later, definition) ||
            (!definition->file && strcasecmp(later->text.name, definition->text.name) == 0))
            return true;
    return false;
}

bool metric_is_in_group(const struct metric_definition *definition, const char *group) {
    for (const char *at = definition->text.groups ?: ""; *(at += strspn(at, "; "));) {
        size_t length = strcspn(at, "; ");

        if (length == strlen(group) && strncasecmp(at, group, length) == 0)
            return true;
        at += length;
    }
    return false;
}
