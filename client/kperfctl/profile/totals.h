/* Sums and differences of summaries, for a recording that is spread over several files. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/warnings.h"

#include <kperf/types.h>

/* These cover every member that the protocol has. One that either side lacks stays unmeasured. */
void totals_add(struct kperf_summary *sum, const struct kperf_summary *more);
void totals_subtract(struct kperf_summary *total, const struct kperf_summary *earlier);

/* `warnings` as the list of `info`, in `arena`. 0 or -ENOMEM. */
MUST_CHECK int totals_set_warnings(struct kperf_session_info *info, const struct warnings *warnings,
                                   struct arena *arena);
