/* Each -o of a run: its format, its file, and its report. */
#pragma once

#include "client/kperfctl/cli/run.h"

/* The format of output number `index`; NULL if --format names none. */
const struct format *outputs_format(const struct options *options, size_t index);
/* Checks and opens them all, and changes none: run->report is the first, and leads to the rest. */
MUST_CHECK int outputs_open(struct run *run, enum kperf_kind kind);
void outputs_deinit(struct run *run);
