#include "proto/schema.h"

#include "lib/base/json.h"

#include <math.h>

size_t field_size(const struct schema_field *field) {
    static const uint8_t sizes[] = {
        [FIELD_BOOL] = sizeof(bool),       [FIELD_INT32] = sizeof(int32_t),
        [FIELD_INT64] = sizeof(int64_t),   [FIELD_UINT32] = sizeof(uint32_t),
        [FIELD_UINT64] = sizeof(uint64_t), [FIELD_HEX] = sizeof(uint64_t),
        [FIELD_ENUM] = sizeof(unsigned),   [FIELD_DOUBLE] = sizeof(double),
        [FIELD_STRING] = sizeof(char *),   [FIELD_OBJECT] = sizeof(void *),
    };

    return sizes[field->type];
}

void *field_make_list(const struct schema_field *field, void *object, size_t count,
                      struct arena *arena) {
    void *items = arena_alloc(arena, count, field_size(field));

    *(void **)((char *)object + field->offset) = items;
    *(size_t *)((char *)object + field->count_offset) = items ? count : 0;
    return items;
}

/* Lists grow to each power of two in turn, so that their capacity need not be kept. */
void *field_append(const struct schema_field *field, void *object, struct arena *arena) {
    size_t count = field_count(field, object);
    size_t size = field_size(field);
    char **items = (char **)((char *)object + field->offset);

    if (count == 0 || (count >= 8 && powerof2(count))) {
        char *larger = arena_alloc(arena, MAX(count * 2, 8), size);

        if (!larger)
            return NULL;
        *items = count ? memcpy(larger, *items, count * size) : larger;
    }
    *(size_t *)((char *)object + field->count_offset) = count + 1;
    return *items + count * size;
}

void schema_set_defaults(const struct schema *schema, void *object) {
    for (const struct schema_field *field = schema->fields; field < schema->fields + schema->count;
         field++)
        if (field->flags & FIELD_MINUS_ONE)
            field_store(field, (char *)object + field->offset, UINT64_MAX);
}

void field_encode_number(struct buffer *out, const struct schema_field *field, uint64_t value) {
    if (field->type == FIELD_BOOL)
        json_boolean(out, NULL, value);
    else if (field->type == FIELD_HEX)
        json_hex(out, NULL, value);
    else if (field->type == FIELD_ENUM)
        json_text(
            out, NULL,
            field->names->values[value < field->names->count ? value : field->names->fallback]);
    else
        json_integer(out, NULL, value, field_is_signed(field));
}

static void encode_value(struct buffer *out, const struct schema_field *field, const void *at) {
    if (field_is_number(field)) {
        field_encode_number(out, field, field_load(field, at));
    } else if (field->type == FIELD_DOUBLE) {
        /* A float on the wire is never null. */
        json_double(out, NULL, isfinite(*(const double *)at) ? *(const double *)at : 0);
    } else if (field->type == FIELD_STRING) {
        json_text(out, NULL, *(const char *const *)at);
    } else {
        json_begin(out, NULL, '{');
        schema_encode(out, field->schema, *(const void *const *)at);
        buffer_byte(out, '}');
    }
}

static void encode_list(struct buffer *out, const struct schema_field *field, const void *object) {
    const char *items = field_pointer(field, object);

    buffer_byte(out, '[');
    for (size_t i = 0; i < field_count(field, object); i++)
        encode_value(out, field, items + i * field_size(field));
    buffer_byte(out, ']');
}

void schema_encode(struct buffer *out, const struct schema *schema, const void *object) {
    for (size_t i = 0; object && i < schema->count; i++) {
        const struct schema_field *field = &schema->fields[i];

        if (field->flags & FIELD_FOREIGN ||
            (field->flags & FIELD_OPTIONAL && field_is_default(field, object)))
            continue;
        json_member(out, field->name);
        if (field->is_null && field->is_null(object))
            buffer_text(out, "null");
        else if (field->flags & FIELD_LIST)
            encode_list(out, field, object);
        else
            encode_value(out, field, (const char *)object + field->offset);
    }
}
