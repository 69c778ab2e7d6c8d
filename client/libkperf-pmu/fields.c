/* A tracepoint's fields. The daemon sends their values, and the record is put together again here.
 */
#include "client/libkperf-pmu/internal.h"

#include <stdio.h>

#define RECORD_MAX UINT16_MAX

/* Those of every record's common fields that a sample tells. */
static const struct kperf_field_info common_fields[] = {
    {"common_type", KPERF_FIELD_UNSIGNED, 2,
     "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;"},
    {"common_pid", KPERF_FIELD_SIGNED, 4, "\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;"},
};

struct field_format {
    struct SampleRawField public;
    size_t width;     /* of the integer, or of one element */
    bool is_dynamic;  /* the record holds the place and the length of its data */
    bool is_relative; /* that place is counted from the field's end */
};

struct field_value {
    bool hidden, is_integer;
    uint64_t number;
    const char *bytes; /* a string with its NUL, or an array; in the record */
    size_t size;
};

struct raw_record {
    struct SampleRawData public;
    struct field_format *formats;
    struct field_value *values;
    size_t count;
};

static void put_integer(void *out, uint64_t value, size_t size) {
    bool little = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;

    memcpy(out, (const char *)&value + (little ? 0 : sizeof(value) - size), size);
}

/* A daemon of the first release sends no line, and such a field has no place in the record. */
static struct field_format copy_format(struct row_builder *builder,
                                       const struct kperf_field_info *info) {
    const char *line = info->format ?: "";
    const char *place = strstr(line, "\toffset:") ?: "";
    struct field_format format = {
        .public = {row_builder_text(builder, info->name), row_builder_text(builder, line),
                   .offset = 0},
        .width = MIN(info->size, sizeof(uint64_t)),
        .is_dynamic = strstr(line, ":__data_loc ") || strstr(line, ":__rel_loc "),
        .is_relative = strstr(line, ":__rel_loc "),
    };
    unsigned short offset = 0, size = 0, is_signed = 0;

    sscanf(place, " offset:%hu; size:%hu; signed:%hu", &offset, &size, &is_signed);
    format.public.offset = offset;
    format.public.size = size;
    format.public.isSigned = is_signed;
    return format;
}

static size_t count_fields(const struct kperf_sample *sample) {
    return COUNT_OF(common_fields) + sample->field_count;
}

static struct kperf_field field_at(const struct kperf_sample *sample, size_t index) {
    if (index >= COUNT_OF(common_fields))
        return *sample->fields[index - COUNT_OF(common_fields)];
    return (struct kperf_field){&common_fields[index],
                                .number = index ? (uint32_t)sample->tid : sample->event->config};
}

static struct field_format *copy_formats(struct row_builder *builder, struct table *copies,
                                         const struct kperf_sample *sample) {
    struct field_format *formats = table_pointer(table_get(copies, sample->event_index));

    if (formats || !(formats = row_builder_alloc(builder, count_fields(sample), sizeof(*formats))))
        return formats;
    for (size_t i = 0; i < count_fields(sample); i++)
        formats[i] = copy_format(builder, field_at(sample, i).info);
    row_builder_cache(builder, copies, sample->event_index, formats);
    return formats;
}

static size_t data_size(const struct kperf_field *field, const struct field_format *format) {
    return field->string ? field->length + 1 : field->elements ? field->length * format->width : 0;
}

/* Strings and arrays follow the fixed part, from `end`. Those of a fixed size are copied into it
 * too. */
static struct field_value put_field(char *record, size_t end, const struct kperf_field *field,
                                    const struct field_format *format) {
    size_t offset = format->public.offset, room = format->public.size;
    struct field_value value = {field->hidden, !field->string && !field->elements, field->number,
                                record + end, data_size(field, format)};

    if (field->string)
        memcpy(record + end, field->string, value.size);
    for (size_t i = 0; !field->string && field->elements && i < field->length; i++)
        put_integer(record + end + i * format->width, field->elements[i], format->width);

    if (field->hidden)
        return value;
    if (value.is_integer)
        put_integer(record + offset, field->number, MIN(room, format->width));
    else if (format->is_dynamic)
        put_integer(record + offset,
                    value.size << 16 |
                        ((end - (format->is_relative ? offset + room : 0)) & RECORD_MAX),
                    MIN(room, sizeof(uint32_t)));
    else
        memcpy(record + offset, value.bytes, MIN(room, value.size));
    return value;
}

struct SampleRawData *fields_copy(struct row_builder *builder, struct table *copies,
                                  const struct kperf_sample *sample) {
    struct field_format *formats = copy_formats(builder, copies, sample);
    size_t count = count_fields(sample), end = 0, size = 0;

    for (size_t i = 0; formats && i < count; i++) {
        struct kperf_field field = field_at(sample, i);

        end = MAX(end, (size_t)formats[i].public.offset + formats[i].public.size);
        size += data_size(&field, &formats[i]);
    }

    struct raw_record *raw = row_builder_alloc(builder, 1, sizeof(*raw));
    struct field_value *values = row_builder_alloc(builder, count, sizeof(*values));
    char *record = row_builder_alloc(builder, 1, end + size);

    if (!formats || !raw || !values || !record ||
        array_push(&builder->storage.raws, &raw->public) < 0) {
        builder->failed = true;
        return NULL;
    }
    /* A last field without a size runs from its offset, so its data must come first. */
    for (size_t i = count; i-- > 0; end += values[i].size) {
        struct kperf_field field = field_at(sample, i);

        values[i] = put_field(record, end, &field, &formats[i]);
    }
    *raw = (struct raw_record){{record}, formats, values, count};
    return &raw->public;
}

/* The field's index, or -1. */
static int find_field(const struct SampleRawData *data, const char *name) {
    const struct raw_record *raw = (const struct raw_record *)data;

    status_clear();
    if (!data || !name)
        return fail(LIBPERF_ERR_INVALID_FIELD_ARGS,
                    "This needs the rawData of a tracepoint's sample, and a field's name.");
    if (!raw_data_is_live(data))
        return fail(LIBPERF_ERR_INVALID_PMU_DATA,
                    "This is not the rawData of a tracepoint's sample, or it has been freed.");
    for (size_t i = 0; i < raw->count; i++)
        if (strcmp(raw->formats[i].public.fieldName, name) == 0)
            return (int)i;
    return fail(LIBPERF_ERR_FIND_FIELD_LOSS, "This tracepoint has no field '%s'.", name);
}

static int copy_value(const struct field_value *value, const struct field_format *format, void *out,
                      size_t room) {
    const char *name = format->public.fieldName;
    size_t needed = value->is_integer ? format->width : value->size;

    if (value->hidden)
        return fail(LIBPERF_ERR_NO_PERMISSION,
                    "The field '%s' is a kernel address, which needs the right 'addresses'.", name);
    if (!out || room < needed)
        return fail(LIBPERF_ERR_INVALID_FIELD_ARGS, "The field '%s' needs %zu bytes.", name,
                    needed);
    if (value->is_integer)
        put_integer(out, value->number, MIN(room, sizeof(uint64_t)));
    else
        memcpy(out, value->bytes, needed);
    return 0;
}

int PmuGetField(struct SampleRawData *rawData, const char *fieldName, void *value, uint32_t vSize) {
    LOCK_SCOPE(registry_lock());
    const struct raw_record *raw = (const struct raw_record *)rawData;
    int index = find_field(rawData, fieldName);

    if (index >= 0)
        copy_value(&raw->values[index], &raw->formats[index], value, vSize);
    return Perrorno();
}

struct SampleRawField *PmuGetFieldExp(struct SampleRawData *rawData, const char *fieldName) {
    LOCK_SCOPE(registry_lock());
    int index = find_field(rawData, fieldName);
    struct SampleRawField *field =
        index < 0 ? NULL : &((struct raw_record *)rawData)->formats[index].public;

    if (!field || *field->fieldStr)
        return field;
    fail(KPERF_ERR_DAEMON,
         "This kperfd does not say where fields are. Upgrade it, or use PmuGetField.");
    return NULL;
}
