#include "lib/profile/loss_warnings.h"

#include "lib/base/clock.h"

#include <inttypes.h>

/* `format` takes the figure. The warning goes when its cause does, as after a reset. */
static void warn_if(struct warnings *warnings, bool found, const char *code, const char *format,
                    uint64_t figure) {
    if (found)
        warnings_add(warnings, code, format, figure);
    else
        warnings_remove(warnings, code);
}

void warn_of_losses(struct warnings *warnings, const struct kperf_summary *totals) {
    uint64_t dropped = totals->dropped - totals->overwritten;

    warn_if(warnings, totals->lost, "lost",
            "%" PRIu64 " samples were lost because a ring was full. Sample at a lower rate, or ask "
            "for larger rings.",
            totals->lost);
    warn_if(warnings, dropped, "dropped",
            "%" PRIu64 " samples were dropped. If no other warning says why, the quota "
            "'stored-bytes' was used up: consume samples as they come, aggregate them, or keep "
            "only the last.",
            dropped);
    warn_if(warnings, totals->throttled, "throttled",
            "The kernel paused sampling %" PRIu64 " times because it took too long, so busy "
            "stretches are under-represented. Sample at a lower rate.",
            totals->throttled);
    warn_if(warnings, totals->gap_ns, "gap",
            "Nothing was recorded for about %" PRIu64
            " ms while the daemon or your worker restarted; the samples "
            "of that time are in none of the totals.",
            totals->gap_ns / NS_PER_MS + 1);
    warn_if(warnings, totals->spe_truncations, "speTruncated",
            "The SPE buffer filled %" PRIu64 " times, and an unknown number of records was missed. "
            "Ask for a longer period, filters or a larger ring.",
            totals->spe_truncations);
    warn_if(warnings, totals->spe_collisions, "speCollisions",
            "In %" PRIu64 " stretches SPE skipped operations because it was still following "
            "another. Ask for a longer period.",
            totals->spe_collisions);
}
