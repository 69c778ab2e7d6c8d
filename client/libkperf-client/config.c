/* A config is Open's request. enum kperf_option numbers that request's fields, in their order. */
#include "client/libkperf-client/internal.h"
#include "proto/interface.h"

int kperf_config_new(struct kperf_config **config) {
    struct kperf_config *made = calloc(1, sizeof(*made));

    if (!made)
        return -ENOMEM;
    *config = made;
    return 0;
}

void kperf_config_free(struct kperf_config *config) {
    if (config)
        arena_deinit(&config->arena);
    free(config);
}

static const struct schema_field *option_field(enum kperf_option option) {
    const struct schema *schema = method_table[METHOD_OPEN].request;

    return (size_t)option < schema->count ? &schema->fields[option] : NULL;
}

static int set_option(struct kperf_config *config, const struct schema_field *field,
                      const void *value) {
    void *at = field->flags & FIELD_LIST ? field_append(field, &config->request, &config->arena)
                                         : (char *)&config->request + field->offset;

    if (!at)
        return -ENOMEM;
    memcpy(at, value, field_size(field));
    return 0;
}

int kperf_config_number(struct kperf_config *config, enum kperf_option option, int64_t value) {
    const struct schema_field *field = option_field(option);
    union {
        bool flag;
        uint32_t narrow;
        uint64_t wide;
    } stored;

    if (!field || !field_is_number(field) || (value < 0 && !field_is_signed(field)) ||
        (field->names && (uint64_t)value >= field->names->count) ||
        !field_store(field, &stored, (uint64_t)value))
        return -EINVAL;
    return set_option(config, field, &stored);
}

int kperf_config_string(struct kperf_config *config, enum kperf_option option, const char *value) {
    const struct schema_field *field = option_field(option);

    if (!field || field->type != FIELD_STRING || (!value && field->flags & FIELD_LIST))
        return -EINVAL;

    const char *copy = value ? arena_strdup(&config->arena, value) : NULL;
    return value && !copy ? -ENOMEM : set_option(config, field, &copy);
}
