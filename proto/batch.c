/* A batch is gathered in the packed form's columns, and the plain form is written from those. */
#include "proto/batch.h"

#include "lib/base/json.h"
#include "proto/bounds.h"
#include "proto/columns.h"
#include "proto/interface.h"

/* Covers the envelope, every table's keys or header, and the runs not yet written. */
#define OVERHEAD_MAX (4 * KIB)
#define PLAIN_NUMBER_MAX 22 /* with its quotes or sign, and a comma */
/* Counting each packed row as this much keeps a table under PROTO_BATCH_ROWS. */
#define PACKED_ROW_MIN (PROTO_REPLY_MAX / PROTO_BATCH_ROWS)

struct batch {
    bool packed;
    const struct kperf_event_info *const *events;
    size_t event_count;
    size_t rows;        /* in all tables */
    size_t bytes;       /* in all columns */
    size_t plain_bytes; /* an upper bound */
    bool misused;       /* a field was added that the event lacks */
    struct {
        uint32_t event, branches, spe, fields;
    } latest; /* what has been added to the last sample */
    struct table_writer tables[TABLE_COUNT];
};

int batch_new(bool packed, const struct kperf_event_info *const *events, size_t event_count,
              struct batch **out) {
    struct batch *batch = calloc(1, sizeof(*batch));

    if (!batch)
        return -ENOMEM;
    batch->packed = packed;
    batch->events = events;
    batch->event_count = event_count;
    *out = batch;
    return 0;
}

void batch_free(struct batch *batch) {
    for (size_t table = 0; batch && table < TABLE_COUNT; table++)
        for (size_t column = 0; column < COLUMNS_MAX; column++)
            buffer_deinit(&batch->tables[table].columns[column].bytes);
    free(batch);
}

static void put_change(struct batch *batch, struct column_writer *column, uint64_t value) {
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

static inline void put_number(struct batch *batch, struct column_writer *column, uint64_t value) {
    if (value == column->last)
        column->run++;
    else
        put_change(batch, column, value);
}

static inline void put_varint(struct batch *batch, struct buffer *bytes, uint64_t value) {
    size_t before = bytes->size;

    buffer_varint(bytes, value);
    batch->bytes += bytes->size - before;
    batch->plain_bytes += PLAIN_NUMBER_MAX;
}

static void put_text(struct batch *batch, struct buffer *bytes, const char *text, size_t size) {
    put_varint(batch, bytes, size);
    buffer_append(bytes, text, size);
    batch->bytes += size;
    batch->plain_bytes += size * JSON_ESCAPE_MAX;
}

static inline struct column_writer *add_row(struct batch *batch, enum batch_table which,
                                            uint32_t id) {
    struct table_writer *table = &batch->tables[which];

    if (table->rows++ == 0)
        table->first = id;
    batch->rows++;
    batch->plain_bytes += table_schemas[which].count * PLAIN_NUMBER_MAX;
    return table->columns;
}

static void add_struct(struct batch *batch, enum batch_table which, uint32_t id, const void *row) {
    const struct schema *schema = &table_schemas[which];
    struct column_writer *columns = add_row(batch, which, id);

    for (size_t i = 0; i < schema->count; i++)
        put_number(batch, &columns[i],
                   field_load(&schema->fields[i], (const char *)row + schema->fields[i].offset));
}

void batch_add_string(struct batch *batch, uint32_t id, const char *bytes, size_t size) {
    put_text(batch, &add_row(batch, TABLE_STRINGS, id)->bytes, bytes, size);
}

void batch_add_frame(struct batch *batch, uint32_t id, const struct batch_frame *frame) {
    add_struct(batch, TABLE_FRAMES, id, frame);
}

void batch_add_stack(struct batch *batch, uint32_t id, uint32_t frame, uint32_t caller) {
    add_struct(batch, TABLE_STACKS, id, &(struct batch_stack){frame, caller});
}

void batch_add_task(struct batch *batch, uint32_t id, const struct batch_task *task) {
    add_struct(batch, TABLE_TASKS, id, task);
}

static inline void end_sample(struct batch *batch) {
    struct column_writer *columns = batch->tables[TABLE_SAMPLES].columns;

    if (!batch->tables[TABLE_SAMPLES].rows)
        return;
    put_number(batch, &columns[SAMPLE_BRANCH_COUNT], batch->latest.branches);
    put_number(batch, &columns[SAMPLE_HAS_SPE], batch->latest.spe);
    put_number(batch, &columns[SAMPLE_FIELD_COUNT], batch->latest.fields);
}

void batch_add_sample(struct batch *batch, const struct batch_sample *sample) {
    end_sample(batch);
    batch->latest = (__typeof__(batch->latest)){.event = sample->event};

    struct column_writer *columns = add_row(batch, TABLE_SAMPLES, 0);
    put_number(batch, &columns[SAMPLE_KIND], sample->kind);
    put_number(batch, &columns[SAMPLE_CUT], sample->cut);
    put_number(batch, &columns[SAMPLE_TIME], sample->time);
    put_number(batch, &columns[SAMPLE_TASK], sample->task);
    put_number(batch, &columns[SAMPLE_CPU], (uint64_t)(int64_t)sample->cpu);
    put_number(batch, &columns[SAMPLE_EVENT], sample->event);
    put_number(batch, &columns[SAMPLE_STACK], sample->stack);
    put_number(batch, &columns[SAMPLE_COUNT], sample->count);
    put_number(batch, &columns[SAMPLE_PERIOD], sample->period);
}

static inline struct buffer *add_value(struct batch *batch, enum value_tag tag) {
    struct buffer *values = &batch->tables[TABLE_SAMPLES].columns[SAMPLE_FIELDS].bytes;
    uint32_t event = batch->latest.event;
    uint32_t index = batch->latest.fields++;

    if (event >= batch->event_count || index >= batch->events[event]->field_count)
        batch->misused = true;
    else if (!batch->packed)
        batch->plain_bytes += strlen(batch->events[event]->fields[index]->name) * JSON_ESCAPE_MAX;
    put_varint(batch, values, tag);
    return values;
}

void batch_add_hidden(struct batch *batch) {
    add_value(batch, VALUE_HIDDEN);
}

void batch_add_number(struct batch *batch, uint64_t value) {
    put_varint(batch, add_value(batch, VALUE_NUMBER), zigzag((int64_t)value));
}

void batch_add_text(struct batch *batch, const char *bytes, size_t size) {
    put_text(batch, add_value(batch, VALUE_TEXT), bytes, size);
}

void batch_add_array(struct batch *batch, const uint64_t *elements, size_t count) {
    struct buffer *values = add_value(batch, VALUE_ARRAY);

    put_varint(batch, values, count);
    for (size_t i = 0; i < count; i++)
        put_varint(batch, values, zigzag((int64_t)elements[i]));
}

void batch_add_branch(struct batch *batch, const struct batch_branch *branch) {
    batch->latest.branches++;
    add_struct(batch, TABLE_BRANCHES, 0, branch);
}

void batch_add_spe(struct batch *batch, const struct kperf_spe *spe) {
    batch->latest.spe = 1;
    add_struct(batch, TABLE_SPE, 0, spe);
}

size_t batch_size(const struct batch *batch) {
    if (!batch->packed)
        return OVERHEAD_MAX + batch->plain_bytes;
    return OVERHEAD_MAX + batch->bytes * 4 / 3 + batch->rows * PACKED_ROW_MIN;
}

static int end_columns(struct batch *batch) {
    bool failed = false;

    end_sample(batch);
    for (size_t table = 0; table < TABLE_COUNT; table++)
        for (size_t i = 0; i < COLUMNS_MAX; i++) {
            struct column_writer *column = &batch->tables[table].columns[i];

            if (column->run)
                put_change(batch, column, column->last);
            failed |= column->bytes.failed;
        }
    return failed ? -ENOMEM : batch->misused ? -EINVAL : 0;
}

static void write_packed(struct buffer *out, const struct batch *batch) {
    size_t start = packed_begin(out);

    for (enum batch_table which = 0; which < TABLE_COUNT; which++) {
        const struct table_writer *table = &batch->tables[which];

        if (!table->rows)
            continue;
        buffer_varint(out, which);
        buffer_varint(out, table->first);
        buffer_varint(out, table->rows);
        buffer_varint(out, table_schemas[which].count);
        for (size_t i = 0; i < table_schemas[which].count; i++) {
            buffer_varint(out, table->columns[i].bytes.size);
            buffer_append(out, table->columns[i].bytes.data, table->columns[i].bytes.size);
        }
    }
    packed_end(out, start);
}

static void write_plain(struct buffer *out, const struct batch *batch) {
    buffer_text(out, "{\"parameters\":{");
    for (enum batch_table which = 0; which < TABLE_COUNT; which++)
        if (batch->tables[which].rows)
            table_write_plain(out, which, &batch->tables[which], batch->events);
}

static void batch_clear(struct batch *batch) {
    batch->rows = batch->bytes = batch->plain_bytes = 0;
    batch->misused = false;
    for (struct table_writer *table = batch->tables; table < batch->tables + TABLE_COUNT; table++) {
        table->rows = 0;
        for (size_t i = 0; i < COLUMNS_MAX; i++) {
            table->columns[i].last = table->columns[i].run = 0;
            buffer_clear(&table->columns[i].bytes);
        }
    }
}

int batch_finish(struct batch *batch, const struct batch_envelope *envelope, struct buffer *out) {
    int r = end_columns(batch);

    if (r == 0) {
        (batch->packed ? write_packed : write_plain)(out, batch);
        batch_end_reply(out, envelope);
        r = buffer_status(out);
    }
    batch_clear(batch);
    return r;
}
