/* Counts as `perf stat -x` and `perf stat --json` print them, for the scripts that read those. */
#include "client/kperfctl/formats/json.h"
#include "client/kperfctl/output/text.h"

#include <inttypes.h>
#include <stdio.h>

#define CPUS_UTILIZED "CPUs utilized"

/* A count in perf's terms. */
struct perf_stat_row {
    const char *key_name; /* in JSON; NULL if the rows have no key */
    struct buffer key;
    struct figure value;
    const char *unit;
    double running_percent;
    double cpus_utilized; /* negative unless the event is a clock */
};

static void row_deinit(struct perf_stat_row *row) {
    buffer_deinit(&row->key);
}

static void row_set_key(struct perf_stat_row *row, enum kperf_per per,
                        const struct kperf_count *count, bool json) {
    struct row_key keys[ROW_KEYS_MAX];

    row->key_name = row_keys(per, count, keys) ? keys[0].name : NULL;
    if (per == KPERF_PER_CPU) {
        buffer_printf(&row->key, "%s%d", json ? "" : "CPU", count->cpu);
    } else if (per == KPERF_PER_SOCKET) {
        buffer_printf(&row->key, "S%d", count->socket);
    } else if (per == KPERF_PER_CORE) {
        row->key_name = "core";
        buffer_printf(&row->key, "S%d-D0-C%d", count->socket, count->core);
    } else if (per == KPERF_PER_NUMA) {
        row->key_name = "node";
        buffer_printf(&row->key, "N%d", count->numa);
    } else if (per == KPERF_PER_THREAD || per == KPERF_PER_PROCESS) {
        row->key_name = "thread";
        buffer_printf(&row->key, "%s-%d", count->comm ?: "",
                      per == KPERF_PER_THREAD ? count->tid : count->pid);
    } else if (per == KPERF_PER_CGROUP) {
        buffer_text(&row->key, count->cgroup ?: "");
    }
}

static void row_init(struct perf_stat_row *row, const struct report *report,
                     const struct interval_counts *interval, const struct interval_count *counted,
                     bool json) {
    const struct kperf_event_info *event = report_event(report, counted->row->event_index);
    bool clock = event && event_is_clock(event), counts = interval_count_has_value(counted);
    double scale = clock ? 1.0 / NS_PER_MS : event && event->scale > 0 ? event->scale : 1;
    char *value = row->value.text;

    row_set_key(row, interval->counts->per, counted->row, json);
    row->unit = clock ? "msec" : event && event->unit ? event->unit : "";
    row->running_percent =
        counted->enabled_ns ? percent_of(counted->running_ns, counted->enabled_ns) : 100;
    row->cpus_utilized = clock && counts && interval->span_ns
                             ? (double)counted->value / (double)interval->span_ns
                             : -1;
    if (!counts)
        snprintf(value, sizeof(row->value), "<not %s>",
                 counted->status == KPERF_STATUS_UNSUPPORTED ? "supported" : "counted");
    else if (scale == 1)
        snprintf(value, sizeof(row->value), "%" PRIu64 "%s", counted->value, json ? ".000000" : "");
    else
        snprintf(value, sizeof(row->value), "%.*f", json ? 6 : 2, (double)counted->value * scale);
}

/* perf puts the number of CPUs that were added up after these keys. */
static bool per_has_cpu_count(enum kperf_per per) {
    return per == KPERF_PER_CORE || per == KPERF_PER_SOCKET || per == KPERF_PER_NUMA;
}

static unsigned cpus_of_row(const struct kperf_host *host, enum kperf_per per,
                            const struct kperf_count *count) {
    unsigned cpus = 0;

    for (size_t i = 0; host && i < host->cpu_count; i++) {
        const struct kperf_cpu *cpu = host->cpus[i];

        cpus += cpu->online &&
                (per == KPERF_PER_NUMA ? cpu->numa == count->numa
                                       : cpu->socket == count->socket &&
                                             (per == KPERF_PER_SOCKET || cpu->core == count->core));
    }
    return cpus;
}

/* What perf calls variance: the standard error of the mean, as a share of it. */
static double error_percent(const struct run_values *runs) {
    struct spread spread = run_values_spread(runs);

    return spread.mean > 0 ? 100 * spread_standard_error(spread) / spread.mean : 0;
}

/* A name is other people's text, and must not make a column of its own. */
static void csv_name(struct buffer *out, const char *name, const char *separator) {
    size_t start = out->size, length = strlen(separator);

    text_safe(out, name ?: "");
    for (uint8_t *at; out->size > start &&
                      (at = memmem(out->data + start, out->size - start, separator, length));
         start = (size_t)(at - out->data) + length)
        memset(at, '_', length);
    buffer_text(out, separator);
}

static void stat_csv_row(struct report *report, const struct interval_counts *interval,
                         const struct interval_count *counted) {
    CLEANUP(row_deinit) struct perf_stat_row row = {0};
    const char *separator = report->separator ?: ",";
    struct buffer *out = &report->out->buffer;
    enum kperf_per per = interval->counts->per;

    row_init(&row, report, interval, counted, false);
    if (report->intervals)
        buffer_printf(out, "%16.9f%s", (double)interval->counts->elapsed_ns / NS_PER_S, separator);
    if (row.key_name && per != KPERF_PER_CGROUP)
        csv_name(out, buffer_cstring(&row.key), separator);
    if (per_has_cpu_count(per))
        buffer_printf(out, "%u%s", cpus_of_row(report->topology, per, counted->row), separator);
    buffer_printf(out, "%s%s%s%s", row.value.text, separator, row.unit, separator);
    text_safe(out, counted->row->event);
    buffer_text(out, separator);
    if (per == KPERF_PER_CGROUP)
        csv_name(out, buffer_cstring(&row.key), separator);
    if (counted->runs)
        buffer_printf(out, "%.2f%%%s", error_percent(counted->runs), separator);
    buffer_printf(out, "%" PRIu64 "%s%.2f%s", counted->running_ns, separator, row.running_percent,
                  separator);
    if (row.cpus_utilized >= 0)
        buffer_printf(out, "%.3f%s" CPUS_UTILIZED "\n", row.cpus_utilized, separator);
    else
        buffer_printf(out, "%s\n", separator);
}

static void stat_json_row(struct report *report, const struct interval_counts *interval,
                          const struct interval_count *counted) {
    CLEANUP(row_deinit) struct perf_stat_row row = {0};
    struct buffer *out = &report->out->buffer;
    enum kperf_per per = interval->counts->per;

    row_init(&row, report, interval, counted, true);
    json_begin(out, NULL, '{');
    if (report->intervals)
        json_printf(out, "interval", "%.9f", (double)interval->counts->elapsed_ns / NS_PER_S);
    if (row.key_name)
        json_string(out, row.key_name, buffer_cstring(&row.key));
    if (per_has_cpu_count(per))
        json_unsigned(out, "aggregate-number", cpus_of_row(report->topology, per, counted->row));
    json_string(out, "counter-value", row.value.text);
    json_string(out, "unit", row.unit);
    json_string(out, "event", counted->row->event);
    if (counted->runs)
        json_printf(out, "variance", "%.2f", error_percent(counted->runs));
    json_unsigned(out, "event-runtime", counted->running_ns);
    json_printf(out, "pcnt-running", "%.2f", row.running_percent);
    if (counted->partial)
        json_boolean(out, "partial", true);
    if (row.cpus_utilized >= 0) {
        json_printf(out, "metric-value", "%.6f", row.cpus_utilized);
        json_string(out, "metric-unit", CPUS_UTILIZED);
    }
    json_end(out, "}\n");
}

/* As perf's further metrics: a row with no count, whose unit ends with the name. */
static void stat_metric_row(struct report *report, const struct interval_counts *interval,
                            const struct metric_value *value, bool json) {
    CLEANUP(row_deinit) struct perf_stat_row row = {0};
    CLEANUP(buffer_deinit) struct buffer unit = {0};
    const char *separator = report->separator ?: ",";
    double seconds = (double)report->metrics.elapsed_ns / NS_PER_S;
    struct buffer *out = &report->out->buffer;
    enum kperf_per per = report->metrics.per;

    row_set_key(&row, per, value->row, json);
    buffer_printf(&unit, "%s%s%s%s", value->metric->definition->unit ?: "",
                  value->metric->definition->unit ? "  " : "", value->metric->name,
                  value->narrowed ? ":u" : "");
    if (!metric_has_value(value) || value->status != KPERF_STATUS_EXACT)
        buffer_printf(&unit, " (%s)", value->partial ? "partial" : metric_status_name(value));
    if (json) {
        json_begin(out, NULL, '{');
        if (report->intervals)
            json_printf(out, "interval", "%.9f", seconds);
        if (row.key_name)
            json_string(out, row.key_name, buffer_cstring(&row.key));
        json_double(out, "metric-value", value->value);
        json_string(out, "metric-unit", buffer_cstring(&unit));
        json_end(out, "}\n");
        return;
    }
    if (report->intervals)
        buffer_printf(out, "%16.9f%s", seconds, separator);
    if (row.key_name && per != KPERF_PER_CGROUP)
        csv_name(out, buffer_cstring(&row.key), separator);
    if (per_has_cpu_count(per))
        buffer_printf(out, "%u%s", cpus_of_row(report->topology, per, value->row), separator);
    buffer_printf(out, "%s%s%s", separator, separator, separator);
    if (per == KPERF_PER_CGROUP)
        csv_name(out, buffer_cstring(&row.key), separator);
    buffer_printf(out, "%s%s%s", interval->elapsed_runs ? separator : "", separator, separator);
    if (metric_has_value(value))
        buffer_printf(out, "%.6f", value->value);
    buffer_text(out, separator);
    csv_name(out, buffer_cstring(&unit), separator);
    out->size -= out->failed ? 0 : strlen(separator);
    buffer_byte(out, '\n');
}

/* perf lists CPUs and threads event by event, and other keys one after another. */
static int perf_stat_counts(struct report *report, const struct interval_counts *interval) {
    enum kperf_per per = interval->counts->per;
    bool by_event = per == KPERF_PER_CPU || per == KPERF_PER_THREAD;

    for (size_t event = 0; event < (by_event ? report->info->event_count : 1); event++) {
        ARRAY_FOREACH (counted, &interval->rows) {
            if (by_event && counted->row->event_index != event)
                continue;
            (report->format == &format_stat_csv ? stat_csv_row : stat_json_row)(report, interval,
                                                                                counted);
            output_spill(report->out);
        }
    }
    ARRAY_FOREACH (value, &report->metrics.list) {
        stat_metric_row(report, interval, value, report->format == &format_stat_json);
        output_spill(report->out);
    }
    return 0;
}

const struct format format_stat_csv = {
    .name = "stat-csv",
    .extensions = "",
    .flags = FORMAT_INTERVALS | FORMAT_TOPOLOGY,
    .counts = perf_stat_counts,
};

const struct format format_stat_json = {
    .name = "stat-json",
    .extensions = "",
    .flags = FORMAT_INTERVALS | FORMAT_TOPOLOGY,
    .counts = perf_stat_counts,
};
