/* RFC 4180 tables for spreadsheets: counts, or a profile's ranking. */
#include "client/kperfctl/formats/calls.h"
#include "client/kperfctl/formats/report.h"
#include "client/kperfctl/output/date.h"
#include "lib/base/json.h"
#include "proto/enum_names.h"

#include <inttypes.h>

/* A quoted cell and a comma. An apostrophe keeps a spreadsheet from running a name as a formula. */
static void csv_text(struct buffer *out, const char *text) {
    const char *first = text ? text + strspn(text, " ") : "";

    buffer_text(out, *first && strchr("=+-@", *first) ? "\"'" : "\"");
    text_escaped(out, text ?: "", '"');
    buffer_text(out, "\",");
}

static void csv_keys(struct buffer *out, enum kperf_per per, const struct kperf_count *row) {
    struct row_key keys[ROW_KEYS_MAX];
    size_t key_count = row_keys(per, row, keys);

    for (size_t i = 0; i < key_count; i++) {
        if (keys[i].text)
            csv_text(out, keys[i].text);
        else
            buffer_printf(out, "%d,", keys[i].number);
    }
}

static void csv_count_row(struct report *report, const struct interval_counts *interval,
                          const struct interval_count *counted) {
    const struct kperf_event_info *event = report_event(report, counted->row->event_index);
    struct buffer *out = &report->out->buffer;

    if (report->info->kind != KPERF_KIND_COUNTING)
        event = NULL;
    csv_keys(out, interval->counts->per, counted->row);
    csv_text(out, counted->row->event);
    if (interval_count_has_value(counted))
        buffer_printf(out, "%" PRIu64, counted->value);
    buffer_byte(out, ',');
    csv_text(out, event ? event->unit : NULL);
    buffer_double(out, event && event->scale > 0 ? event->scale : 1);
    buffer_printf(out, ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%s,%s,%" PRIu64, counted->raw,
                  counted->enabled_ns, counted->running_ns,
                  enum_name(&status_names, counted->status), counted->partial ? "true" : "false",
                  interval->counts->elapsed_ns);
    if (counted->runs && counted->runs->count) {
        struct spread spread = run_values_spread(counted->runs);

        buffer_printf(out, ",%zu,%.3f,%.3f", spread.count, spread.mean, spread.stddev);
    } else if (counted->runs) {
        buffer_text(out, ",0,,");
    }
    buffer_text(out, report->plan ? ",,\r\n" : "\r\n");
}

/* It has no event, and its name is in a column that only a table with metrics has. */
static void csv_metric_row(struct report *report, const struct interval_counts *interval,
                           const struct metric_value *value) {
    struct buffer *out = &report->out->buffer;

    csv_keys(out, report->metrics.per, value->row);
    buffer_byte(out, ',');
    if (metric_has_value(value))
        buffer_double(out, value->value);
    buffer_byte(out, ',');
    csv_text(out, value->metric->definition->unit);
    buffer_printf(out, "1,,,,%s,%s,%" PRIu64 ",%s", metric_status_name(value),
                  value->partial ? "true" : "false", report->metrics.elapsed_ns,
                  interval->elapsed_runs ? ",,," : "");
    csv_text(out, value->metric->name);
    buffer_printf(out, "%s\r\n", value->narrowed ? "true" : "false");
}

static int csv_counts(struct report *report, const struct interval_counts *interval) {
    struct row_key keys[ROW_KEYS_MAX];
    size_t key_count = row_keys(interval->counts->per, NULL, keys);

    if (!report->readings) {
        for (size_t i = 0; i < key_count; i++)
            buffer_printf(&report->out->buffer, "%s,", keys[i].name);
        buffer_text(&report->out->buffer,
                    "event,value,unit,scale,raw,enabledNs,runningNs,status,partial,elapsedNs");
        buffer_printf(&report->out->buffer, "%s%s\r\n",
                      interval->elapsed_runs ? ",runs,mean,stddev" : "",
                      report->plan ? ",metric,narrowed" : "");
    }
    ARRAY_FOREACH (counted, &interval->rows) {
        csv_count_row(report, interval, counted);
        output_spill(report->out);
    }
    ARRAY_FOREACH (value, &report->metrics.list) {
        csv_metric_row(report, interval, value);
        output_spill(report->out);
    }
    return 0;
}

/* An empty cell, unless the ranking has that key. */
static void csv_number(struct buffer *out, bool present, int64_t number) {
    if (present)
        buffer_printf(out, "%" PRId64, number);
    buffer_byte(out, ',');
}

/* Replaces the comma after a row's last cell. */
static void csv_end_row(struct buffer *out) {
    out->size -= !out->failed;
    buffer_text(out, "\r\n");
}

/* These columns are there only when the ranking has their keys. */
static void csv_further_keys(struct buffer *out, const struct profile *profile,
                             const struct rank *row) {
    if (profile->keys & KEY_ADDRESS)
        buffer_printf(out, row->code.address ? "0x%" PRIx64 "," : ",", row->code.address);
    if (profile->keys & KEY_TIME)
        buffer_printf(out, "%s,", row->context.slice ? figure_utc(row->context.slice).text : "");
    for (size_t i = 0; i < profile->split.field_count; i++) {
        const char *value = profile_string(profile, row->context.fields[i]);

        if (value && *value == SPLIT_JSON && !strchr(value, '['))
            buffer_printf(out, "%s,", split_value_text(value));
        else
            csv_text(out, split_value_text(value));
    }
}

static void csv_rank(struct report *report, const struct profile_series *series,
                     const struct rank *row) {
    const struct profile *profile = &report->profile;
    struct buffer *out = &report->out->buffer;
    unsigned keys = series_keys(series, report->sort.keys);

    csv_text(out, series->name);
    csv_text(out, row->code.function ? profile_function_name(profile, row->code.function) : NULL);
    csv_text(out, profile_string(profile, row->code.module));
    csv_text(out, profile_string(profile, row->code.file));
    csv_number(out, row->code.line, row->code.line);
    csv_text(out, profile_string(profile, row->context.comm));
    csv_text(out, profile_string(profile, row->context.cgroup));
    csv_number(out, keys & (KEY_PROCESS | KEY_THREAD), row->context.pid);
    csv_number(out, keys & KEY_THREAD, row->context.tid);
    csv_number(out, keys & KEY_CPU, row->context.cpu);
    buffer_printf(out, "%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%.2f,%.2f,", row->self.samples,
                  row->total.samples, row->self.weight,
                  percent_of(row->self.weight, series->total.weight),
                  percent_of(row->total.weight, series->total.weight));
    csv_further_keys(out, profile, row);
    csv_end_row(out);
}

static int csv_profile(struct report *report) {
    if (report->rows)
        return csv_counts(report, report->rows);
    buffer_text(&report->out->buffer, "event,function,module,file,line,comm,cgroup,pid,tid,cpu,"
                                      "samples,total,period,percent,totalPercent,");
    buffer_text(&report->out->buffer, report->sort.keys & KEY_ADDRESS ? "address," : "");
    buffer_text(&report->out->buffer, report->sort.keys & KEY_TIME ? "time," : "");
    for (size_t i = 0; i < report->sort.split.field_count; i++)
        buffer_printf(&report->out->buffer, "fields.%s,", report->sort.split.fields[i]);
    csv_end_row(&report->out->buffer);
    for (uint32_t series = 0; series < report->profile.series.count; series++) {
        CLEANUP(array_cleanup) rank_list ranking = {0};

        if (ranking_build(&ranking, &report->profile, series, report->sort) < 0)
            return -ENOMEM;
        for (size_t i = 0; i < MIN(report->limit ?: SIZE_MAX, ranking.count); i++) {
            csv_rank(report, &report->profile.series.items[series], &ranking.items[i]);
            output_spill(report->out);
        }
    }
    return 0;
}

static int csv_calls(struct report *report) {
    struct buffer *out = &report->out->buffer;

    buffer_text(out, "name,count,errors,unpaired,totalNs,p50Ns,p99Ns,maxNs\r\n");
    ARRAY_FOREACH (row, &report->calls.rows) {
        const struct histogram *durations = &(*row)->durations;

        csv_text(out, call_name(report, (*row)->event));
        buffer_printf(out, "%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64, call_row_count(*row),
                      (*row)->errors, (*row)->unpaired, durations->total_ns);
        if (durations->count)
            buffer_printf(out, ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 "\r\n",
                          histogram_quantile(durations, 50), histogram_quantile(durations, 99),
                          durations->max_ns);
        else
            buffer_text(out, ",,,\r\n");
    }
    return 0;
}

const struct format format_csv = {
    .name = "csv",
    .extensions = ".csv ",
    .flags = FORMAT_PROFILE | FORMAT_ROWS | FORMAT_INTERVALS,
    .counts = csv_counts,
    .end = csv_profile,
    .calls = csv_calls,
};
