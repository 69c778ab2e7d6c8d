/* The viewer, for what is not one report. */
#pragma once

#include "client/kperfctl/formats/report.h"

/* Writes the differential flame graph of two profiles. Functions are matched by name. */
MUST_CHECK int flamegraph_write_diff(struct output *out, const struct profile *before,
                                     const struct profile *after, const char *subject,
                                     const struct warnings *warnings);
