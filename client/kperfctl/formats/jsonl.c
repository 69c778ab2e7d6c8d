/* A JSON object a line: a sample, a switch record or a count. */
#include "client/kperfctl/formats/json.h"
#include "client/kperfctl/output/date.h"
#include "lib/profile/wall_clock.h"
#include "proto/enum_names.h"

/* Where a frame's JSON is in `texts`: its names, then its details, with inlined ones expanded. */
struct jsonl_frame {
    size_t names, details, end;
};

struct jsonl {
    uint32_t generation;
    ARRAY(struct jsonl_frame) frames; /* by id */
    struct buffer texts;
    uint64_t second; /* that `date` is in */
    struct figure date;
};

static void jsonl_deinit(void *state) {
    struct jsonl *jsonl = state;

    array_deinit(&jsonl->frames);
    buffer_deinit(&jsonl->texts);
}

static void json_frame(struct buffer *out, const char *key, const struct kperf_frame *frame) {
    json_begin(out, key, '{');
    json_string(out, "function", frame->name);
    json_string(out, "module", frame->module);
    json_optional(out, "buildId", frame->build_id);
    /* A kernel frame's are withheld without the right 'addresses', and 0 would pass for one. */
    if (frame->address) {
        json_hex(out, "offset", frame->offset);
        json_hex(out, "fileAddress", frame->file_address);
    }
    if (frame->file) {
        json_string(out, "file", frame->file);
        json_unsigned(out, "line", frame->line);
    }
    json_string(out, "kind", enum_name(&frame_kind_names, frame->kind));
    json_boolean(out, "named", frame->named);
    json_boolean(out, "inlined", frame->inlined_in);
    json_end(out, "}");
}

static int jsonl_render(struct jsonl *jsonl, const struct kperf_frame *frame) {
    struct buffer *texts = &jsonl->texts;

    if (array_reach(&jsonl->frames, frame->id) < 0)
        return -ENOMEM;

    struct jsonl_frame *rendered = &jsonl->frames.items[frame->id];

    if (rendered->end)
        return 0;
    /* A newline ends each part, so that the next one gets no comma. */
    rendered->names = texts->size;
    for (const struct kperf_frame *at = frame; at; at = at->inlined_in)
        json_string(texts, NULL, at->name);
    buffer_byte(texts, '\n');
    rendered->details = texts->size;
    for (const struct kperf_frame *at = frame; at; at = at->inlined_in)
        json_frame(texts, NULL, at);
    buffer_byte(texts, '\n');
    rendered->end = texts->size;
    return buffer_status(texts);
}

static int jsonl_stack(struct jsonl *jsonl, struct buffer *out, const struct kperf_stack *stack) {
    json_begin(out, "stack", '[');
    for (const struct kperf_stack *at = stack; at; at = at->caller) {
        if (jsonl_render(jsonl, at->frame) < 0)
            return -ENOMEM;

        const struct jsonl_frame *frame = &jsonl->frames.items[at->frame->id];

        json_splice(out, jsonl->texts.data + frame->names, frame->details - frame->names - 1);
    }
    json_end(out, "]");
    json_begin(out, "frames", '[');
    for (const struct kperf_stack *at = stack; at; at = at->caller) {
        const struct jsonl_frame *frame = &jsonl->frames.items[at->frame->id];

        json_splice(out, jsonl->texts.data + frame->details, frame->end - frame->details - 1);
    }
    json_end(out, "]");
    return 0;
}

static void json_field_number(struct buffer *out, enum kperf_field_type type, uint64_t number) {
    if (type == KPERF_FIELD_POINTER)
        json_hex(out, NULL, number);
    else if (type == KPERF_FIELD_SIGNED || type == KPERF_FIELD_SIGNED_ARRAY)
        json_signed(out, NULL, (int64_t)number);
    else
        json_unsigned(out, NULL, number);
}

void json_fields(struct buffer *out, const struct kperf_sample *sample) {
    if (!sample->field_count)
        return;
    json_begin(out, "fields", '{');
    for (size_t i = 0; i < sample->field_count; i++) {
        const struct kperf_field *field = sample->fields[i];
        enum kperf_field_type type = field->info->type;

        json_key(out, field->info->name);
        if (field->hidden || type == KPERF_FIELD_STRING) {
            json_string(out, NULL, field->hidden ? NULL : field->string);
        } else if (type == KPERF_FIELD_SIGNED_ARRAY || type == KPERF_FIELD_UNSIGNED_ARRAY) {
            json_begin(out, NULL, '[');
            for (size_t j = 0; j < field->length; j++)
                json_field_number(out, type, field->elements[j]);
            json_end(out, "]");
        } else {
            json_field_number(out, type, field->number);
        }
    }
    json_end(out, "}");
}

static void json_branches(struct buffer *out, const struct kperf_sample *sample) {
    json_begin(out, "branches", '[');
    for (size_t i = 0; i < sample->branch_count; i++) {
        const struct kperf_branch *branch = sample->branches[i];

        json_begin(out, NULL, '{');
        json_string(out, "from", branch->from ? branch->from->name : NULL);
        json_string(out, "to", branch->to ? branch->to->name : NULL);
        json_hex(out, "fromAddress", branch->from_address);
        json_hex(out, "toAddress", branch->to_address);
        json_unsigned(out, "cycles", branch->cycles);
        json_boolean(out, "mispredicted", branch->mispredicted);
        json_boolean(out, "predicted", branch->predicted);
        json_end(out, "}");
    }
    json_end(out, "]");
}

static void json_spe(struct buffer *out, const struct kperf_spe *spe) {
    json_begin(out, "spe", '{');
    json_string(out, "operation", enum_name(&operation_names, spe->operation));
    json_unsigned(out, "subclass", spe->subclass);
    json_hex(out, "events", spe->events);
    if (spe->virtual_address)
        json_hex(out, "virtualAddress", spe->virtual_address);
    if (spe->physical_address)
        json_hex(out, "physicalAddress", spe->physical_address);
    if (spe->target_address)
        json_hex(out, "targetAddress", spe->target_address);
    json_unsigned(out, "totalLatency", spe->total_latency);
    json_unsigned(out, "issueLatency", spe->issue_latency);
    json_unsigned(out, "translationLatency", spe->translation_latency);
    if (spe->source >= 0)
        json_signed(out, "source", spe->source);
    json_end(out, "}");
}

/* The calendar is consulted once a second, and the nine digits before the Z are replaced. */
static const char *jsonl_date(struct jsonl *jsonl, uint64_t wall_ns) {
    if (!*jsonl->date.text || wall_ns / NS_PER_S != jsonl->second) {
        jsonl->second = wall_ns / NS_PER_S;
        jsonl->date = figure_utc(wall_ns);
    }
    for (char *digit = strchr(jsonl->date.text, 'Z') - 1; *digit != '.'; digit--, wall_ns /= 10)
        *digit = (char)('0' + wall_ns % 10);
    return jsonl->date.text;
}

static int jsonl_sample(struct report *report, const struct kperf_sample *sample) {
    struct buffer *out = &report->out->buffer;
    struct jsonl *jsonl = report->state;

    if (sample->generation != jsonl->generation) {
        jsonl->generation = sample->generation;
        jsonl->frames.count = 0;
        buffer_clear(&jsonl->texts);
    }
    json_begin(out, NULL, '{');
    json_unsigned(out, "time", sample->time);
    if (sample->time)
        json_string(out, "wallTime", jsonl_date(jsonl, wall_time(report->info, sample->time)));
    json_signed(out, "pid", sample->pid);
    json_signed(out, "tid", sample->tid);
    json_signed(out, "cpu", sample->cpu);
    json_string(out, "comm", sample->comm);
    json_optional(out, "cgroup", sample->cgroup);
    /* The wire calls an ordinary sample "event". */
    json_string(out, "kind",
                sample->kind ? enum_name(&sample_kind_names, sample->kind)
                : report->info->trace && sample_is_unpaired(sample) ? "unpaired"
                                                                    : "sample");
    json_string(out, "event", sample->event ? sample->event->name : NULL);
    json_unsigned(out, "period", sample->period);
    if (report->info->aggregate)
        json_unsigned(out, "count", sample->count);
    if (jsonl_stack(jsonl, out, sample->stack) < 0)
        return -ENOMEM;
    json_boolean(out, "cut", sample->cut);
    json_fields(out, sample);
    if (sample->branch_count)
        json_branches(out, sample);
    if (sample->spe)
        json_spe(out, sample->spe);
    json_end(out, "}\n");
    return 0;
}

static int jsonl_counts(struct report *report, const struct interval_counts *interval) {
    struct buffer *out = &report->out->buffer;

    ARRAY_FOREACH (counted, &interval->rows) {
        json_begin(out, NULL, '{');
        json_count_row(out, report, interval, counted);
        json_unsigned(out, "elapsedNs", interval->counts->elapsed_ns);
        if (report->intervals)
            json_unsigned(out, "intervalNs", interval->span_ns);
        json_end(out, "}\n");
        output_spill(report->out);
    }
    jsonl_metrics(report);
    return 0;
}

const struct format format_jsonl = {
    .name = "jsonl",
    .extensions = ".jsonl .ndjson ",
    .flags = FORMAT_CALLS | FORMAT_STREAMS | FORMAT_INTERVALS,
    .counts = jsonl_counts,
    .state_size = sizeof(struct jsonl),
    .sample = jsonl_sample,
    .deinit = jsonl_deinit,
};
