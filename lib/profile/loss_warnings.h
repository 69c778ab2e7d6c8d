/* The warnings that follow from a summary's totals alone. */
#pragma once

#include "lib/base/warnings.h"

#include <kperf/types.h>

/* Adds, rewrites or removes each of them. */
void warn_of_losses(struct warnings *warnings, const struct kperf_summary *totals);
