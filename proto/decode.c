/* From json-c's trees to structs. */
#include "lib/base/parse.h"
#include "lib/base/utf8.h"
#include "proto/bounds.h"
#include "proto/schema.h"

#include <json.h>

static int decode_integer(const struct decode_ctx *ctx, const struct schema_field *field,
                          struct json_object *json, uint64_t *value) {
    if (!json_object_is_type(json, json_type_int))
        return -EINVAL;

    int64_t number = json_object_get_int64(json);
    if (number < 0) {
        *value = (uint64_t)number;
        return field_is_signed(field) ? 0 : -EINVAL;
    }
    /* json-c clamps what overflows, so the top of the range cannot be trusted in a request. */
    *value = json_object_get_uint64(json);
    return *value > INT64_MAX && (ctx->request || field_is_signed(field)) ? -EINVAL : 0;
}

static int decode_number(const struct decode_ctx *ctx, const struct schema_field *field,
                         struct json_object *json, uint64_t *value) {
    if (field->type == FIELD_BOOL) {
        *value = json_object_get_boolean(json) != 0;
        return json_object_is_type(json, json_type_boolean) ? 0 : -EINVAL;
    }
    if (field->type != FIELD_HEX && field->type != FIELD_ENUM)
        return decode_integer(ctx, field, json, value);
    if (!json_object_is_type(json, json_type_string))
        return -EINVAL;

    const char *text = json_object_get_string(json);
    if (field->type == FIELD_HEX)
        return parse_u64(text, value) < 0 ? -EINVAL : 0;
    for (*value = 0; *value < field->names->count; ++*value)
        if (strcmp(text, field->names->values[*value]) == 0)
            return 0;
    return ctx->request ? -EINVAL : 0;
}

static int decode_string(struct decode_ctx *ctx, struct json_object *json, const char **text) {
    size_t size = (size_t)json_object_get_string_len(json);

    if (!json_object_is_type(json, json_type_string) || (ctx->request && size > PROTO_STRING_MAX))
        return -EINVAL;
    *text = utf8_copy(ctx->arena, json_object_get_string(json), size);
    return *text ? 0 : -ENOMEM;
}

static int decode_value(struct decode_ctx *ctx, const struct schema_field *field,
                        struct json_object *json, void *at) {
    if (field_is_number(field)) {
        uint64_t value = 0;

        if (decode_number(ctx, field, json, &value) < 0)
            return -EINVAL;
        return field_store(field, at, value) ? 0 : -EINVAL;
    }
    if (field->type == FIELD_STRING)
        return decode_string(ctx, json, at);
    if (field->type == FIELD_DOUBLE) {
        if (!json_object_is_type(json, json_type_double) &&
            !json_object_is_type(json, json_type_int))
            return -EINVAL;
        *(double *)at = json_object_get_double(json);
        return 0;
    }
    if (!json)
        return -EINVAL;

    void *object = arena_alloc(ctx->arena, 1, field->schema->size);
    *(void **)at = object;
    return object ? schema_decode(ctx, field->schema, json, object) : -ENOMEM;
}

static int decode_list(struct decode_ctx *ctx, const struct schema_field *field,
                       struct json_object *json, void *object) {
    if (!json_object_is_type(json, json_type_array))
        return -EINVAL;

    size_t count = json_object_array_length(json);
    if (ctx->request && count > PROTO_LIST_MAX)
        return -EINVAL;

    char *items = field_make_list(field, object, count, ctx->arena);
    if (!items)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        int r = decode_value(ctx, field, json_object_array_get_idx(json, i),
                             items + i * field_size(field));
        if (r < 0)
            return r;
    }
    return 0;
}

static int decode_field(struct decode_ctx *ctx, const struct schema_field *field,
                        struct json_object *json, void *object) {
    if (!json)
        return field->flags & FIELD_OPTIONAL || field->is_null ? 0 : -EINVAL;
    if (field->flags & FIELD_LIST)
        return decode_list(ctx, field, json, object);
    return decode_value(ctx, field, json, (char *)object + field->offset);
}

static int refuse_unknown(struct decode_ctx *ctx, const struct schema *schema,
                          struct json_object *json) {
    struct json_object_iter member;

    json_object_object_foreachC (json, member) {
        size_t i = 0;

        while (i < schema->count && strcmp(member.key, schema->fields[i].name) != 0)
            i++;
        if (i == schema->count) {
            ctx->bad_field =
                arena_copy(ctx->arena, member.key, strnlen(member.key, PROTO_STRING_MAX));
            return ctx->bad_field ? -EINVAL : -ENOMEM;
        }
    }
    return 0;
}

int schema_decode(struct decode_ctx *ctx, const struct schema *schema, struct json_object *json,
                  void *object) {
    if (json && !json_object_is_type(json, json_type_object))
        return -EINVAL;

    int r = json && ctx->request ? refuse_unknown(ctx, schema, json) : 0;

    if (r < 0)
        return r;
    schema_set_defaults(schema, object);
    for (size_t i = 0; i < schema->count; i++) {
        const struct schema_field *field = &schema->fields[i];

        if (field->flags & FIELD_FOREIGN)
            continue;
        r = decode_field(ctx, field, json_object_object_get(json, field->name), object);
        if (r < 0) {
            ctx->bad_field = ctx->bad_field ?: field->name;
            return r;
        }
    }
    return 0;
}
