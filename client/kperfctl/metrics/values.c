#include "client/kperfctl/metrics/values.h"

#include "lib/base/clock.h"
#include "proto/enum_names.h"

#include <math.h>

/* The counts of one key, by their position in the plan. */
struct metric_inputs {
    const struct metric_plan *plan;
    const struct kperf_event_info *const *events;
    const struct interval_count **counts; /* NULL where the key has no such row */
    double *values, *scratch;
    double seconds;
};

static void inputs_deinit(struct metric_inputs *inputs) {
    free(inputs->counts);
    free(inputs->values);
    free(inputs->scratch);
}

static int inputs_init(struct metric_inputs *inputs) {
    const struct metric_plan *plan = inputs->plan;
    size_t nodes = 1;

    ARRAY_FOREACH (metric, &plan->metrics)
        nodes =
            MAX(nodes, MAX(metric->formula.expr.nodes.count, metric->threshold.expr.nodes.count));
    inputs->counts = calloc(plan->groups.event_count + 1, sizeof(struct interval_count *));
    inputs->values = calloc(plan->groups.event_count + 1, sizeof(double));
    inputs->scratch = calloc(nodes, sizeof(double));
    return inputs->counts && inputs->values && inputs->scratch ? 0 : -ENOMEM;
}

/* Adds the quality of the counts to `quality`. False if the key lacks one, as a CPU an uncore's. */
static bool evaluate(const struct metric_inputs *inputs, const struct formula *formula,
                     struct metric_value *quality, double *result) {
    for (size_t i = 0; i < formula->inputs.count; i++) {
        const struct formula_input *input = &formula->inputs.items[i];
        const struct interval_count *count = inputs->counts[input->position];

        if (!count)
            return false;
        inputs->values[i] = (double)count->value;
        if (inputs->plan->events.list.items[input->event].is_time)
            inputs->values[i] /= NS_PER_S;
        quality->status = MAX(quality->status, count->status);
        quality->partial |= count->partial;
        quality->narrowed |= inputs->events[input->position]->narrowed;
        if (count->status == KPERF_STATUS_SCALED && count->enabled_ns)
            quality->least_running =
                MIN(quality->least_running, (double)count->running_ns / (double)count->enabled_ns);
    }
    *result = quality->status > KPERF_STATUS_SCALED
                  ? NAN
                  : formula_evaluate(formula, inputs->values, inputs->seconds, inputs->scratch);
    return true;
}

/* Only among all the shares: one that is missing might be the largest. */
static void mark_largest(const struct metric_plan *plan, struct metric_value *first,
                         struct metric_value *end) {
    struct metric_value *largest = NULL;
    size_t missing = 0;

    ARRAY_FOREACH (definition, &plan->definitions.list)
        missing += definition->text.verdict != NULL;
    for (struct metric_value *value = first; value < end; value++) {
        if (!value->metric->definition->text.verdict || !metric_has_value(value))
            continue;
        missing--;
        if (!largest || value->value > largest->value)
            largest = value;
    }
    if (largest && !missing)
        largest->largest = true;
}

static int add_key(struct metric_values *values, const struct metric_inputs *inputs,
                   const struct kperf_count *row) {
    size_t first = values->list.count;

    ARRAY_FOREACH (metric, &inputs->plan->metrics) {
        struct metric_value value = {metric, row, .least_running = 1, .over_threshold = NAN};
        double verdict;

        if (!evaluate(inputs, &metric->formula, &value, &value.value))
            continue;
        value.value =
            expr_apply(EXPR_MULTIPLY, (double[3]){value.value, metric->definition->scale});
        value.value += 0.0; /* no "-0" */
        if (metric->threshold.expr.nodes.count && metric_has_value(&value) &&
            evaluate(inputs, &metric->threshold, &(struct metric_value){0}, &verdict) &&
            !isnan(verdict))
            value.over_threshold = verdict != 0;
        if (array_push(&values->list, value) < 0)
            return -ENOMEM;
    }
    if (values->list.count > first)
        mark_largest(inputs->plan, values->list.items + first,
                     values->list.items + values->list.count);
    return 0;
}

int metric_values_compute(struct metric_values *values, const struct metric_plan *plan,
                          const struct kperf_session_info *info,
                          const struct interval_counts *interval) {
    size_t count = plan->groups.event_count, first = info->event_count - count;
    CLEANUP(inputs_deinit)
    struct metric_inputs inputs = {plan, info->events + first,
                                   .seconds = (double)interval->span_ns / NS_PER_S};

    values->list.count = 0;
    values->per = interval->counts->per;
    values->elapsed_ns = interval->counts->elapsed_ns;
    values->span_ns = interval->span_ns;
    if (inputs_init(&inputs) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < interval->rows.count; i++) {
        const struct interval_count *counted = &interval->rows.items[i];

        if (counted->row->event_index >= first && counted->row->event_index < first + count)
            inputs.counts[counted->row->event_index - first] = counted;
        if (i + 1 < interval->rows.count && rows_share_key(counted[1].row, counted->row))
            continue;
        if (add_key(values, &inputs, counted->row) < 0)
            return -ENOMEM;
        memset(inputs.counts, 0, count * sizeof(struct interval_count *));
    }
    return 0;
}

bool metric_has_value(const struct metric_value *value) {
    return !isnan(value->value);
}

const char *metric_status_name(const struct metric_value *value) {
    return metric_has_value(value) || value->status > KPERF_STATUS_SCALED
               ? enum_name(&status_names, value->status)
               : "undefined";
}
