#include "client/kperfctl/formats/warnings.h"

#include "client/kperfctl/output/text.h"

static void add_all(struct warnings *warnings, const struct kperf_warning *const *list,
                    size_t count) {
    for (size_t i = 0; i < count; i++)
        warnings_add(warnings, list[i]->code, "%s", list[i]->message);
}

void warnings_gather(struct warnings *warnings, const struct kperf_session_info *info,
                     const struct interval_counts *interval) {
    const struct kperf_summary *summary = info->summary;

    warnings->list.count = 0;
    if ((interval ? interval->counts->state : info->state) == KPERF_STATE_REVOKED)
        warnings_add(warnings, "revoked",
                     "Collection ended early, because you may no longer observe the target.");
    add_all(warnings, info->warnings, info->warning_count);
    if (interval)
        add_all(warnings, interval->counts->warnings, interval->counts->warning_count);
    if (summary && summary->overwritten)
        warnings_add(warnings, "overwritten",
                     "%s older samples have aged out of the flight recorder.",
                     figure_count(summary->overwritten).text);
    if (summary && summary->spe_bad_packets)
        warnings_add(warnings, "speBadPackets",
                     "%s SPE packets could not be decoded, and were skipped.",
                     figure_count(summary->spe_bad_packets).text);
}
