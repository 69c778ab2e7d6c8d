#include "proto/samples_reply.h"

#include "lib/base/json.h"
#include "proto/bounds.h"

/* Covers the envelope, every table's keys or header, and the runs not yet written. */
#define OVERHEAD_MAX (4 * KIB)
#define PLAIN_NUMBER_MAX 22 /* with its quotes or sign, and a comma */
/* Counting each packed row as this much keeps a table under BATCH_ROWS_MAX. */
#define PACKED_ROW_MIN (PROTO_REPLY_MAX / BATCH_ROWS_MAX)

void samples_reply_init(struct samples_reply *reply, bool packed,
                        const struct kperf_event_info *const *events, size_t event_count) {
    *reply = (struct samples_reply){.packed = packed, .events = events, .event_count = event_count};
    for (size_t i = 0; !packed && i < event_count; i++)
        for (size_t j = 0; j < events[i]->field_count; j++)
            reply->field_name_max = MAX(reply->field_name_max, strlen(events[i]->fields[j]->name));
}

void samples_reply_deinit(struct samples_reply *reply) {
    batch_encoder_deinit(&reply->batch);
}

size_t samples_reply_size(const struct samples_reply *reply) {
    const struct batch_encoder *batch = &reply->batch;

    if (reply->packed)
        return OVERHEAD_MAX + batch->bytes * 4 / 3 + batch->rows * PACKED_ROW_MIN;
    return OVERHEAD_MAX + batch->numbers * PLAIN_NUMBER_MAX +
           (batch->text_bytes + batch->fields * reply->field_name_max) * JSON_ESCAPE_MAX;
}

static struct column_reader read_back(const struct table_writer *table, size_t column) {
    const struct buffer *bytes = &table->columns[column].bytes;

    return (struct column_reader){.bytes = cursor_over(bytes->data, bytes->size)};
}

static void write_text(struct buffer *out, struct cursor *in) {
    struct cursor text = cursor_section(in);

    json_bytes(out, NULL, text.at, text.left);
}

static void write_number(struct buffer *out, struct cursor *in, enum kperf_field_type type) {
    uint64_t value = (uint64_t)unzigzag(cursor_varint(in));

    if (type == KPERF_FIELD_POINTER)
        json_hex(out, NULL, value);
    else
        json_integer(out, NULL, value,
                     type == KPERF_FIELD_SIGNED || type == KPERF_FIELD_SIGNED_ARRAY);
}

static void write_value(struct buffer *out, struct cursor *in, enum kperf_field_type type) {
    switch (cursor_varint(in)) {
    case VALUE_NUMBER:
        write_number(out, in, type);
        break;
    case VALUE_TEXT:
        write_text(out, in);
        break;
    case VALUE_ARRAY:
        buffer_byte(out, '[');
        for (uint64_t left = cursor_varint(in); left; left--)
            write_number(out, in, type);
        buffer_byte(out, ']');
        break;
    default:
        buffer_text(out, "null");
    }
}

/* Whether every field that was added has a name and a type for write_fields. */
static bool fields_match_events(const struct samples_reply *reply) {
    const struct table_writer *table = &reply->batch.tables[TABLE_SAMPLES];
    struct column_reader indexes = read_back(table, SAMPLE_EVENT);
    struct column_reader counts = read_back(table, SAMPLE_FIELD_COUNT);

    for (size_t row = 0; row < table->rows; row++) {
        uint64_t event = column_next(&indexes);

        if (column_next(&counts) >
            (event < reply->event_count ? reply->events[event]->field_count : 0))
            return false;
    }
    return true;
}

static void write_fields(struct buffer *out, const struct table_writer *table,
                         const struct kperf_event_info *const *events) {
    struct column_reader indexes = read_back(table, SAMPLE_EVENT);
    struct column_reader counts = read_back(table, SAMPLE_FIELD_COUNT);
    struct cursor values = read_back(table, SAMPLE_FIELDS).bytes;

    for (size_t row = 0; row < table->rows; row++) {
        uint64_t event = column_next(&indexes);
        uint64_t count = column_next(&counts);

        json_begin(out, NULL, '{');
        for (size_t i = 0; i < count; i++) {
            json_text(out, NULL, events[event]->fields[i]->name);
            buffer_byte(out, ':');
            write_value(out, &values, events[event]->fields[i]->type);
        }
        buffer_byte(out, '}');
    }
}

static void write_column(struct buffer *out, const struct schema_field *field,
                         struct column_reader column, size_t rows) {
    for (size_t row = 0; row < rows; row++) {
        if (field->type == FIELD_STRING)
            write_text(out, &column.bytes);
        else
            field_encode_number(out, field, column_next(&column));
    }
}

static void write_table(struct buffer *out, enum batch_table which,
                        const struct table_writer *table,
                        const struct kperf_event_info *const *events) {
    static const char *const keys[TABLE_COUNT] = {"strings", "frames",   "stacks", "tasks",
                                                  "samples", "branches", "spe"};
    const struct schema *schema = &table_schemas[which];

    json_begin(out, keys[which], '{');
    if (schema->numbered)
        json_integer(out, "first", table->first, false);
    for (size_t i = 0; i < schema->count; i++) {
        json_begin(out, schema->fields[i].name, '[');
        if (schema->fields[i].type == FIELD_OBJECT)
            write_fields(out, table, events);
        else
            write_column(out, &schema->fields[i], read_back(table, i), table->rows);
        buffer_byte(out, ']');
    }
    buffer_byte(out, '}');
}

static int write_reply(struct samples_reply *reply, const struct batch_envelope *envelope,
                       struct buffer *out) {
    if (batch_end(&reply->batch) < 0)
        return -ENOMEM;
    if (reply->packed) {
        size_t start = packed_begin(out);

        batch_write(&reply->batch, out);
        packed_end(out, start);
    } else {
        if (!fields_match_events(reply))
            return -EINVAL;
        buffer_text(out, "{\"parameters\":{");
        for (enum batch_table which = 0; which < TABLE_COUNT; which++)
            if (reply->batch.tables[which].rows)
                write_table(out, which, &reply->batch.tables[which], reply->events);
    }
    batch_end_reply(out, envelope);
    return buffer_status(out);
}

int samples_reply_write(struct samples_reply *reply, const struct batch_envelope *envelope,
                        struct buffer *out) {
    int r = write_reply(reply, envelope, out);

    batch_encoder_deinit(&reply->batch);
    return r;
}
