/* An expression made ready for this machine: only numbers, counts and the duration are left. */
#pragma once

#include "client/kperfctl/metrics/definitions.h"
#include "client/kperfctl/metrics/events.h"

#define FORMULA_NODES_MAX 65536
#define FORMULA_DEPTH_MAX 1000

struct formula_input {
    uint32_t event;    /* in the metric_events */
    uint32_t position; /* among the events that the plan adds to the session; the plan's to set */
};

/* All zeros is empty. */
struct formula {
    struct expr expr;
    ARRAY(struct formula_input) inputs;
};

struct formula_context {
    const struct metric_definitions *definitions;
    const struct machine *machine;
    struct metric_events *events;
};

/*
 * Binds a definition's formula or its threshold. Other metrics are written out, and literals are
 * folded first, so the events of a branch that is not taken are no inputs. Deinit it either way.
 */
MUST_CHECK int formula_bind(struct formula *formula, const struct formula_context *context,
                            const struct metric_definition *definition, const struct expr *expr,
                            struct error *error);
void formula_deinit(struct formula *formula);
/* `inputs` has a value for each input, and `scratch` room for one for each node. May be NaN. */
double formula_evaluate(const struct formula *formula, const double *inputs, double seconds,
                        double *scratch);
