/* Durations in JSON: a trace as one document, and a profile's waits. */
#include "client/kperfctl/formats/calls.h"
#include "client/kperfctl/formats/json.h"
#include "client/kperfctl/output/date.h"
#include "lib/profile/wall_clock.h"
#include "proto/enum_names.h"

void json_histogram(struct buffer *out, const struct histogram *histogram) {
    json_begin(out, "histogram", '[');
    for (size_t i = 0; i < POWERS_OF_TWO - 1; i++) {
        if (!histogram->by_power[i])
            continue;
        json_begin(out, NULL, '{');
        json_unsigned(out, "fromNs", i ? UINT64_C(1) << i : 0);
        json_unsigned(out, "toNs", UINT64_C(2) << i);
        json_unsigned(out, "count", histogram->by_power[i]);
        json_end(out, "}");
    }
    json_end(out, "]");
}

static void json_call_row(struct report *report, const struct call_row *row) {
    static const char *const keys[] = {"totalNs", "p50Ns", "p99Ns", "maxNs"};
    const struct histogram *durations = &row->durations;
    const uint64_t times[] = {durations->total_ns, histogram_quantile(durations, 50),
                              histogram_quantile(durations, 99), durations->max_ns};
    struct buffer *out = &report->out->buffer;

    json_begin(out, NULL, '{');
    json_string(out, "name", call_name(report, row->event));
    json_unsigned(out, "count", call_row_count(row));
    json_unsigned(out, "errors", row->errors);
    json_unsigned(out, "unpaired", row->unpaired);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (durations->count || i == 0)
            json_unsigned(out, keys[i], times[i]);
        else
            json_string(out, keys[i], NULL);
    }
    json_histogram(out, durations);
    json_end(out, "}");
}

static void json_slow_call(struct report *report, const struct slow_call *call) {
    struct buffer *out = &report->out->buffer;

    json_begin(out, NULL, '{');
    json_string(out, "name", call_name(report, call->event));
    json_unsigned(out, "time", call->time);
    json_string(out, "startedAt", figure_utc(wall_time(report->info, call->time)).text);
    json_unsigned(out, "durationNs", call->duration_ns);
    json_signed(out, "pid", call->pid);
    json_signed(out, "tid", call->tid);
    json_string(out, "comm", intern_get(&report->calls.texts, call->comm)->bytes);
    if (call->error)
        json_unsigned(out, "errno", call->error);
    if (call->stack) {
        json_begin(out, "stack", '[');
        SLOW_FRAME_FOREACH(name, &report->calls, call)
        json_string(out, NULL, name);
        json_end(out, "]");
        json_boolean(out, "cut", call->cut);
    }
    json_end(out, "}");
    output_spill(report->out);
}

int json_calls(struct report *report) {
    const struct call_stats *stats = &report->calls;
    struct buffer *out = &report->out->buffer;

    json_begin(out, NULL, '{');
    json_origin(out, report);
    json_summary(out, report->info->summary);
    json_warnings(out, &report->warnings);
    json_unsigned(out, "elapsedNs", report->info->elapsed_ns);
    json_string(out, "state", enum_name(&state_names, report->info->state));
    json_begin(out, "calls", '[');
    ARRAY_FOREACH (row, &stats->rows)
        json_call_row(report, *row);
    json_end(out, "]");
    json_unsigned(out, "unpaired", stats->unpaired);
    if (report_slower_than(report)) {
        json_unsigned(out, "slowerThanNs", report_slower_than(report));
        json_unsigned(out, "slowCount", stats->slow_count);
        json_begin(out, "slow", '[');
        ARRAY_FOREACH (call, &stats->slow)
            json_slow_call(report, call);
        json_end(out, "]");
    }
    json_end(out, "}\n");
    return 0;
}

void json_waits(struct report *report) {
    const struct profile *profile = &report->profile;
    struct buffer *out = &report->out->buffer;

    json_begin(out, "waits", '[');
    for (size_t i = 0; i < MIN(report->limit ?: SIZE_MAX, report->waits.rows.count); i++) {
        const struct wait_row *row = &report->waits.rows.items[i];

        json_begin(out, NULL, '{');
        json_string(out, "state", row->activity == ACTIVITY_BLOCKED ? "blocked" : "preempted");
        json_unsigned(out, "count", row->durations.count);
        json_unsigned(out, "totalNs", row->durations.total_ns);
        json_unsigned(out, "maxNs", row->durations.max_ns);
        json_histogram(out, &row->durations);
        json_begin(out, "stack", '[');
        for (uint32_t node = row->node; node; node = profile_node(profile, node)->caller)
            json_string(out, NULL,
                        profile_function_name(profile, profile_node_function(profile, node)));
        json_end(out, "]}");
        output_spill(report->out);
    }
    json_end(out, "]");
}
