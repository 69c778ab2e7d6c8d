/*
 * The only way out of the store, and so the one place where kernel and physical addresses are
 * scrubbed: by the rights that the reader has now, not those that the session was opened with.
 */
#include "daemon/worker/record/sampling.h"
#include "lib/perf/record.h"
#include "lib/profile/row.h"
#include "lib/profile/table_entry.h"
#include "proto/batch.h"

/* A block can grow fiftyfold on its way into JSON, and a reply must stay under 4 MiB. */
#define BATCH_BYTES_ENOUGH (512 * KIB)

struct export {
    const struct sampling *sampling;
    unsigned rights;
    struct batch *batch;
    struct buffer block;
    uint8_t *raw;
    ARRAY(uint64_t) elements;
    bool has_content;
};

static void export_deinit(struct export *export) {
    batch_free(export->batch);
    buffer_deinit(&export->block);
    free(export->raw);
    array_deinit(&export->elements);
}

static uint64_t export_address(const struct export *export, uint64_t address) {
    return address_is_kernel(address) && !(export->rights & RIGHT_ADDRESSES) ? 0 : address;
}

static void export_frame(const struct export *export, uint32_t id, const struct frame *frame) {
    bool in_kernel = frame->kind == KPERF_FRAME_KERNEL;
    struct batch_frame out = {
        .kind = (enum kperf_frame_kind)frame->kind,
        .named = frame->named && (!in_kernel || export->rights & RIGHT_KERNEL),
        .name = frame->name,
        .symbol = frame->symbol,
        .module = frame->module,
        .build_id = frame->build_id,
        .file = frame->file,
        .line = frame->line,
        .inlined_in = frame->inlined_in,
    };

    if (export->rights & RIGHT_ADDRESSES || (!in_kernel && !address_is_kernel(frame->address))) {
        out.offset = frame->offset;
        out.address = frame->address;
        out.file_address = frame->file_address;
        out.symbol_start = frame->symbol_start;
        out.symbol_size = frame->symbol_size;
    }
    batch_add_frame(export->batch, id, &out);
}

static int export_definitions(const struct export *export) {
    struct cursor in = cursor_over(export->block.data, export->block.size);

    for (struct table_entry item; table_entry_read(&in, &item);) {
        if (item.kind == ENTRY_KERNEL_STRING && !(export->rights & RIGHT_KERNEL))
            item.string = "[kernel]";
        switch (item.kind) {
        case ENTRY_STRING:
        case ENTRY_KERNEL_STRING:
            batch_add_string(export->batch, item.id, item.string, strlen(item.string));
            break;
        case ENTRY_FRAME:
            export_frame(export, item.id, &item.frame);
            break;
        case ENTRY_STACK:
            batch_add_stack(export->batch, item.id, item.stack.frame, item.stack.caller);
            break;
        case ENTRY_TASK:
            batch_add_task(export->batch, item.id,
                           &(struct batch_task){item.task.identity.pid, item.task.identity.tid,
                                                item.task.comm, item.task.cgroup});
            break;
        }
    }
    return in.failed ? -EBADMSG : 0;
}

static bool export_hides(const struct export *export, const struct trace_field *field,
                         uint64_t number) {
    return !(export->rights & RIGHT_ADDRESSES) && trace_number_is_address(field, number);
}

static int export_array(struct export *export, const struct trace_field *field,
                        struct trace_value value) {
    bool hidden = false;

    if (array_reserve(&export->elements, value.count) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < value.count; i++) {
        export->elements.items[i] = trace_value_number(field, value, i);
        hidden |= export_hides(export, field, export->elements.items[i]);
    }
    if (hidden)
        batch_add_hidden(export->batch);
    else
        batch_add_array(export->batch, export->elements.items, value.count);
    return 0;
}

static int export_fields(struct export *export, const struct trace_format *format, size_t size) {
    int r = 0;

    for (size_t i = 0; r >= 0 && i < format->field_count; i++) {
        const struct trace_field *field = &format->fields[i];
        struct trace_value value = trace_field_value(field, export->raw, size);
        bool is_number = field->type <= KPERF_FIELD_POINTER;
        uint64_t number = is_number ? trace_value_number(field, value, 0) : 0;

        if (!(export->rights & RIGHT_TRACEPOINTS) ||
            (is_number && export_hides(export, field, number)))
            batch_add_hidden(export->batch);
        else if (is_number)
            batch_add_number(export->batch, number);
        else if (field->type == KPERF_FIELD_STRING)
            batch_add_text(export->batch, (const char *)value.bytes, value.count);
        else
            r = export_array(export, field, value);
    }
    return r;
}

static void export_branch(const struct export *export, struct cursor *in) {
    struct branch branch;

    detail_read_branch(in, &branch);
    batch_add_branch(export->batch, &(struct batch_branch){
                                        .from = branch.from_frame,
                                        .to = branch.to_frame,
                                        .from_address = export_address(export, branch.from),
                                        .to_address = export_address(export, branch.to),
                                        .cycles = branch.cycles,
                                        .mispredicted = branch.mispredicted,
                                        .predicted = branch.predicted,
                                    });
}

static void export_spe(const struct export *export, struct cursor *in) {
    struct spe_record record;

    detail_read_spe(in, &record);
    batch_add_spe(
        export->batch,
        &(struct kperf_spe){
            .operation = (enum kperf_spe_operation)record.operation,
            .subclass = record.subclass,
            .events = record.events,
            .virtual_address = export_address(export, record.virtual_address),
            .physical_address = export->rights & RIGHT_ADDRESSES ? record.physical_address : 0,
            .target_address = export_address(export, record.target),
            .total_latency = record.total_latency,
            .issue_latency = record.issue_latency,
            .translation_latency = record.translation_latency,
            .source = record.has_source ? (int64_t)record.source : -1,
        });
}

static int export_detail(struct export *export, const struct sample_row *row) {
    struct cursor in = cursor_over(row->detail, row->detail_size);
    int r = 0;

    while (r >= 0 && in.left) {
        uint64_t kind = cursor_varint(&in);

        if (kind == DETAIL_RAW)
            r = export_fields(export, &export->sampling->events.items[row->event].format,
                              detail_read_raw(&in, export->raw));
        else if (kind == DETAIL_BRANCH)
            export_branch(export, &in);
        else if (kind == DETAIL_SPE)
            export_spe(export, &in);
        else
            r = -EBADMSG;
    }
    return in.failed ? -EBADMSG : r;
}

static int export_rows(struct export *export) {
    struct cursor in = cursor_over(export->block.data, export->block.size);
    int r = 0;

    for (struct sample_row row = {0}; r >= 0 && row_read(&in, &row);) {
        if (row.event >= export->sampling->events.count)
            return -EBADMSG;
        batch_add_sample(export->batch, &(struct batch_sample){
                                            .kind = (enum kperf_sample_kind)row.kind,
                                            .cut = row.cut,
                                            .time = row.time,
                                            .task = row.task,
                                            .cpu = row.cpu,
                                            .event = row.event,
                                            .stack = row.stack,
                                            .count = row.count,
                                            .period = row.period,
                                        });
        r = export_detail(export, &row);
    }
    return in.failed ? -EBADMSG : r;
}

/* Adds blocks of one generation. Returns whether it came to the end of the store. */
static int export_blocks(struct export *export, struct store_cursor *cursor, struct error *error) {
    struct store *store = export->sampling->store;

    while (batch_size(export->batch) < BATCH_BYTES_ENOUGH) {
        struct store_cursor next = *cursor;
        int step = store_read(store, &next, &export->block, error);
        int r = step;

        if (step == STORE_NEW_GENERATION && export->has_content)
            return false;
        if (step == STORE_DEFINITIONS)
            r = export_definitions(export);
        else if (step == STORE_ROWS)
            r = export_rows(export);
        if (r < 0)
            return r;
        *cursor = next;
        if (step == STORE_END)
            return true;
        export->has_content |= step != STORE_NEW_GENERATION;
    }
    return cursor->rows >= store_rows_end(store);
}

int sampling_export(struct sampling *sampling, struct store_cursor cursor,
                    struct samples_call *call, struct error *error) {
    CLEANUP(export_deinit)
    struct export export = {
        .sampling = sampling,
        .rights = call->rights,
        .raw = malloc(ROW_RAW_MAX),
    };
    int r = export.raw ? batch_new(call->request->packed, sampling->infos, sampling->events.count,
                                   &export.batch)
                       : -ENOMEM;

    if (r >= 0)
        r = export_blocks(&export, &cursor, error);
    if (r < 0)
        return error_from_errno(error, r, "read the samples");
    call->end = r;
    store_cursor_format(sampling->store, &cursor, call->cursor);

    struct kperf_summary summary = sampling_summarize(sampling);
    struct batch_envelope envelope = {
        .generation = cursor.generation,
        .cursor = call->cursor,
        .end = call->end,
        .state = call->state,
        .summary = &summary,
        .continues = call->follow && (!call->end || call->state == KPERF_STATE_RUNNING),
    };

    if (envelope.continues && !call->first && !export.has_content)
        return 0;
    return batch_finish(export.batch, &envelope, call->reply);
}
