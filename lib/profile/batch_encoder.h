/* Encodes a batch. It allocates nothing per sample; a failure to allocate shows in batch_end. */
#pragma once

#include "lib/profile/batch.h"

struct column_writer {
    uint64_t last;
    uint64_t run; /* repeats of `last` that are not yet written */
    struct buffer bytes;
};

struct table_writer {
    uint32_t first; /* the id of the first row */
    size_t rows;
    struct column_writer columns[COLUMNS_MAX];
};

/* All zeros is empty. */
struct batch_encoder {
    struct table_writer tables[TABLE_COUNT];
    size_t rows, bytes;                 /* in all tables */
    size_t numbers, text_bytes, fields; /* how much it holds, for sizing other renderings */
    struct {
        uint32_t branches, spe, fields;
    } latest; /* what has been added to the last sample */
};

/* Leaves it empty. */
void batch_encoder_deinit(struct batch_encoder *batch);

/* Within a batch, the ids of each table are consecutive. */
void batch_add_string(struct batch_encoder *batch, uint32_t id, const char *bytes, size_t size);
void batch_add_frame(struct batch_encoder *batch, uint32_t id, const struct frame *frame);
void batch_add_stack(struct batch_encoder *batch, uint32_t id, const struct stack_node *stack);
void batch_add_task(struct batch_encoder *batch, uint32_t id, const struct sample_task *task);

void batch_add_sample(struct batch_encoder *batch, const struct sample *sample);
/* These add to the latest sample. A tracepoint's gets every field of its event, in order. */
void batch_add_hidden(struct batch_encoder *batch);
void batch_add_number(struct batch_encoder *batch, uint64_t value);
void batch_add_text(struct batch_encoder *batch, const char *bytes, size_t size);
void batch_add_array(struct batch_encoder *batch, const uint64_t *elements, size_t count);
void batch_add_branch(struct batch_encoder *batch, const struct branch *branch);
void batch_add_spe(struct batch_encoder *batch, const struct kperf_spe *spe);

/* Completes the columns, after which nothing may be added. 0 or -ENOMEM. */
MUST_CHECK int batch_end(struct batch_encoder *batch);
/* Appends the bytes of an ended batch, as batch_decoder_load takes them. */
void batch_write(const struct batch_encoder *batch, struct buffer *out);
