/* The sort keys that take an argument: slices of time, and tracepoints' fields. */
#pragma once

#include "lib/base/buffer.h"
#include "lib/base/error.h"

#include <kperf/types.h>

#define SPLIT_FIELDS_MAX 3
#define SPLIT_NAME_BYTES 64

struct sample_split {
    uint64_t slice_ns;
    char fields[SPLIT_FIELDS_MAX][SPLIT_NAME_BYTES];
    size_t field_count;
};

/* Refuses a field that no event has. */
MUST_CHECK int sample_split_check(const struct sample_split *split,
                                  const struct kperf_session_info *info, struct error *error);
/*
 * A field's value in `scratch`, as a letter for its kind and then its text. NULL if the sample
 * lacks that field, or it is hidden.
 */
const char *sample_split_value(const struct sample_split *split, size_t index,
                               const struct kperf_sample *sample, struct buffer *scratch);

#define SPLIT_JSON 'j' /* a number or an array, which JSON takes as it is */
#define SPLIT_TEXT 't'

static inline const char *split_value_text(const char *value) {
    return value ? value + 1 : NULL;
}

/* A field's number, or one element of its array, as text. */
void field_put_integer(struct buffer *out, enum kperf_field_type type, uint64_t number);
