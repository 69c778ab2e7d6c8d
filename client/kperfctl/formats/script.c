/* A sample at a time, as `perf script` prints them. */
#include "client/kperfctl/formats/json.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/profile/sample_split.h"

#include <inttypes.h>

static void script_frame(struct buffer *out, const struct kperf_frame *frame) {
    bool has_offset = frame->named && !frame->inlined_in && frame->symbol_start &&
                      frame->file_address >= frame->symbol_start;

    buffer_printf(out, "%16" PRIx64 " ", frame->file_address ?: frame->address);
    text_safe(out, frame->name);
    if (has_offset)
        buffer_printf(out, "+0x%" PRIx64, frame->file_address - frame->symbol_start);
    buffer_text(out, " (");
    text_safe(out, frame->inlined_in                   ? "inlined"
                   : frame->kind == KPERF_FRAME_KERNEL ? "[kernel.kallsyms]"
                                                       : frame->module ?: "[unknown]");
    buffer_text(out, ")\n");
}

static void script_field(struct buffer *out, const struct kperf_field *field) {
    enum kperf_field_type type = field->info->type;

    buffer_byte(out, ' ');
    text_safe(out, field->info->name);
    buffer_byte(out, '=');
    if (field->hidden || type == KPERF_FIELD_STRING) {
        text_safe(out, field->hidden ? "(hidden)" : field->string ?: "");
    } else if (type == KPERF_FIELD_SIGNED_ARRAY || type == KPERF_FIELD_UNSIGNED_ARRAY) {
        for (size_t i = 0; i < field->length; i++) {
            buffer_text(out, i ? "," : "");
            field_put_integer(out, type, field->elements[i]);
        }
    } else {
        field_put_integer(out, type, field->number);
    }
}

static int script_sample(struct report *report, const struct kperf_sample *sample) {
    static const char *const kinds[] = {
        [KPERF_SAMPLE_BLOCKED] = "blocked:",
        [KPERF_SAMPLE_PREEMPTED] = "preempted:",
        [KPERF_SAMPLE_SWITCH_IN] = "PERF_RECORD_SWITCH IN",
        [KPERF_SAMPLE_SWITCH_OUT] = "PERF_RECORD_SWITCH OUT",
        [KPERF_SAMPLE_SWITCH_OUT_PREEMPTED] = "PERF_RECORD_SWITCH OUT preempt",
    };
    struct buffer *out = &report->out->buffer;

    text_safe(out, sample->comm && *sample->comm ? sample->comm : "[unknown]");
    buffer_printf(out, " %7d [%03d] %5" PRIu64 ".%06" PRIu64 ": ", sample->tid, sample->cpu,
                  sample->time / NS_PER_S, sample->time % NS_PER_S / NS_PER_US);
    if (!sample_kind_is_switch(sample->kind))
        buffer_printf(out, "%10" PRIu64 " ", sample->period);
    if (sample->kind == KPERF_SAMPLE_EVENT) {
        text_safe(out, sample->event->name);
        buffer_byte(out, ':');
    } else if (sample->kind < COUNT_OF(kinds)) {
        buffer_text(out, kinds[sample->kind]);
    }
    for (size_t i = 0; i < sample->field_count; i++)
        script_field(out, sample->fields[i]);
    if (!sample->stack) {
        buffer_text(out, "\n");
    } else if (report->info->call_graph == KPERF_CALL_GRAPH_NONE) {
        const struct kperf_frame *outermost = sample->stack->frame;

        while (outermost->inlined_in)
            outermost = outermost->inlined_in;
        buffer_byte(out, ' ');
        script_frame(out, outermost);
        return 0;
    } else {
        buffer_text(out, " \n");
    }
    for (const struct kperf_stack *at = sample->stack; at; at = at->caller) {
        for (const struct kperf_frame *frame = at->frame; frame; frame = frame->inlined_in) {
            buffer_byte(out, '\t');
            script_frame(out, frame);
        }
    }
    if (report->info->call_graph != KPERF_CALL_GRAPH_NONE)
        buffer_byte(out, '\n');
    return 0;
}

const struct format format_script = {
    .name = "script",
    .extensions = ".script ",
    .flags = FORMAT_STREAMS,
    .sample = script_sample,
};
