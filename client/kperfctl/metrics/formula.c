#include "client/kperfctl/metrics/formula.h"

#include "lib/base/table.h"

#include <math.h>
#include <strings.h>

#define IN_PROGRESS UINT64_MAX

/* Its functions give the index of a node of the formula, or a negative errno. */
struct formula_binder {
    struct formula *formula;
    const struct formula_context *context;
    struct table bound; /* by definition: its node plus one, or IN_PROGRESS */
    unsigned depth;
    struct error *error;
};

static int bind_node(struct formula_binder *binder, const struct metric_definition *owner,
                     const struct expr *expr, uint32_t index);

static int refuse_size(struct formula_binder *binder) {
    return error_set(binder->error, ERROR_INVALID_ARGUMENT, "Simplify it.",
                     "With the metrics that it uses, it has over %d terms or %d levels.",
                     FORMULA_NODES_MAX, FORMULA_DEPTH_MAX);
}

static int add_node(struct formula_binder *binder, struct expr_node node) {
    struct expr *expr = &binder->formula->expr;

    if (expr->nodes.count == FORMULA_NODES_MAX)
        return refuse_size(binder);
    return array_push(&expr->nodes, node) < 0 ? -ENOMEM : (int)expr->nodes.count - 1;
}

static int add_number(struct formula_binder *binder, double number) {
    return add_node(binder, (struct expr_node){EXPR_NUMBER, .number = number});
}

static int bind_definition(struct formula_binder *binder,
                           const struct metric_definition *definition) {
    uint64_t known = table_get(&binder->bound, (uintptr_t)definition);

    if (known == IN_PROGRESS)
        return error_set(binder->error, ERROR_INVALID_ARGUMENT,
                         "A name is taken for a metric before an event, so rename one of them.",
                         "In %.200s, '%s' is defined by way of itself.", definition->file ?: "",
                         definition->text.name);
    if (known)
        return (int)known - 1;
    if (definition->ambiguous)
        return error_set(binder->error, ERROR_INVALID_ARGUMENT, "Keep the one for this machine.",
                         "%.200s has different formulas for '%s'.", definition->file ?: "",
                         definition->text.name);
    if (table_put(&binder->bound, (uintptr_t)definition, IN_PROGRESS) < 0)
        return -ENOMEM;

    int node = bind_node(binder, definition, &definition->formula, definition->formula.root);

    if (node >= 0 && table_put(&binder->bound, (uintptr_t)definition, (uint64_t)node + 1) < 0)
        return -ENOMEM;
    return node;
}

/*
 * On a hybrid CPU, a core event with no PMU would be counted on every kind of core, or on the kind
 * that libpfm4 prefers. As in perf, it is of the metric's own kind.
 */
static int find_event(struct formula_binder *binder, const struct metric_definition *owner,
                      const char *name) {
    struct metric_events *events = binder->context->events;
    int event = metric_events_intern(events, strcasecmp(name, "TSC") == 0 ? "msr/tsc/" : name);

    if (event < 0 || !is_hybrid_pmu(owner->text.pmu) || strchr(name, '/') ||
        metric_events_resolve(events, (uint32_t)event, &(struct error){0}) < 0 ||
        !events->list.items[event].on_hybrid_core)
        return event;

    size_t length = strcspn(name, ":");
    const char *own = arena_printf(&events->arena, "%s/%.*s/%s", owner->text.pmu, (int)length, name,
                                   name + length + (name[length] == ':'));

    return own ? metric_events_intern(events, own) : -ENOMEM;
}

static int bind_name(struct formula_binder *binder, const struct metric_definition *owner,
                     const char *name) {
    const struct metric_definition *definition =
        metric_definitions_find(binder->context->definitions, name, owner);
    struct formula *formula = binder->formula;
    uint32_t input = 0;

    if (definition)
        return bind_definition(binder, definition);
    if (strcasecmp(name, "duration_time") == 0)
        return add_node(binder, (struct expr_node){.op = EXPR_DURATION});

    int event = find_event(binder, owner, name);

    if (event < 0)
        return event;
    while (input < formula->inputs.count && formula->inputs.items[input].event != (uint32_t)event)
        input++;
    if (input == formula->inputs.count &&
        array_push(&formula->inputs, (struct formula_input){.event = (uint32_t)event}) < 0)
        return -ENOMEM;
    return add_node(binder, (struct expr_node){EXPR_INPUT, .index = input});
}

static int bind_question(struct formula_binder *binder, const struct metric_definition *owner,
                         const struct expr_node *node) {
    struct metric_events *events = binder->context->events;
    int event = find_event(binder, owner, node->name);

    if (event < 0)
        return event;

    int r = (node->op == EXPR_HAS_EVENT ? metric_events_exists : metric_events_resolve)(
        events, (uint32_t)event, binder->error);

    if (r < 0)
        return r;
    return add_number(binder,
                      node->op == EXPR_HAS_EVENT ? r : (double)events->list.items[event].instances);
}

static int bind_literal(struct formula_binder *binder, const struct expr_node *node) {
    double value = binder->context->machine->literals[node->index];

    if (isnan(value))
        return error_set(binder->error, ERROR_UNSUPPORTED, "Write the number in the formula.",
                         "This machine does not tell its #%s.", node->name);
    return add_number(binder, value);
}

static int bind_operation(struct formula_binder *binder, const struct metric_definition *owner,
                          const struct expr *expr, const struct expr_node *node) {
    struct expr_node made = {.op = node->op};
    double numbers[3] = {0};
    bool constant = true;

    for (unsigned i = 0; i < expr_operand_count(node->op); i++) {
        int operand = bind_node(binder, owner, expr, node->operands[i]);

        if (operand < 0)
            return operand;

        const struct expr_node *bound = &binder->formula->expr.nodes.items[operand];

        made.operands[i] = (uint32_t)operand;
        numbers[i] = bound->number;
        constant &= bound->op == EXPR_NUMBER;
        if (node->op == EXPR_IF && i == 0 && constant && !isnan(numbers[0]))
            return bind_node(binder, owner, expr, node->operands[numbers[0] != 0 ? 1 : 2]);
        if (constant && expr_decides(node->op, numbers[i]))
            return add_number(binder, node->op == EXPR_OR);
    }
    return constant ? add_number(binder, expr_apply(node->op, numbers)) : add_node(binder, made);
}

static int bind_by_op(struct formula_binder *binder, const struct metric_definition *owner,
                      const struct expr *expr, const struct expr_node *node) {
    switch (node->op) {
    case EXPR_NUMBER:
        return add_number(binder, node->number);
    case EXPR_NAME:
        return bind_name(binder, owner, node->name);
    case EXPR_LITERAL:
        return bind_literal(binder, node);
    case EXPR_SOURCE_COUNT:
    case EXPR_HAS_EVENT:
        return bind_question(binder, owner, node);
    case EXPR_STRCMP_CPUID:
        return add_number(binder, strlen(node->name) < CPUID_MAX &&
                                      machine_is(binder->context->machine, node->name));
    default:
        return bind_operation(binder, owner, expr, node);
    }
}

static int bind_node(struct formula_binder *binder, const struct metric_definition *owner,
                     const struct expr *expr, uint32_t index) {
    int node = ++binder->depth > FORMULA_DEPTH_MAX
                   ? refuse_size(binder)
                   : bind_by_op(binder, owner, expr, &expr->nodes.items[index]);

    binder->depth--;
    return node;
}

int formula_bind(struct formula *formula, const struct formula_context *context,
                 const struct metric_definition *definition, const struct expr *expr,
                 struct error *error) {
    struct formula_binder binder = {.formula = formula, .context = context, .error = error};
    int root = expr == &definition->formula ? bind_definition(&binder, definition)
                                            : bind_node(&binder, definition, expr, expr->root);

    table_deinit(&binder.bound);
    formula->expr.root = (uint32_t)MAX(root, 0);
    return MIN(root, 0);
}

void formula_deinit(struct formula *formula) {
    expr_deinit(&formula->expr);
    array_deinit(&formula->inputs);
}

double formula_evaluate(const struct formula *formula, const double *inputs, double seconds,
                        double *scratch) {
    for (size_t i = 0; i <= formula->expr.root; i++) {
        const struct expr_node *node = &formula->expr.nodes.items[i];
        double operands[3] = {0};

        for (unsigned k = 0; k < expr_operand_count(node->op); k++)
            operands[k] = scratch[node->operands[k]];
        scratch[i] = node->op == EXPR_NUMBER     ? node->number
                     : node->op == EXPR_INPUT    ? inputs[node->index]
                     : node->op == EXPR_DURATION ? seconds
                                                 : expr_apply(node->op, operands);
    }
    return scratch[formula->expr.root];
}
