/*
 * kperfctl's own profile file, written as the samples come. Strings, frames, stacks and tasks get
 * ids of the file's own when a sample first needs them. A new generation of the source begins one
 * here too, so reading the file gives every format exactly what the source would have.
 */
#include "client/kperfctl/formats/report.h"
#include "client/kperfctl/profile/totals.h"
#include "client/libkperf-client/file_format.h"
#include "lib/base/json.h"
#include "lib/profile/batch_encoder.h"
#include "lib/profile/loss_warnings.h"
#include "proto/bounds.h"

#define BATCH_ROWS 65536
#define BATCH_BYTES MIB
#define GENERATION_ENTRIES (4 * MIB)
#define GENERATION_TEXT_BYTES (128 * MIB)
/* Bare samples take fewer bytes than this, and shrink too little to pay for deflating. */
#define PLAIN_SAMPLE_BYTES 8
#define FLUSH_EVERY_NS NS_PER_S
#define DESCRIBE_EVERY_NS (10 * NS_PER_S)

/* Strings are told apart by address: the source has one copy of each in a generation. */
struct task_key {
    int32_t pid, tid;
    const char *comm, *cgroup;
};

struct file_writer {
    uint32_t chain;
    struct batch_encoder batch;
    struct buffer payload;
    bool failed; /* to allocate */
    struct kperf_recording covered;
    uint64_t samples, switches;
    uint64_t flushed_at, described_at, described_end;

    uint32_t generation, source_generation;
    uint32_t counts[TABLE_SAMPLES];
    size_t entries, text_bytes;
    struct table string_ids;
    ARRAY(uint32_t) frame_ids, stack_ids; /* by the source's ids */
    ARRAY(const void *) path;
    struct intern tasks;
    struct task_key last_task;
    uint32_t last_task_id;
};

static void writer_forget_ids(struct file_writer *writer) {
    table_deinit(&writer->string_ids);
    array_deinit(&writer->frame_ids);
    array_deinit(&writer->stack_ids);
    intern_deinit(&writer->tasks);
    memset(writer->counts, 0, sizeof(writer->counts));
    writer->entries = writer->text_bytes = 0;
    writer->last_task_id = 0;
}

static void file_writer_deinit(void *state) {
    struct file_writer *writer = state;

    writer_forget_ids(writer);
    batch_encoder_deinit(&writer->batch);
    buffer_deinit(&writer->payload);
    array_deinit(&writer->path);
}

static uint32_t writer_new_id(struct file_writer *writer, enum batch_table table) {
    writer->entries++;
    return ++writer->counts[table];
}

static uint32_t writer_string(struct file_writer *writer, const char *text) {
    uint32_t id = (uint32_t)table_get(&writer->string_ids, (uintptr_t)text);

    if (id || !text)
        return id;

    size_t size = strlen(text);

    id = writer_new_id(writer, TABLE_STRINGS);
    batch_add_string(&writer->batch, id, text, size);
    writer->text_bytes += size;
    writer->failed |= table_add(&writer->string_ids, (uintptr_t)text, id) < 0;
    return id;
}

static uint32_t writer_define_frame(struct file_writer *writer, const struct kperf_frame *frame,
                                    uint32_t inlined_in) {
    struct frame row = {
        .kind = frame->kind,
        .named = frame->named,
        .line = frame->line,
        .first_line = frame->first_line,
        .inlined_in = inlined_in,
        .offset = frame->offset,
        .address = frame->address,
        .file_address = frame->file_address,
        .symbol_start = frame->symbol_start,
        .symbol_size = frame->symbol_size,
    };
    uint32_t id = writer_new_id(writer, TABLE_FRAMES);

    row.name = writer_string(writer, frame->name);
    row.symbol = writer_string(writer, frame->symbol);
    row.module = writer_string(writer, frame->module);
    row.build_id = writer_string(writer, frame->build_id);
    row.file = writer_string(writer, frame->file);
    batch_add_frame(&writer->batch, id, &row);
    return writer->frame_ids.items[frame->id] = id;
}

static uint32_t writer_frame(struct file_writer *writer, const struct kperf_frame *frame) {
    size_t base = writer->path.count;
    uint32_t id = 0;

    for (; frame && !writer->failed; frame = frame->inlined_in) {
        writer->failed = array_reach(&writer->frame_ids, frame->id) < 0;
        if (writer->failed || (id = writer->frame_ids.items[frame->id]))
            break;
        writer->failed = array_push(&writer->path, frame) < 0;
    }
    while (writer->path.count > base)
        id = writer_define_frame(writer, writer->path.items[--writer->path.count], id);
    return id;
}

static uint32_t writer_stack(struct file_writer *writer, const struct kperf_stack *stack) {
    uint32_t id = 0;

    for (; stack && !writer->failed; stack = stack->caller) {
        writer->failed = array_reach(&writer->stack_ids, stack->id) < 0;
        if (writer->failed || (id = writer->stack_ids.items[stack->id]))
            break;
        writer->failed = array_push(&writer->path, stack) < 0;
    }
    while (writer->path.count) {
        stack = writer->path.items[--writer->path.count];

        struct stack_node row = {.frame = writer_frame(writer, stack->frame), .caller = id};

        id = writer->stack_ids.items[stack->id] = writer_new_id(writer, TABLE_STACKS);
        batch_add_stack(&writer->batch, id, &row);
    }
    return id;
}

static uint32_t writer_task(struct file_writer *writer, const struct kperf_sample *sample) {
    struct task_key key = {sample->pid, sample->tid, sample->comm, sample->cgroup};

    if (writer->last_task_id && memcmp(&key, &writer->last_task, sizeof(key)) == 0)
        return writer->last_task_id;

    uint32_t id = intern_add(&writer->tasks, &key, sizeof(key));

    writer->failed |= !id;
    if (id > writer->counts[TABLE_TASKS]) {
        struct sample_task row = {key.pid, key.tid, writer_string(writer, key.comm), 0};

        row.cgroup = writer_string(writer, key.cgroup);
        batch_add_task(&writer->batch, writer_new_id(writer, TABLE_TASKS), &row);
    }
    writer->last_task = key;
    return writer->last_task_id = id;
}

static void writer_add_field(struct batch_encoder *batch, const struct kperf_field *field) {
    if (field->hidden)
        batch_add_hidden(batch);
    else if (field->info->type == KPERF_FIELD_STRING)
        batch_add_text(batch, field->string, field->length);
    else if (field->info->type == KPERF_FIELD_SIGNED_ARRAY ||
             field->info->type == KPERF_FIELD_UNSIGNED_ARRAY)
        batch_add_array(batch, field->elements, field->length);
    else
        batch_add_number(batch, field->number);
}

static void writer_add_branch(struct file_writer *writer, const struct kperf_branch *branch) {
    struct branch row = {
        .from = writer_frame(writer, branch->from),
        .from_address = branch->from_address,
        .to_address = branch->to_address,
        .cycles = branch->cycles,
        .mispredicted = branch->mispredicted,
        .predicted = branch->predicted,
    };

    row.to = writer_frame(writer, branch->to);
    batch_add_branch(&writer->batch, &row);
}

static int write_section(struct report *report, enum section_type type, bool deflated) {
    struct file_writer *writer = report->state;

    if (writer->payload.size > SECTION_BYTES_MAX / 2)
        return -EMSGSIZE;
    section_write(&report->out->buffer, &writer->chain, type, &writer->payload, deflated);
    buffer_clear(&writer->payload);
    return buffer_status(&report->out->buffer);
}

static int write_batch(struct report *report) {
    struct file_writer *writer = report->state;
    size_t samples = writer->batch.tables[TABLE_SAMPLES].rows;

    if (!samples)
        return 0;
    if (batch_end(&writer->batch) < 0)
        return -ENOMEM;
    buffer_varint(&writer->payload, writer->generation);
    batch_write(&writer->batch, &writer->payload);
    batch_encoder_deinit(&writer->batch);
    return write_section(report, SECTION_SAMPLES,
                         writer->payload.size > samples * PLAIN_SAMPLE_BYTES);
}

/* One of a series of files has only what was added to the session's totals in its time. */
static void describe_part(struct report *report, struct kperf_session_info *info,
                          struct kperf_summary *summary) {
    const struct file_writer *writer = report->state;
    const struct report_baseline *before = report->baseline;

    *summary = *info->summary;
    totals_subtract(summary, &before->summary);
    summary->samples = writer->samples;
    summary->switches = writer->switches;
    info->summary = summary;
    info->start_time = MIN(MAX(info->start_time, before->time), info->end_time);
    info->elapsed_ns -= MIN(before->elapsed_ns, info->elapsed_ns);
    warn_of_losses(&report->warnings, summary);
}

static int encode_description(struct report *report, const struct kperf_counts *rows) {
    CLEANUP(arena_deinit) struct arena arena = {0};
    struct file_writer *writer = report->state;
    struct kperf_session_info info = *report->info;
    struct kperf_recording recording = writer->covered;
    struct kperf_summary summary;

    if (report->baseline)
        describe_part(report, &info, &summary);
    if (totals_set_warnings(&info, &report->warnings, &arena) < 0)
        return -ENOMEM;
    recording.session = &info;
    recording.host = report->host;
    recording.command = report->command;
    recording.subject = report->subject;
    recording.rows = rows;
    buffer_clear(&writer->payload);
    json_begin(&writer->payload, NULL, '{');
    schema_encode(&writer->payload, &recording_schema, &recording);
    json_end(&writer->payload, "}");
    return 0;
}

static int write_description(struct report *report) {
    struct file_writer *writer = report->state;
    int r = encode_description(report, report->rows ? report->rows->counts : NULL);

    if (r == 0 && report->rows && writer->payload.size > PROTO_REPLY_MAX) {
        warnings_add(&report->warnings, "rowsNotSaved",
                     "The rows of --per were too many to save. Use --sort in their place.");
        r = encode_description(report, NULL);
    }
    if (r < 0 || writer->payload.size > PROTO_REPLY_MAX)
        return r ?: -EMSGSIZE;
    writer->described_at = clock_now_ns();
    writer->described_end = report->info->end_time;
    return write_section(report, SECTION_DESCRIPTION, true);
}

static int file_writer_begin(struct report *report) {
    file_header_write(&report->out->buffer);
    report_gather_warnings(report, report->info, NULL);
    return write_description(report);
}

static int file_writer_sample(struct report *report, const struct kperf_sample *sample) {
    struct file_writer *writer = report->state;
    bool renumber = !writer->generation || sample->generation != writer->source_generation ||
                    writer->entries > GENERATION_ENTRIES ||
                    writer->text_bytes > GENERATION_TEXT_BYTES;
    bool full = writer->batch.rows >= BATCH_ROWS || writer->batch.bytes >= BATCH_BYTES;
    int r = renumber || full ? write_batch(report) : 0;

    if (r < 0)
        return r;
    if (renumber) {
        writer_forget_ids(writer);
        writer->generation++;
        writer->source_generation = sample->generation;
    }

    struct sample row = {
        .kind = sample->kind,
        .truncated = sample->cut,
        .time = sample->time,
        .task = writer_task(writer, sample),
        .cpu = sample->cpu,
        .event = sample->event_index,
        .count = sample->count,
        .period = sample->period,
    };

    row.stack = writer_stack(writer, sample->stack);
    batch_add_sample(&writer->batch, &row);
    for (size_t i = 0; i < sample->field_count; i++)
        writer_add_field(&writer->batch, sample->fields[i]);
    for (size_t i = 0; i < sample->branch_count; i++)
        writer_add_branch(writer, sample->branches[i]);
    if (sample->spe)
        batch_add_spe(&writer->batch, sample->spe);
    *(sample_kind_is_switch(sample->kind) ? &writer->switches : &writer->samples) += sample->count;
    recording_cover(&writer->covered, sample);
    return writer->failed ? -ENOMEM : 0;
}

/* A section has a cost, so unless `everything` must be written, they are a second apart. */
static int file_writer_flush(struct report *report, bool everything) {
    struct file_writer *writer = report->state;
    uint64_t now = clock_now_ns();
    bool describe = report->clock_changed || (now - writer->described_at >= DESCRIBE_EVERY_NS &&
                                              report->info->end_time != writer->described_end);

    if (!everything && !describe && now - writer->flushed_at < FLUSH_EVERY_NS)
        return 0;
    writer->flushed_at = now;

    int r = write_batch(report);

    if (r < 0 || !describe)
        return r;
    report_gather_warnings(report, report->info, NULL);
    return write_description(report);
}

static int file_writer_end(struct report *report) {
    return write_batch(report) ?: write_description(report)
                                      ?: write_section(report, SECTION_END, false);
}

const struct format format_kperf = {
    .name = "kperf",
    .extensions = ".kperf ",
    .flags = FORMAT_BINARY | FORMAT_CALLS | FORMAT_STREAMS | FORMAT_SAVES,
    .state_size = sizeof(struct file_writer),
    .begin = file_writer_begin,
    .sample = file_writer_sample,
    .flush = file_writer_flush,
    .end = file_writer_end,
    .deinit = file_writer_deinit,
};
