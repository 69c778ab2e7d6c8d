/*
 * The only way out of the store, and so the one place where kernel and physical addresses are
 * scrubbed: by the rights that the reader has now, not those that the session was opened with.
 */
#include "daemon/worker/record/sampling.h"
#include "lib/perf/record.h"
#include "lib/profile/row.h"
#include "lib/profile/table_entry.h"
#include "proto/samples_reply.h"

/* A block can grow fiftyfold on its way into JSON, and a reply must stay under 4 MiB. */
#define BATCH_BYTES_ENOUGH (512 * KIB)

struct sample_export {
    const struct sampling *sampling;
    unsigned rights;
    struct samples_reply reply;
    struct buffer block;
    uint8_t *raw;
    ARRAY(uint64_t) elements;
    bool has_content;
};

static void export_deinit(struct sample_export *export) {
    samples_reply_deinit(&export->reply);
    buffer_deinit(&export->block);
    free(export->raw);
    array_deinit(&export->elements);
}

static uint64_t export_address(const struct sample_export *export, uint64_t address) {
    return address_is_kernel(address) && !(export->rights & RIGHT_ADDRESSES) ? 0 : address;
}

static void export_frame(struct sample_export *export, uint32_t id, struct frame *frame) {
    bool in_kernel = frame->kind == KPERF_FRAME_KERNEL;

    if (in_kernel && !(export->rights & RIGHT_KERNEL))
        frame->named = false;
    if ((in_kernel || address_is_kernel(frame->address)) && !(export->rights & RIGHT_ADDRESSES)) {
        frame->offset = frame->address = frame->file_address = 0;
        frame->symbol_start = frame->symbol_size = 0;
    }
    batch_add_frame(&export->reply.batch, id, frame);
}

static int export_entries(struct sample_export *export) {
    struct cursor in = cursor_over(export->block.data, export->block.size);

    for (struct table_entry item; table_entry_read(&in, &item);) {
        if (item.kind == ENTRY_KERNEL_STRING && !(export->rights & RIGHT_KERNEL))
            item.string = "[kernel]";
        switch (item.kind) {
        case ENTRY_STRING:
        case ENTRY_KERNEL_STRING:
            batch_add_string(&export->reply.batch, item.id, item.string, strlen(item.string));
            break;
        case ENTRY_FRAME:
            export_frame(export, item.id, &item.frame);
            break;
        case ENTRY_STACK:
            batch_add_stack(&export->reply.batch, item.id, &item.stack);
            break;
        case ENTRY_TASK:
            batch_add_task(&export->reply.batch, item.id, &item.task);
            break;
        }
    }
    return in.failed ? -EBADMSG : 0;
}

static bool export_hides(const struct sample_export *export, const struct trace_field *field,
                         uint64_t number) {
    return !(export->rights & RIGHT_ADDRESSES) && trace_number_is_address(field, number);
}

static int export_array(struct sample_export *export, const struct trace_field *field,
                        struct trace_value value) {
    bool hidden = false;

    if (array_reserve(&export->elements, value.count) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < value.count; i++) {
        export->elements.items[i] = trace_value_number(field, value, i);
        hidden |= export_hides(export, field, export->elements.items[i]);
    }
    if (hidden)
        batch_add_hidden(&export->reply.batch);
    else
        batch_add_array(&export->reply.batch, export->elements.items, value.count);
    return 0;
}

static int export_fields(struct sample_export *export, const struct trace_format *format,
                         size_t size) {
    for (size_t i = 0; i < format->field_count; i++) {
        const struct trace_field *field = &format->fields[i];
        struct trace_value value = trace_field_value(field, export->raw, size);
        bool is_number = field->type <= KPERF_FIELD_POINTER;
        uint64_t number = is_number ? trace_value_number(field, value, 0) : 0;

        if ((!(export->rights & RIGHT_TRACEPOINTS) && !export->sampling->options.trace) ||
            (is_number && export_hides(export, field, number)))
            batch_add_hidden(&export->reply.batch);
        else if (is_number)
            batch_add_number(&export->reply.batch, number);
        else if (field->type == KPERF_FIELD_STRING)
            batch_add_text(&export->reply.batch, (const char *)value.bytes, value.count);
        else if (export_array(export, field, value) < 0)
            return -ENOMEM;
    }
    return 0;
}

static void export_branch(struct sample_export *export, struct cursor *in) {
    struct branch branch;

    detail_read_branch(in, &branch);
    branch.from_address = export_address(export, branch.from_address);
    branch.to_address = export_address(export, branch.to_address);
    batch_add_branch(&export->reply.batch, &branch);
}

static void export_spe(struct sample_export *export, struct cursor *in) {
    struct kperf_spe spe;

    detail_read_spe(in, &spe);
    spe.virtual_address = export_address(export, spe.virtual_address);
    spe.target_address = export_address(export, spe.target_address);
    if (!(export->rights & RIGHT_ADDRESSES))
        spe.physical_address = 0;
    batch_add_spe(&export->reply.batch, &spe);
}

static int export_detail(struct sample_export *export, uint32_t event, struct cursor *in) {
    switch (cursor_varint(in)) {
    case DETAIL_RAW:
        return export_fields(export, &export->sampling->events.items[event].format,
                             detail_read_raw(in, export->raw));
    case DETAIL_BRANCH:
        export_branch(export, in);
        return 0;
    case DETAIL_SPE:
        export_spe(export, in);
        return 0;
    default:
        return -EBADMSG;
    }
}

static int export_rows(struct sample_export *export) {
    struct cursor in = cursor_over(export->block.data, export->block.size);
    struct cursor detail;

    for (struct sample sample = {0}; row_read(&in, &sample, &detail);) {
        if (sample.event >= export->sampling->events.count)
            return -EBADMSG;
        batch_add_sample(&export->reply.batch, &sample);
        while (detail.left) {
            int r = export_detail(export, sample.event, &detail);

            if (r < 0 || detail.failed)
                return r < 0 ? r : -EBADMSG;
        }
    }
    return in.failed ? -EBADMSG : 0;
}

/* Adds blocks of one generation. Returns whether it came to the end of the store. */
static int export_blocks(struct sample_export *export, struct store_cursor *cursor,
                         struct error *error) {
    struct store *store = export->sampling->store;

    while (samples_reply_size(&export->reply) < BATCH_BYTES_ENOUGH) {
        struct store_cursor next = *cursor;
        int step = store_read(store, &next, &export->block, error);
        int r = step;

        if (step == STORE_NEW_GENERATION && export->has_content)
            return false;
        if (step == STORE_ENTRIES)
            r = export_entries(export);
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
    struct sample_export export = {
        .sampling = sampling,
        .rights = call->rights,
        .raw = malloc(ROW_RAW_MAX),
    };

    samples_reply_init(&export.reply, call->request->packed, sampling->infos,
                       sampling->events.count);

    int r = export.raw ? export_blocks(&export, &cursor, error) : -ENOMEM;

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
    return samples_reply_write(&export.reply, &envelope, call->reply);
}
