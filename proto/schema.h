/*
 * How a C struct appears on the wire. One table of fields gives its JSON encoder and decoder, its
 * packed form, and its part of the interface description.
 *
 * A field's index in its table and a name's index in its enum are their numbers in the packed
 * forms, so both only ever grow at the end.
 */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/buffer.h"
#include "proto/enum_names.h"
#include "proto/messages.h"

struct json_object;

enum field_type {
    FIELD_BOOL,
    FIELD_INT32,
    FIELD_INT64,
    FIELD_UINT32,
    FIELD_UINT64,
    FIELD_HEX, /* a uint64_t, as a string */
    FIELD_ENUM,
    FIELD_DOUBLE,
    FIELD_STRING,
    FIELD_OBJECT, /* a pointer to a struct; without a schema, any JSON object */
};

enum field_flags {
    FIELD_OPTIONAL = 1,       /* absent when it has its default: 0, false, NULL or no items */
    FIELD_MINUS_ONE = 2,      /* that default is -1 */
    FIELD_LIST = 4,           /* a pointer to items, with their count at `count_offset` */
    FIELD_FOREIGN = 8,        /* only described: other code reads and writes it */
    FIELD_UNLESS_PACKED = 16, /* always in the plain form, and described as optional */
};

struct schema_field {
    const char *name;
    enum field_type type;
    unsigned flags;
    size_t offset;
    size_t count_offset;
    const char *doc;
    const struct enum_names *names;
    const struct schema *schema;
    bool (*is_null)(const void *object);
};

struct schema {
    const char *name; /* NULL for a method's parameters */
    const char *doc;
    size_t size;
    const struct schema_field *fields;
    size_t count;
    bool numbered; /* a batch's table of definitions, which has `first` before its columns */
};

/* Rows of a table of fields, for the struct that SUBJECT names. */
#define MEMBER(wire, member, kind, ...) \
    { .name = (wire), .type = FIELD_##kind, .offset = offsetof(SUBJECT, member), __VA_ARGS__ }
#define OPTIONAL(wire, member, kind, ...) \
    MEMBER(wire, member, kind, .flags = FIELD_OPTIONAL, __VA_ARGS__)
#define LIST_WITH(more_flags, wire, member, counter, kind, ...)    \
    MEMBER(wire, member, kind, .flags = FIELD_LIST | (more_flags), \
           .count_offset = offsetof(SUBJECT, counter), __VA_ARGS__)
#define LIST(...) LIST_WITH(0, __VA_ARGS__)
#define OPTIONAL_LIST(...) LIST_WITH(FIELD_OPTIONAL, __VA_ARGS__)
#define FIELDS(table) .size = sizeof(SUBJECT), .fields = (table), .count = COUNT_OF(table)

static inline bool field_is_signed(const struct schema_field *field) {
    return field->type == FIELD_INT32 || field->type == FIELD_INT64;
}

static inline bool field_is_number(const struct schema_field *field) {
    return field->type <= FIELD_ENUM;
}

/* A list's items, a string or an object. */
static inline const void *field_pointer(const struct schema_field *field, const void *object) {
    return *(const void *const *)((const char *)object + field->offset);
}

static inline size_t field_count(const struct schema_field *field, const void *object) {
    return *(const size_t *)((const char *)object + field->count_offset);
}

/* The number at `at`, sign-extended. */
static inline uint64_t field_load(const struct schema_field *field, const void *at) {
    switch (field->type) {
    case FIELD_BOOL:
        return *(const bool *)at;
    case FIELD_INT32:
        return (uint64_t)(int64_t)(*(const int32_t *)at);
    case FIELD_UINT32:
    case FIELD_ENUM:
        return *(const uint32_t *)at;
    default:
        return *(const uint64_t *)at;
    }
}

/* False if it does not fit. An enum's unknown value becomes its fallback. */
static inline bool field_store(const struct schema_field *field, void *at, uint64_t value) {
    switch (field->type) {
    case FIELD_BOOL:
        *(bool *)at = value != 0;
        return value <= 1;
    case FIELD_INT32:
        *(int32_t *)at = (int32_t)value;
        return (int64_t)value == (int32_t)value;
    case FIELD_UINT32:
        *(uint32_t *)at = (uint32_t)value;
        return value <= UINT32_MAX;
    case FIELD_ENUM:
        *(unsigned *)at = value < field->names->count ? (unsigned)value : field->names->fallback;
        return true;
    default:
        *(uint64_t *)at = value;
        return true;
    }
}

static inline bool field_is_default(const struct schema_field *field, const void *object) {
    if (field->flags & FIELD_LIST)
        return field_count(field, object) == 0;
    if (field_is_number(field))
        return field_load(field, (const char *)object + field->offset) ==
               (field->flags & FIELD_MINUS_ONE ? UINT64_MAX : 0);
    return field->type != FIELD_DOUBLE && !field_pointer(field, object);
}

/* Of the C value; of one item, for a list. */
size_t field_size(const struct schema_field *field);
/* Gives a list `count` zeroed items, and returns them; NULL when out of memory. */
void *field_make_list(const struct schema_field *field, void *object, size_t count,
                      struct arena *arena);
/* Adds a zeroed item to a list that only this function has grown; NULL when out of memory. */
void *field_append(const struct schema_field *field, void *object, struct arena *arena);
/* Sets every field of a zeroed struct to its default. */
void schema_set_defaults(const struct schema *schema, void *object);

/* A number as JSON, in the way that the field's type asks for. */
void field_encode_number(struct buffer *out, const struct schema_field *field, uint64_t value);
/* The members of a JSON object, without its braces. */
void schema_encode(struct buffer *out, const struct schema *schema, const void *object);

struct decode_ctx {
    struct arena *arena;
    bool request; /* apply the limits of requests, and refuse unknown fields and enum names */
    const char *bad_field; /* after -EINVAL: the field */
};

/* Fills a zeroed struct from a JSON object, or from NULL as from {}. -EINVAL or -ENOMEM. */
MUST_CHECK int schema_decode(struct decode_ctx *ctx, const struct schema *schema,
                             struct json_object *json, void *object);

/* The packed form, which is Protocol Buffers' encoding. Lists in it hold objects. */
void schema_pack(struct buffer *out, const struct schema *schema, const void *object);
/* Fills a zeroed struct. -EINVAL or -ENOMEM. */
MUST_CHECK int schema_unpack(struct cursor in, const struct schema *schema, struct arena *arena,
                             void *object);
