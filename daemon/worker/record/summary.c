#include "daemon/worker/record/sampling.h"
#include "lib/profile/loss_warnings.h"

#include <inttypes.h>

struct kperf_summary sampling_summarize(struct sampling *sampling) {
    struct store_status status = store_status(sampling->store);
    const struct kperf_summary *totals = &status.totals;

    warn_of_losses(&sampling->ctx->warnings, totals);
    sampling_warn_of_stacks(sampling, totals);
    sampling_judge_coverage(sampling, &status);
    return status.totals;
}
