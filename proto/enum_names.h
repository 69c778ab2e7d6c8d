/* The names of the enums of <kperf/types.h>: on the wire, on the command line and in reports. */
#pragma once

#include "lib/base/macro.h"

struct enum_names {
    const char *name; /* of the type, in the interface description */
    const char *doc;
    const char *const *values; /* in the order of the enum, which only grows at its end */
    size_t count;
    unsigned fallback; /* what a client decodes a later release's value as */
};

extern const struct enum_names kind_names, state_names, per_names, call_graph_names, status_names,
    field_type_names, frame_kind_names, sample_kind_names, operation_names;

/* "unknown" for a value that a later library has added. */
static inline const char *enum_name(const struct enum_names *names, uint64_t value) {
    return value < names->count ? names->values[value] : "unknown";
}
