#include "kperfctl/formats/warnings.h"

#include "kperfctl/output/text.h"

#define LOW_SHARE_PERCENT 80
#define SHARE_SAMPLES_MIN 20

static void warn_of_losses(struct notes *warnings, const struct kperf_summary *summary) {
    uint64_t produced = summary->samples + summary->lost + summary->dropped;
    uint64_t dropped = summary->dropped - MIN(summary->overwritten, summary->dropped);

    if (summary->lost)
        notes_add(warnings, "lost",
                  "%s samples (%s) were lost because a ring was full. Enlarge the rings with -m, "
                  "or sample less often.",
                  figure_count(summary->lost).text, figure_percent(summary->lost, produced).text);
    if (dropped)
        notes_add(warnings, "dropped",
                  "%s samples (%s) were dropped because the store was full or they were withheld. "
                  "Read with --consume more often, or use --keep or --aggregate.",
                  figure_count(dropped).text, figure_percent(dropped, produced).text);
    if (summary->overwritten)
        notes_add(warnings, "overwritten", "%s older samples have aged out of the flight recorder.",
                  figure_count(summary->overwritten).text);
    if (summary->throttled)
        notes_add(warnings, "throttled",
                  "The kernel paused sampling %s time%s because it was too fast, and what ran "
                  "meanwhile is missing. Sample less often.",
                  figure_count(summary->throttled).text, plural(summary->throttled));
    if (summary->gap_ns)
        notes_add(warnings, "gap", "Nothing was sampled for %s while kperfd restarted.",
                  figure_duration(summary->gap_ns).text);
    if (summary->spe_bad_packets || summary->spe_truncations || summary->spe_collisions)
        notes_add(warnings, "speLosses",
                  "SPE records are missing: %s bad packets, %s truncations and %s collisions. "
                  "Enlarge the rings with -m, or the period with -c.",
                  figure_count(summary->spe_bad_packets).text,
                  figure_count(summary->spe_truncations).text,
                  figure_count(summary->spe_collisions).text);
}

static bool share_is_low(uint64_t part, uint64_t whole) {
    return whole >= SHARE_SAMPLES_MIN && percent_of(part, whole) < LOW_SHARE_PERCENT;
}

static void warn_of_quality(struct notes *warnings, const struct kperf_session_info *info) {
    const struct kperf_summary *summary = info->summary;

    if (share_is_low(summary->whole_stacks, summary->stacks))
        notes_add(warnings, "cutStacks", "Only %s of the stacks reach their outermost frame. %s",
                  figure_percent(summary->whole_stacks, summary->stacks).text,
                  info->call_graph == KPERF_CALL_GRAPH_DWARF
                      ? "Copy more of each with --call-graph dwarf,65528."
                      : "Use --call-graph dwarf, or build with -fno-omit-frame-pointer.");
    if (share_is_low(summary->named_frames, summary->frames))
        notes_add(warnings, "unnamedFrames",
                  "Only %s of the frames have a name. Install the debug symbols of the modules "
                  "that show as file+0xoffset.",
                  figure_percent(summary->named_frames, summary->frames).text);
}

static void add_all(struct notes *warnings, const struct kperf_warning *const *list, size_t count) {
    for (size_t i = 0; i < count; i++)
        notes_add(warnings, list[i]->code, "%s", list[i]->message);
}

void warnings_gather(struct notes *warnings, const struct kperf_session_info *info,
                     const struct tallies *tallies) {
    warnings->list.count = 0;
    if (info->summary)
        warn_of_losses(warnings, info->summary);
    if ((tallies ? tallies->counts->state : info->state) == KPERF_STATE_REVOKED)
        notes_add(warnings, "revoked",
                  "Collection ended early, because you may no longer observe the target.");
    add_all(warnings, info->warnings, info->warning_count);
    if (tallies)
        add_all(warnings, tallies->counts->warnings, tallies->counts->warning_count);
    if (info->summary)
        warn_of_quality(warnings, info);
}
