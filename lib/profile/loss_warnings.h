/* The warnings that follow from a summary's totals alone. */
#pragma once

#include "lib/base/warnings.h"

#include <kperf/types.h>

/* `format` takes the figure. The warning goes when its cause does, as after a reset. */
void warn_if(struct warnings *warnings, bool found, const char *code, const char *format,
             uint64_t figure);
/* Adds, rewrites or removes each of them. */
void warn_of_losses(struct warnings *warnings, const struct kperf_summary *totals);
