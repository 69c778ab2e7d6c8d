#include "client/kperfctl/profile/sample_split.h"

#include <inttypes.h>

/* Until it is found, appends every other name to `others`. */
static bool has_field(const struct kperf_session_info *info, const char *name,
                      struct buffer *others) {
    for (size_t i = 0; i < info->event_count; i++) {
        for (size_t j = 0; j < info->events[i]->field_count; j++) {
            if (strcmp(info->events[i]->fields[j]->name, name) == 0)
                return true;
            buffer_printf(others, "%s%s", others->size ? ", " : "",
                          info->events[i]->fields[j]->name);
        }
    }
    return false;
}

int sample_split_check(const struct sample_split *split, const struct kperf_session_info *info,
                       struct error *error) {
    for (size_t i = 0; i < split->field_count; i++) {
        CLEANUP(buffer_deinit) struct buffer others = {0};

        if (has_field(info, split->fields[i], &others))
            continue;
        error_set(error, ERROR_INVALID_ARGUMENT,
                  "Only tracepoints have fields: record one with -e.",
                  "No event has a field '%s' to sort by.", split->fields[i]);
        if (others.size)
            error_remedy(error, "The fields are %.300s.", buffer_cstring(&others) ?: "");
        return -EINVAL;
    }
    return 0;
}

void field_put_integer(struct buffer *out, enum kperf_field_type type, uint64_t number) {
    if (type == KPERF_FIELD_SIGNED || type == KPERF_FIELD_SIGNED_ARRAY)
        buffer_printf(out, "%" PRId64, (int64_t)number);
    else
        buffer_printf(out, type == KPERF_FIELD_POINTER ? "0x%" PRIx64 : "%" PRIu64, number);
}

static void put_value(struct buffer *out, const struct kperf_field *field) {
    enum kperf_field_type type = field->info->type;

    buffer_byte(out, type == KPERF_FIELD_STRING || type == KPERF_FIELD_POINTER ? SPLIT_TEXT
                                                                               : SPLIT_JSON);
    if (type == KPERF_FIELD_STRING) {
        buffer_text(out, field->string);
    } else if (type == KPERF_FIELD_SIGNED_ARRAY || type == KPERF_FIELD_UNSIGNED_ARRAY) {
        buffer_byte(out, '[');
        for (size_t i = 0; i < field->length; i++) {
            buffer_text(out, i ? "," : "");
            field_put_integer(out, type, field->elements[i]);
        }
        buffer_byte(out, ']');
    } else {
        field_put_integer(out, type, field->number);
    }
}

const char *sample_split_value(const struct sample_split *split, size_t index,
                               const struct kperf_sample *sample, struct buffer *scratch) {
    buffer_clear(scratch);
    for (size_t i = 0; i < sample->field_count; i++) {
        const struct kperf_field *field = sample->fields[i];

        if (!field->hidden && strcmp(field->info->name, split->fields[index]) == 0) {
            put_value(scratch, field);
            return buffer_cstring(scratch);
        }
    }
    return NULL;
}
