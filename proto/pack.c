/* Structs in Protocol Buffers' encoding. A field's number is its place in its table, from 1. */
#include "lib/base/utf8.h"
#include "proto/schema.h"

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_BYTES = 2,
};

#define WIRE_BITS 3

static void put_key(struct buffer *out, size_t index, enum wire_type type) {
    buffer_varint(out, (index + 1) << WIRE_BITS | type);
}

static void pack_object(struct buffer *out, size_t index, const struct schema *schema,
                        const void *object) {
    uint8_t length[VARINT_MAX];

    /* Most objects' length takes one byte; the others are moved to make room. */
    put_key(out, index, WIRE_BYTES);
    buffer_byte(out, 0);

    size_t start = out->size;
    schema_pack(out, schema, object);

    size_t size = out->size - start;
    size_t extra = (size_t)(varint_put(length, size) - length) - 1;
    if (out->failed || !buffer_reserve(out, extra))
        return;
    if (extra)
        memmove(out->data + start + extra, out->data + start, size);
    memcpy(out->data + start - 1, length, extra + 1);
    out->size += extra;
}

void schema_pack(struct buffer *out, const struct schema *schema, const void *object) {
    for (size_t i = 0; i < schema->count; i++) {
        const struct schema_field *field = &schema->fields[i];

        if (field->flags & FIELD_FOREIGN || field_is_default(field, object))
            continue;
        if (field->flags & FIELD_LIST) {
            const void *const *items = field_pointer(field, object);

            for (size_t item = 0; item < field_count(field, object); item++)
                pack_object(out, i, field->schema, items[item]);
        } else if (field->type == FIELD_STRING) {
            const char *text = field_pointer(field, object);
            size_t size = strlen(text);

            put_key(out, i, WIRE_BYTES);
            buffer_varint(out, size);
            buffer_append(out, text, size);
        } else {
            put_key(out, i, WIRE_VARINT);
            buffer_varint(out, field_load(field, (const char *)object + field->offset));
        }
    }
}

static int unpack_bytes(struct cursor bytes, const struct schema_field *field, struct arena *arena,
                        void *object) {
    if (field->type == FIELD_STRING) {
        char *text = utf8_copy(arena, bytes.at, bytes.left);

        *(char **)((char *)object + field->offset) = text;
        return text ? 0 : -ENOMEM;
    }
    if (!(field->flags & FIELD_LIST))
        return -EINVAL;

    void *item = arena_alloc(arena, 1, field->schema->size);
    void **slot = item ? field_append(field, object, arena) : NULL;
    if (!slot)
        return -ENOMEM;
    *slot = item;
    return schema_unpack(bytes, field->schema, arena, item);
}

static int unpack_field(struct cursor *in, const struct schema *schema, struct arena *arena,
                        void *object) {
    uint64_t key = cursor_varint(in);
    uint64_t type = key & ((1 << WIRE_BITS) - 1);
    uint64_t index = (key >> WIRE_BITS) - 1;
    uint64_t value = cursor_varint(in);
    const uint8_t *bytes = type == WIRE_BYTES ? cursor_take(in, value) : NULL;

    if (in->failed || (type != WIRE_VARINT && type != WIRE_BYTES))
        return -EINVAL;
    if (index >= schema->count || schema->fields[index].flags & FIELD_FOREIGN)
        return 0;

    const struct schema_field *field = &schema->fields[index];
    if (type == WIRE_BYTES)
        return unpack_bytes(cursor_over(bytes, value), field, arena, object);
    if (!field_is_number(field) || !field_store(field, (char *)object + field->offset, value))
        return -EINVAL;
    return 0;
}

int schema_unpack(struct cursor in, const struct schema *schema, struct arena *arena,
                  void *object) {
    schema_set_defaults(schema, object);
    while (in.left) {
        int r = unpack_field(&in, schema, arena, object);
        if (r < 0)
            return r;
    }
    for (size_t i = 0; i < schema->count; i++) {
        const struct schema_field *field = &schema->fields[i];

        if (field->type == FIELD_STRING && !field->flags && !field_pointer(field, object))
            return -EINVAL;
    }
    return 0;
}
