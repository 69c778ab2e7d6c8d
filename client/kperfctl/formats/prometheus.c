/* Counts in Prometheus's text format. An event with no value has no series, rather than a zero. */
#include "client/kperfctl/formats/report.h"
#include "client/kperfctl/output/text.h"
#include "lib/base/clock.h"
#include "lib/base/json.h"

enum prometheus_metric {
    METRIC_EVENTS,
    METRIC_LEVEL,
    METRIC_SECONDS,
    METRIC_ENABLED,
    METRIC_RUNNING,
    METRIC_RATIO,
    METRIC_EXACT,
};

static const struct {
    const char *name, *type, *help;
} metrics[] = {
    [METRIC_EVENTS] = {"kperf_events_total", "counter",
                       "Events counted, scaled up for the time that the counter did not run."},
    [METRIC_LEVEL] = {"kperf_level", "gauge", "An event that gives a level, not a total."},
    [METRIC_SECONDS] = {"kperf_clock_seconds_total", "counter",
                        "Time counted by task-clock or cpu-clock."},
    [METRIC_ENABLED] = {"kperf_enabled_seconds_total", "counter",
                        "Time for which the event was to be counted."},
    [METRIC_RUNNING] = {"kperf_running_seconds_total", "counter",
                        "Time for which the event had a counter."},
    [METRIC_RATIO] = {"kperf_running_ratio", "gauge",
                      "Running time over enabled time; below 1 the count is an estimate."},
    [METRIC_EXACT] =
        {"kperf_exact", "gauge",
         "1 if the count is exact; 0 if it is scaled, partial, not counted or unsupported."},
};

static void prometheus_label(struct buffer *out, const char *name, const char *value) {
    buffer_printf(out, "%s=\"", name);
    text_escaped(out, value, '\\');
    buffer_byte(out, '"');
}

/* The labels after the first, and the closing brace. */
static void prometheus_labels(struct buffer *out, enum kperf_per per, const struct kperf_count *row,
                              const char *unit) {
    struct row_key keys[ROW_KEYS_MAX];
    size_t key_count = row_keys(per, row, keys);

    if (unit)
        prometheus_label(out, ",unit", unit);
    for (size_t i = 0; i < key_count; i++) {
        buffer_byte(out, ',');
        if (keys[i].text)
            prometheus_label(out, keys[i].name, keys[i].text);
        else
            buffer_printf(out, "%s=\"%d\"", keys[i].name, keys[i].number);
    }
    if (row->reuse)
        buffer_printf(out, ",reuse=\"%u\"", row->reuse);
    buffer_text(out, "} ");
}

static bool metric_has(enum prometheus_metric metric, const struct kperf_event_info *event,
                       const struct interval_count *counted) {
    enum prometheus_metric of_value = counted->row->snapshot  ? METRIC_LEVEL
                                      : event_is_clock(event) ? METRIC_SECONDS
                                                              : METRIC_EVENTS;

    if (metric <= METRIC_SECONDS)
        return metric == of_value && interval_count_has_value(counted);
    return metric == METRIC_EXACT || counted->status != KPERF_STATUS_UNSUPPORTED;
}

static double metric_value(enum prometheus_metric metric, const struct kperf_event_info *event,
                           const struct interval_count *counted) {
    switch (metric) {
    case METRIC_EVENTS:
    case METRIC_LEVEL:
        return (double)counted->value * (event->scale > 0 ? event->scale : 1);
    case METRIC_SECONDS:
        return (double)counted->value / NS_PER_S;
    case METRIC_ENABLED:
        return (double)counted->enabled_ns / NS_PER_S;
    case METRIC_RUNNING:
        return (double)counted->running_ns / NS_PER_S;
    case METRIC_RATIO:
        return counted->status == KPERF_STATUS_EXACT
                   ? 1
                   : percent_of(counted->running_ns, counted->enabled_ns) / 100;
    default:
        return counted->status == KPERF_STATUS_EXACT;
    }
}

/* Prometheus refuses a series that comes twice, as it would with an event that was named twice. */
static bool is_repeated(const struct report *report, uint32_t index) {
    for (uint32_t i = 0; i < index; i++)
        if (strcmp(report->info->events[i]->name, report->info->events[index]->name) == 0)
            return true;
    return false;
}

static void prometheus_metric(struct report *report, const struct interval_counts *interval,
                              enum prometheus_metric metric) {
    struct buffer *out = &report->out->buffer;
    const char *name = metrics[metric].name;

    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, metrics[metric].help, name,
                  metrics[metric].type);
    ARRAY_FOREACH (counted, &interval->rows) {
        const struct kperf_event_info *event = report_event(report, counted->row->event_index);

        if (!event || !metric_has(metric, event, counted) ||
            is_repeated(report, counted->row->event_index))
            continue;
        buffer_text(out, name);
        prometheus_label(out, "{event", counted->row->event);
        prometheus_labels(out, interval->counts->per, counted->row,
                          metric < METRIC_SECONDS ? event->unit : NULL);
        buffer_double(out, metric_value(metric, event, counted));
        buffer_byte(out, '\n');
        output_spill(report->out);
    }
}

static void prometheus_derived(struct report *report, const char *name, const char *help,
                               bool exactness) {
    struct buffer *out = &report->out->buffer;

    buffer_printf(out, "# HELP %s %s\n# TYPE %s gauge\n", name, help, name);
    ARRAY_FOREACH (value, &report->metrics.list) {
        bool exact = metric_has_value(value) && value->status == KPERF_STATUS_EXACT;

        if (!exactness && !metric_has_value(value))
            continue;
        buffer_text(out, name);
        prometheus_label(out, "{metric", value->metric->name);
        if (value->narrowed)
            prometheus_label(out, ",mode", "user");
        prometheus_labels(out, report->metrics.per, value->row,
                          exactness ? NULL : value->metric->definition->unit);
        buffer_double(out, exactness ? exact : value->value);
        buffer_byte(out, '\n');
        output_spill(report->out);
    }
}

static void prometheus_derived_metrics(struct report *report) {
    struct buffer *out = &report->out->buffer;

    prometheus_derived(report, "kperf_metric", "A metric, over kperf_metric_window_seconds.",
                       false);
    prometheus_derived(report, "kperf_metric_exact",
                       "1 if the metric has a value and all its counts are exact; else 0.", true);
    buffer_text(out, "# HELP kperf_metric_window_seconds The time that the metrics cover.\n"
                     "# TYPE kperf_metric_window_seconds gauge\nkperf_metric_window_seconds ");
    buffer_double(out, (double)report->metrics.span_ns / NS_PER_S);
    buffer_byte(out, '\n');
}

static int prometheus_counts(struct report *report, const struct interval_counts *interval) {
    struct buffer *out = &report->out->buffer;
    bool has_level = false;

    ARRAY_FOREACH (counted, &interval->rows)
        has_level |= counted->row->snapshot;
    for (size_t metric = 0; metric < COUNT_OF(metrics); metric++)
        if (metric != METRIC_LEVEL || has_level)
            prometheus_metric(report, interval, (enum prometheus_metric)metric);
    if (report->plan)
        prometheus_derived_metrics(report);
    buffer_text(out, "# HELP kperf_warning Something was narrowed, lost or left out.\n"
                     "# TYPE kperf_warning gauge\n");
    ARRAY_FOREACH (warning, &report->warnings.list) {
        prometheus_label(out, "kperf_warning{code", warning->code);
        buffer_text(out, "} 1\n");
    }
    return 0;
}

const struct format format_prometheus = {
    .name = "prometheus",
    .extensions = ".prom ",
    .counts = prometheus_counts,
};
