/*
 * A metric file, or a bare formula: each is read or refused with a cause, and what is read binds
 * and evaluates to a finite number or NaN.
 */
#include "client/kperfctl/metrics/formula.h"
#include "tests/fuzz/fuzz.h"

#include <math.h>

#define EVENTS 8

/* In place of the daemon: a few events, of which the odd ones exist. */
int metric_events_intern(struct metric_events *events, const char *name) {
    return (int)(strlen(name) % EVENTS);
}

int metric_events_resolve(struct metric_events *events, uint32_t index, struct error *error) {
    return index % 2 ? 0 : error_set(error, ERROR_INVALID_EVENT, "None.", "No such event.");
}

int metric_events_exists(struct metric_events *events, uint32_t index, struct error *error) {
    return index % 2 != 0;
}

static void try_expr(const struct formula_context *context,
                     const struct metric_definition *definition, const struct expr *expr) {
    static const double inputs[EVENTS] = {0, 1, 3, 1e18, 7, 0, 1.8e19, 2};
    CLEANUP(formula_deinit) struct formula formula = {0};
    struct error error = {0};

    if (formula_bind(&formula, context, definition, expr, &error) < 0) {
        REQUIRE(error.kind != ERROR_NONE);
        return;
    }

    CLEANUP(freep) double *scratch = calloc(formula.expr.nodes.count, sizeof(double));

    REQUIRE(!isinf(formula_evaluate(&formula, inputs, 1.5, scratch)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct machine machine = {"0x410fd490", .literals = {1, 0, 8, 8, 4, NAN}};
    CLEANUP(metric_definitions_deinit) struct metric_definitions definitions = {0};
    struct metric_event list[EVENTS] = {[1].instances = 4};
    struct metric_events events = {.list = {list, EVENTS, EVENTS}};
    struct formula_context context = {&definitions, &machine, &events};
    const char *text = arena_copy(&definitions.arena, data, size);
    struct error error = {0};

    REQUIRE(text && metric_definitions_add_builtin(&definitions, &machine, &error) == 0);

    size_t first = definitions.list.count;
    int r = *text == '[' || *text == '{' || (*text & 0x80)
                ? metric_definitions_add_json(&definitions, text, size, "file", &error)
                : metric_definitions_add(&definitions, &(struct metric_text){"m", .formula = text},
                                         "file", &error);

    REQUIRE(r == 0 || (strncmp(error.cause, "file", 4) == 0 && *error.remedy));
    for (size_t i = first; i < definitions.list.count; i++) {
        const struct metric_definition *definition = &definitions.list.items[i];

        try_expr(&context, definition, &definition->formula);
        if (definition->text.threshold)
            try_expr(&context, definition, &definition->threshold);
    }
    return 0;
}
