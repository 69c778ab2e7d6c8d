#include "lib/profile/batch_encoder.h"

void batch_encoder_deinit(struct batch_encoder *batch) {
    for (size_t table = 0; table < TABLE_COUNT; table++)
        for (size_t column = 0; column < COLUMNS_MAX; column++)
            buffer_deinit(&batch->tables[table].columns[column].bytes);
    *batch = (struct batch_encoder){0};
}

static void put_change(struct batch_encoder *batch, struct column_writer *column, uint64_t value) {
    uint8_t *start = buffer_reserve(&column->bytes, 1 + 2 * VARINT_MAX);
    uint8_t *end = start;
    uint64_t run = column->run;
    uint64_t difference = zigzag((int64_t)(value - column->last));

    if (!start)
        return;
    column->run = 0;
    column->last = value;
    if (run) {
        *end++ = 0;
        end = varint_put(end, run);
    }
    if (difference)
        end = varint_put(end, difference);
    column->bytes.size += (size_t)(end - start);
    batch->bytes += (size_t)(end - start);
}

static inline void put_number(struct batch_encoder *batch, struct column_writer *column,
                              uint64_t value) {
    if (value == column->last)
        column->run++;
    else
        put_change(batch, column, value);
}

static inline void put_varint(struct batch_encoder *batch, struct buffer *bytes, uint64_t value) {
    size_t before = bytes->size;

    buffer_varint(bytes, value);
    batch->bytes += bytes->size - before;
    batch->numbers++;
}

static void put_text(struct batch_encoder *batch, struct buffer *bytes, const char *text,
                     size_t size) {
    put_varint(batch, bytes, size);
    buffer_append(bytes, text, size);
    batch->bytes += size;
    batch->text_bytes += size;
}

static inline struct column_writer *add_row(struct batch_encoder *batch, enum batch_table which,
                                            uint32_t id) {
    struct table_writer *table = &batch->tables[which];

    if (table->rows++ == 0)
        table->first = id;
    batch->rows++;
    batch->numbers += batch_layouts[which].columns;
    return table->columns;
}

static void add_struct(struct batch_encoder *batch, enum batch_table which, uint32_t id,
                       const void *row) {
    const struct batch_layout *layout = &batch_layouts[which];
    struct column_writer *columns = add_row(batch, which, id);

    for (size_t i = 0; i < layout->columns; i++)
        put_number(batch, &columns[i], model_load(row, layout->members[i]));
}

void batch_add_string(struct batch_encoder *batch, uint32_t id, const char *bytes, size_t size) {
    put_text(batch, &add_row(batch, TABLE_STRINGS, id)->bytes, bytes, size);
}

void batch_add_frame(struct batch_encoder *batch, uint32_t id, const struct frame *frame) {
    add_struct(batch, TABLE_FRAMES, id, frame);
}

void batch_add_stack(struct batch_encoder *batch, uint32_t id, const struct stack_node *stack) {
    add_struct(batch, TABLE_STACKS, id, stack);
}

void batch_add_task(struct batch_encoder *batch, uint32_t id, const struct sample_task *task) {
    add_struct(batch, TABLE_TASKS, id, task);
}

static inline void end_sample(struct batch_encoder *batch) {
    struct column_writer *columns = batch->tables[TABLE_SAMPLES].columns;

    if (!batch->tables[TABLE_SAMPLES].rows)
        return;
    put_number(batch, &columns[SAMPLE_BRANCH_COUNT], batch->latest.branches);
    put_number(batch, &columns[SAMPLE_HAS_SPE], batch->latest.spe);
    put_number(batch, &columns[SAMPLE_FIELD_COUNT], batch->latest.fields);
}

void batch_add_sample(struct batch_encoder *batch, const struct sample *sample) {
    end_sample(batch);
    batch->latest = (__typeof__(batch->latest)){0};

    struct column_writer *columns = add_row(batch, TABLE_SAMPLES, 0);
    put_number(batch, &columns[SAMPLE_KIND], sample->kind);
    put_number(batch, &columns[SAMPLE_TRUNCATED], sample->truncated);
    put_number(batch, &columns[SAMPLE_TIME], sample->time);
    put_number(batch, &columns[SAMPLE_TASK], sample->task);
    put_number(batch, &columns[SAMPLE_CPU], (uint64_t)(int64_t)sample->cpu);
    put_number(batch, &columns[SAMPLE_EVENT], sample->event);
    put_number(batch, &columns[SAMPLE_STACK], sample->stack);
    put_number(batch, &columns[SAMPLE_COUNT], sample->count);
    put_number(batch, &columns[SAMPLE_PERIOD], sample->period);
}

static inline struct buffer *add_value(struct batch_encoder *batch, enum value_tag tag) {
    struct buffer *values = &batch->tables[TABLE_SAMPLES].columns[SAMPLE_FIELDS].bytes;

    batch->latest.fields++;
    batch->fields++;
    put_varint(batch, values, tag);
    return values;
}

void batch_add_hidden(struct batch_encoder *batch) {
    add_value(batch, VALUE_HIDDEN);
}

void batch_add_number(struct batch_encoder *batch, uint64_t value) {
    put_varint(batch, add_value(batch, VALUE_NUMBER), zigzag((int64_t)value));
}

void batch_add_text(struct batch_encoder *batch, const char *bytes, size_t size) {
    put_text(batch, add_value(batch, VALUE_TEXT), bytes, size);
}

void batch_add_array(struct batch_encoder *batch, const uint64_t *elements, size_t count) {
    struct buffer *values = add_value(batch, VALUE_ARRAY);

    put_varint(batch, values, count);
    for (size_t i = 0; i < count; i++)
        put_varint(batch, values, zigzag((int64_t)elements[i]));
}

void batch_add_branch(struct batch_encoder *batch, const struct branch *branch) {
    batch->latest.branches++;
    add_struct(batch, TABLE_BRANCHES, 0, branch);
}

void batch_add_spe(struct batch_encoder *batch, const struct kperf_spe *spe) {
    batch->latest.spe = 1;
    add_struct(batch, TABLE_SPE, 0, spe);
}

int batch_end(struct batch_encoder *batch) {
    bool failed = false;

    end_sample(batch);
    for (size_t table = 0; table < TABLE_COUNT; table++)
        for (size_t i = 0; i < COLUMNS_MAX; i++) {
            struct column_writer *column = &batch->tables[table].columns[i];

            if (column->run)
                put_change(batch, column, column->last);
            failed |= column->bytes.failed;
        }
    return failed ? -ENOMEM : 0;
}

void batch_write(const struct batch_encoder *batch, struct buffer *out) {
    for (enum batch_table which = 0; which < TABLE_COUNT; which++) {
        const struct table_writer *table = &batch->tables[which];

        if (!table->rows)
            continue;
        buffer_varint(out, which);
        buffer_varint(out, table->first);
        buffer_varint(out, table->rows);
        buffer_varint(out, batch_layouts[which].columns);
        for (size_t i = 0; i < batch_layouts[which].columns; i++) {
            buffer_varint(out, table->columns[i].bytes.size);
            buffer_append(out, table->columns[i].bytes.data, table->columns[i].bytes.size);
        }
    }
}
