/* Metrics in the formats json and jsonl. */
#include "client/kperfctl/formats/json.h"

#include <math.h>

static void json_metric(struct buffer *out, const char *name_key, enum kperf_per per,
                        const struct metric_value *value) {
    const struct metric_definition *definition = value->metric->definition;

    json_string(out, name_key, value->metric->name);
    json_row_keys(out, per, value->row);
    if (metric_has_value(value))
        json_double(out, "value", value->value);
    else
        json_string(out, "value", NULL);
    json_string(out, "unit", definition->unit ?: "");
    json_string(out, "status", metric_status_name(value));
    if (value->partial)
        json_boolean(out, "partial", true);
    if (value->narrowed)
        json_boolean(out, "narrowed", true);
    if (!isnan(value->over_threshold))
        json_boolean(out, "overThreshold", value->over_threshold == 1);
    if (value->largest)
        json_string(out, "verdict", definition->text.verdict);
}

void json_metrics(struct report *report) {
    struct buffer *out = &report->out->buffer;

    if (!report->plan)
        return;
    json_begin(out, "metrics", '[');
    ARRAY_FOREACH (value, &report->metrics.list) {
        json_begin(out, NULL, '{');
        json_metric(out, "name", report->metrics.per, value);
        json_end(out, "}");
        output_spill(report->out);
    }
    json_end(out, "]");
}

void jsonl_metrics(struct report *report) {
    struct buffer *out = &report->out->buffer;

    ARRAY_FOREACH (value, &report->metrics.list) {
        json_begin(out, NULL, '{');
        json_metric(out, "metric", report->metrics.per, value);
        json_unsigned(out, "elapsedNs", report->metrics.elapsed_ns);
        if (report->intervals)
            json_unsigned(out, "intervalNs", report->metrics.span_ns);
        json_end(out, "}\n");
        output_spill(report->out);
    }
}
