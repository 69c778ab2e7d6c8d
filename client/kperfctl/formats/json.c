/* One JSON document: counts, or a profile's summary and ranking. */
#include "client/kperfctl/formats/json.h"

#include "client/kperfctl/formats/calls.h"
#include "client/kperfctl/output/date.h"
#include "proto/enum_names.h"

#define HARDWARE_ROWS 1000

void json_warnings(struct buffer *out, const struct warnings *warnings) {
    json_begin(out, "warnings", '[');
    ARRAY_FOREACH (warning, &warnings->list) {
        json_begin(out, NULL, '{');
        json_string(out, "code", warning->code);
        json_string(out, "message", warning->message);
        json_end(out, "}");
    }
    json_end(out, "]");
}

static void json_if_measured(struct buffer *out, const char *key, int64_t value) {
    if (value < 0)
        json_string(out, key, NULL);
    else
        json_signed(out, key, value);
}

void json_summary(struct buffer *out, const struct kperf_summary *summary) {
    json_begin(out, "summary", '{');
    json_unsigned(out, "samples", summary->samples);
    json_unsigned(out, "lost", summary->lost);
    json_unsigned(out, "dropped", summary->dropped);
    json_unsigned(out, "throttled", summary->throttled);
    json_unsigned(out, "overwritten", summary->overwritten);
    json_unsigned(out, "storedBytes", summary->stored_bytes);
    json_unsigned(out, "stacks", summary->stacks);
    json_unsigned(out, "wholeStacks", summary->whole_stacks);
    json_unsigned(out, "frames", summary->frames);
    json_unsigned(out, "namedFrames", summary->named_frames);
    json_unsigned(out, "gapNs", summary->gap_ns);
    json_unsigned(out, "switches", summary->switches);
    json_unsigned(out, "speBadPackets", summary->spe_bad_packets);
    json_unsigned(out, "speTruncations", summary->spe_truncations);
    json_unsigned(out, "speCollisions", summary->spe_collisions);
    json_if_measured(out, "cpuNs", summary->cpu_ns);
    json_if_measured(out, "sampledNs", summary->sampled_ns);
    json_if_measured(out, "kernelNs", summary->kernel_ns);
    json_end(out, "}");
}

void json_origin(struct buffer *out, const struct report *report) {
    json_string(out, "startedAt", figure_utc(report_started_at(report)).text);
    json_string(out, "host", report->host);
    json_string(out, "command", report->command);
}

void json_event_names(struct buffer *out, const struct kperf_session_info *info) {
    json_begin(out, "events", '[');
    for (size_t i = 0; i < info->event_count; i++)
        json_string(out, NULL, info->events[i]->name);
    json_end(out, "]");
}

static void json_runs(struct buffer *out, const struct run_values *runs) {
    struct spread spread = run_values_spread(runs);

    json_begin(out, "runs", '[');
    ARRAY_FOREACH (value, runs)
        json_unsigned(out, NULL, *value);
    json_end(out, "]");
    if (runs->count) {
        json_double(out, "mean", spread.mean);
        json_double(out, "stddev", spread.stddev);
    } else {
        json_string(out, "mean", NULL);
        json_string(out, "stddev", NULL);
    }
}

void json_row_keys(struct buffer *out, enum kperf_per per, const struct kperf_count *row) {
    struct row_key keys[ROW_KEYS_MAX];
    size_t key_count = row_keys(per, row, keys);

    for (size_t i = 0; i < key_count; i++) {
        if (keys[i].text)
            json_string(out, keys[i].name, keys[i].text);
        else
            json_signed(out, keys[i].name, keys[i].number);
    }
    if (row->reuse)
        json_unsigned(out, "reuse", row->reuse);
}

void json_count_row(struct buffer *out, const struct report *report,
                    const struct interval_counts *interval, const struct interval_count *counted) {
    const struct kperf_event_info *event = report_event(report, counted->row->event_index);

    json_string(out, "event", counted->row->event);
    json_row_keys(out, interval->counts->per, counted->row);
    if (interval_count_has_value(counted))
        json_unsigned(out, "value", counted->value);
    else
        json_string(out, "value", NULL);
    json_unsigned(out, "raw", counted->raw);
    json_unsigned(out, "enabledNs", counted->enabled_ns);
    json_unsigned(out, "runningNs", counted->running_ns);
    json_string(out, "status", enum_name(&status_names, counted->status));
    if (counted->partial)
        json_boolean(out, "partial", true);
    if (counted->runs)
        json_runs(out, counted->runs);
    if (report->info->kind != KPERF_KIND_COUNTING) {
        json_unsigned(out, "period", counted->row->period);
    } else if (event) {
        json_optional(out, "unit", event->unit);
        if (event->scale > 0 && event->scale != 1)
            json_double(out, "scale", event->scale);
    }
}

static void json_count_rows(struct report *report, const struct interval_counts *interval) {
    struct buffer *out = &report->out->buffer;

    json_begin(out, "counts", '[');
    ARRAY_FOREACH (counted, &interval->rows) {
        json_begin(out, NULL, '{');
        json_count_row(out, report, interval, counted);
        json_end(out, "}");
        output_spill(report->out);
    }
    json_end(out, "]");
}

static int json_counts(struct report *report, const struct interval_counts *interval) {
    struct buffer *out = &report->out->buffer;

    json_begin(out, NULL, '{');
    json_count_rows(report, interval);
    json_metrics(report);
    json_unsigned(out, "elapsedNs", interval->counts->elapsed_ns);
    if (interval->elapsed_runs) {
        json_begin(out, "elapsed", '{');
        json_runs(out, interval->elapsed_runs);
        json_end(out, "}");
    }
    if (report->intervals)
        json_unsigned(out, "intervalNs", interval->span_ns);
    json_string(out, "state", enum_name(&state_names, interval->counts->state));
    json_origin(out, report);
    json_warnings(out, &report->warnings);
    json_end(out, "}\n");
    return 0;
}

static void json_rank_fields(struct buffer *out, const struct profile *profile,
                             const struct rank *row) {
    json_begin(out, "fields", '{');
    for (size_t i = 0; i < profile->split.field_count; i++) {
        const char *value = profile_string(profile, row->context.fields[i]);

        json_key(out, profile->split.fields[i]);
        if (value && *value == SPLIT_JSON)
            json_printf(out, NULL, "%s", split_value_text(value));
        else
            json_string(out, NULL, split_value_text(value));
    }
    json_end(out, "}");
}

static void json_rank_keys(struct buffer *out, const struct profile *profile,
                           const struct rank *row, unsigned keys) {
    if (row->code.function)
        json_string(out, "function", profile_function_name(profile, row->code.function));
    json_optional(out, "module", profile_string(profile, row->code.module));
    if (keys & (KEY_FILE | KEY_LINE))
        json_string(out, "file", profile_string(profile, row->code.file));
    if (keys & KEY_LINE)
        json_unsigned(out, "line", row->code.line);
    json_optional(out, "comm", profile_string(profile, row->context.comm));
    json_optional(out, "cgroup", profile_string(profile, row->context.cgroup));
    if (keys & (KEY_PROCESS | KEY_THREAD))
        json_signed(out, "pid", row->context.pid);
    if (keys & KEY_THREAD)
        json_signed(out, "tid", row->context.tid);
    if (keys & KEY_CPU)
        json_signed(out, "cpu", row->context.cpu);
    if (row->code.address)
        json_hex(out, "address", row->code.address);
    else if (keys & KEY_ADDRESS)
        json_string(out, "address", NULL);
    if (keys & KEY_TIME)
        json_string(out, "time", row->context.slice ? figure_utc(row->context.slice).text : NULL);
    if (keys & KEY_FIELD)
        json_rank_fields(out, profile, row);
}

static int json_ranking(struct report *report, uint32_t index) {
    CLEANUP(array_cleanup) rank_list ranking = {0};
    const struct profile_series *series = &report->profile.series.items[index];
    struct buffer *out = &report->out->buffer;

    if (ranking_build(&ranking, &report->profile, index, report->sort) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < MIN(report->limit ?: SIZE_MAX, ranking.count); i++) {
        const struct rank *row = &ranking.items[i];

        json_begin(out, NULL, '{');
        json_rank_keys(out, &report->profile, row, series_keys(series, report->sort.keys));
        json_string(out, "event", series->name);
        json_unsigned(out, "samples", row->self.samples);
        json_unsigned(out, "total", row->total.samples);
        json_unsigned(out, "period", row->self.weight);
        json_printf(out, "percent", "%.2f", percent_of(row->self.weight, series->total.weight));
        json_printf(out, "totalPercent", "%.2f",
                    percent_of(row->total.weight, series->total.weight));
        if (series->off_cpu) {
            json_unsigned(out, "onCpuNs", row->total_by_activity[ACTIVITY_ON_CPU]);
            json_unsigned(out, "blockedNs", row->total_by_activity[ACTIVITY_BLOCKED]);
            json_unsigned(out, "preemptedNs", row->total_by_activity[ACTIVITY_PREEMPTED]);
        }
        json_end(out, "}");
        output_spill(report->out);
    }
    return 0;
}

static void json_code(struct buffer *out, const char *key, const struct profile *profile,
                      uint32_t id) {
    const struct frame *frame = profile_frame(profile, id);

    json_begin(out, key, '{');
    json_string(out, "function", profile_string(profile, frame->name));
    json_string(out, "module", profile_string(profile, frame->module));
    json_hex(out, "offset", frame->offset);
    json_end(out, "}");
}

static void json_branch_stats(struct report *report) {
    struct hardware_stats *hardware = &report->hardware;
    struct buffer *out = &report->out->buffer;

    if (!hardware->branches.count)
        return;
    hardware_sort_branches(hardware, false);
    json_begin(out, "branches", '[');
    for (size_t i = 0; i < MIN(report->limit ?: HARDWARE_ROWS, hardware->branches.count); i++) {
        const struct branch_stats *branch = &hardware->branches.items[i];

        json_begin(out, NULL, '{');
        json_code(out, "from", &report->profile, branch->from);
        json_code(out, "to", &report->profile, branch->to);
        json_unsigned(out, "count", branch->count);
        json_unsigned(out, "mispredicted", branch->mispredicted);
        json_unsigned(out, "cycles", branch->cycles);
        json_end(out, "}");
        output_spill(report->out);
    }
    json_end(out, "]");
}

static void json_spe_stats(struct report *report, const char *key, struct spe_stats_list *list) {
    struct buffer *out = &report->out->buffer;

    if (!list->rows.count)
        return;
    spe_stats_sort(list, false);
    json_begin(out, key, '[');
    for (size_t i = 0; i < MIN(report->limit ?: HARDWARE_ROWS, list->rows.count); i++) {
        const struct spe_stats *row = &list->rows.items[i];

        json_begin(out, NULL, '{');
        if (list == &report->hardware.lines) {
            json_hex(out, "address", row->address);
            json_signed(out, "pid", row->pid);
        }
        json_code(out, "code", &report->profile, row->frame);
        json_unsigned(out, "count", row->count);
        json_unsigned(out, "latency", row->latency);
        json_unsigned(out, "l1dMisses", row->l1d_misses);
        json_unsigned(out, "llcMisses", row->llc_misses);
        json_unsigned(out, "tlbMisses", row->tlb_misses);
        json_unsigned(out, "mispredicted", row->mispredicted);
        json_end(out, "}");
        output_spill(report->out);
    }
    json_end(out, "]");
}

static int json_profile(struct report *report) {
    const struct kperf_session_info *info = report->info;
    struct buffer *out = &report->out->buffer;

    json_begin(out, NULL, '{');
    json_summary(out, info->summary);
    json_warnings(out, &report->warnings);
    json_event_names(out, info);
    json_string(out, "callGraph", enum_name(&call_graph_names, info->call_graph));
    json_unsigned(out, "elapsedNs", info->elapsed_ns);
    json_string(out, "state", enum_name(&state_names, info->state));
    json_origin(out, report);
    if (report->rows)
        json_count_rows(report, report->rows);
    json_begin(out, "top", '[');
    for (uint32_t i = 0; i < report->profile.series.count; i++)
        if (report->profile.series.items[i].total.samples && json_ranking(report, i) < 0)
            return -ENOMEM;
    json_end(out, "]");
    if (info->off_cpu && !info->aggregate)
        json_waits(report);
    json_branch_stats(report);
    json_spe_stats(report, "instructions", &report->hardware.code);
    json_spe_stats(report, "cacheLines", &report->hardware.lines);
    json_end(out, "}\n");
    return 0;
}

const struct format format_json = {
    .name = "json",
    .extensions = ".json ",
    .flags = FORMAT_HAS_WARNINGS | FORMAT_PROFILE | FORMAT_HARDWARE | FORMAT_WAITS | FORMAT_ROWS |
             FORMAT_INTERVALS,
    .counts = json_counts,
    .end = json_profile,
    .calls = json_calls,
};
