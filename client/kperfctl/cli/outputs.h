/* Each -o of a run: its format, its file, and its report. */
#pragma once

#include "client/kperfctl/cli/options.h"
#include "client/kperfctl/formats/report.h"

struct output_request {
    const struct options *options;
    enum kperf_kind kind;
    bool launching;   /* the session is this run's own */
    bool has_command; /* which gets standard output */
    struct error *error;
};

/* The format of output number `index`; NULL if --format names none. */
const struct format *outputs_format(const struct options *options, size_t index);
/* Checks and opens them all, and changes none: `first` writes to `out`, and leads to the rest. */
MUST_CHECK int outputs_open(const struct output_request *request, struct report *first,
                            struct output *out);
void outputs_deinit(struct report *first, struct output *out);
