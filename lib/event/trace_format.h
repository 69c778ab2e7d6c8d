/* The fields of a tracepoint, and their values in a sample's raw data. Safe from any thread. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/error.h"
#include "lib/base/snapshot.h"

#define TRACE_FIELDS_MAX 256

/* In the order of enum kperf_field_type. */
#include <kperf/types.h>

enum trace_location {
    TRACE_IN_PLACE,
    TRACE_DATA_LOC, /* the field holds the length and the offset of its data */
    TRACE_REL_LOC,  /* the same, with the offset counted from the field's end */
    TRACE_TO_END,   /* from the field's offset to the end of the record */
};

struct trace_field {
    const char *name;
    const char *line; /* of the format file; it is not saved */
    enum kperf_field_type type;
    enum trace_location place;
    uint32_t offset;
    uint32_t size;         /* in the fixed part of the record */
    uint32_t element_size; /* of the integer, or of one element: 1, 2, 4 or 8 */
    bool may_be_address;   /* a value that looks like a kernel address probably is one */
    bool physical;         /* any value is a physical address or a page frame number */
};

/* All zeros is a format without fields. */
struct trace_format {
    struct trace_field *fields; /* without the common_ ones */
    size_t field_count;
    struct arena arena;
};

/* `tracepoint` is "subsystem/name". Blocks. */
MUST_CHECK int trace_format_load(struct trace_format *format, const char *tracepoint,
                                 struct error *error);
/* The same from the text of a format file. -EBADMSG if it is none. */
MUST_CHECK int trace_format_parse(struct trace_format *format, const char *tracepoint,
                                  const char *text);
void trace_format_deinit(struct trace_format *format);
void trace_format_save(const struct trace_format *format, struct snapshot *out);
MUST_CHECK int trace_format_restore(struct trace_format *format, struct snapshot_reader *in);

/* Whether what a filter lets through could tell its author a kernel or physical address. */
bool trace_filter_reveals_addresses(const struct trace_format *format, const char *filter);

/* A field's bytes, inside the raw data. */
struct trace_value {
    const uint8_t *bytes;
    size_t count; /* a string's bytes without its NUL; an array's elements; 1 for a number */
};

/* A field that reaches beyond the raw data has a count of 0. */
static inline struct trace_value trace_field_value(const struct trace_field *field, const void *raw,
                                                   size_t raw_size) {
    const uint8_t *record = raw;
    size_t start = field->offset;
    size_t size = field->size;

    if (UNLIKELY(start + size > raw_size))
        return (struct trace_value){record, 0};
    if (field->type <= KPERF_FIELD_POINTER)
        return (struct trace_value){record + start, 1};
    if (field->place == TRACE_TO_END) {
        size = raw_size - start;
    } else if (field->place != TRACE_IN_PLACE) {
        uint32_t location;

        memcpy(&location, record + start, sizeof(location));
        start = (location & 0xffff) + (field->place == TRACE_REL_LOC ? start + size : 0);
        size = location >> 16;
        if (UNLIKELY(start + size > raw_size))
            return (struct trace_value){record, 0};
    }
    if (field->type == KPERF_FIELD_STRING)
        return (struct trace_value){record + start, strnlen((const char *)record + start, size)};
    return (struct trace_value){record + start, size / field->element_size};
}

/* A number (index 0) or an array's element, sign-extended if it is signed; 0 past the end. */
static inline uint64_t trace_value_number(const struct trace_field *field, struct trace_value value,
                                          size_t index) {
    bool is_signed = field->type == KPERF_FIELD_SIGNED || field->type == KPERF_FIELD_SIGNED_ARRAY;
    union {
        uint16_t u16;
        uint32_t u32;
        uint64_t u64;
    } number;

    if (UNLIKELY(index >= value.count))
        return 0;
    switch (field->element_size) {
    case 8:
        memcpy(&number, value.bytes + index * 8, 8);
        return number.u64;
    case 4:
        memcpy(&number, value.bytes + index * 4, 4);
        return is_signed ? (uint64_t)(int32_t)number.u32 : number.u32;
    case 2:
        memcpy(&number, value.bytes + index * 2, 2);
        return is_signed ? (uint64_t)(int16_t)number.u16 : number.u16;
    default:
        return is_signed ? (uint64_t)(int8_t)value.bytes[index] : value.bytes[index];
    }
}

/*
 * Whether a number from this field is a kernel or physical address. The top 4,095 values are
 * negative errnos, not addresses.
 */
static inline bool trace_number_is_address(const struct trace_field *field, uint64_t number) {
    return field->physical || (field->may_be_address && (int64_t)number < -4095);
}
