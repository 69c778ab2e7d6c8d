/*
 * Two profiles, by absolute cost: with shares, one function's growth would shrink all the others.
 * Rows are matched by name alone, since two builds seldom have one path. Time that a thread spent
 * preempted is the machine's doing, and is left out.
 */
#include "client/kperfctl/diff/comparison.h"
#include "client/kperfctl/output/text.h"

#include <math.h>

#define KEYS_OF_DIFF (KEY_FUNCTION | KEY_MODULE | KEY_FILE | KEY_COMM)
#define LOSS_MAX 0.01
#define LENGTHS_DIFFER 0.05

struct named_cost {
    struct sample_sum sides[SIDES];
    size_t last_entry; /* plus 1 */
};

/* One series that both profiles have. */
struct tally {
    struct sort_order sort;
    struct intern names;
    ARRAY(struct named_cost) costs; /* by the name's id; 0 is the total */
    struct table name_of;           /* a frame and a comm, of the current side */
    struct buffer text;
    size_t entries;
};

static void tally_deinit(struct tally *tally) {
    intern_deinit(&tally->names);
    array_deinit(&tally->costs);
    table_deinit(&tally->name_of);
    buffer_deinit(&tally->text);
}

static void add_name_part(struct buffer *name, bool wanted, const char *part) {
    if (wanted)
        buffer_printf(name, "%s%s", name->size ? ", " : "", part);
}

/* 0 if out of memory. */
static uint32_t tally_name(struct tally *tally, const struct profile *profile, uint32_t frame_id,
                           uint32_t comm) {
    const struct frame *frame = profile_frame(profile, frame_id);
    unsigned keys = tally->sort.keys;
    uint64_t key = id_pair(frame_id, keys & KEY_COMM ? comm : 0);
    uint32_t id = (uint32_t)table_get(&tally->name_of, key);

    if (id)
        return id;
    buffer_clear(&tally->text);
    add_name_part(&tally->text, keys & KEY_COMM, profile_string(profile, comm));
    add_name_part(&tally->text, keys & KEY_FUNCTION, profile_string(profile, frame->name));
    add_name_part(&tally->text, keys & KEY_FILE,
                  path_leaf(profile_string(profile, frame->file) ?: "?"));
    add_name_part(&tally->text, keys & KEY_MODULE,
                  path_leaf(profile_string(profile, frame->module)));
    id = buffer_cstring(&tally->text)
             ? intern_add(&tally->names, tally->text.data, tally->text.size)
             : 0;
    return id && array_reach(&tally->costs, id) == 0 && table_add(&tally->name_of, key, id) == 0
               ? id
               : 0;
}

static int tally_add(struct tally *tally, const struct profile *profile, enum side side,
                     uint32_t series) {
    table_clear(&tally->name_of);
    if (array_reach(&tally->costs, 0) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (entry, &profile->entries) {
        const struct sample_context *context = profile_context(profile, entry->context);

        if (context->series != series || context->activity == ACTIVITY_PREEMPTED)
            continue;
        sample_sum_add(&tally->costs.items[0].sides[side], entry->amount);
        tally->entries++;
        for (uint32_t node = entry->node; node;
             node = tally->sort.by_total ? profile_node(profile, node)->caller : 0) {
            uint32_t id =
                tally_name(tally, profile, profile_node(profile, node)->frame, context->comm);

            if (!id)
                return -ENOMEM;
            if (tally->costs.items[id].last_entry != tally->entries)
                sample_sum_add(&tally->costs.items[id].sides[side], entry->amount);
            tally->costs.items[id].last_entry = tally->entries;
        }
    }
    return 0;
}

/*
 * Which of a session's samples fall in one function is a matter of chance, and so binomial; how
 * many there are in all is good to about one. formats/flamegraph/profile.js does the same.
 */
static double cost_variance(struct sample_sum part, struct sample_sum total, uint64_t session) {
    double weight = (double)part.weight, of_run = ASSUMED_RUN_SPREAD * weight;
    double period = (double)total.weight / (double)MAX(total.samples, 1);
    double share = (double)part.samples / (double)MAX(session, 1);

    return period * weight * MAX(1 - share, 0) + period * period + of_run * of_run;
}

static int add_changes(struct comparison *comparison, const struct tally *tally,
                       const struct profile_series *series) {
    size_t first = comparison->rows.count;

    for (uint32_t id = 0; id < tally->costs.count; id++) {
        struct change change = {
            .name = id ? arena_strdup(&comparison->arena, intern_get(&tally->names, id)->bytes)
                       : series->name,
            .event = series->name,
            .unit = series->timed ? "ns" : NULL,
            .is_total = !id,
            .gates = !id,
        };
        double variance = 0;

        for (enum side side = BEFORE; side < SIDES; side++) {
            struct sample_sum cost = tally->costs.items[id].sides[side];

            change.values[side] = (double)cost.weight;
            variance += cost_variance(cost, tally->costs.items[0].sides[side],
                                      comparison->profiles[side].info->summary->samples);
        }
        change.noise = NOISE_SIGMAS * sqrt(variance);
        if (!change.name || array_push(&comparison->rows, change) < 0)
            return -ENOMEM;
    }
    comparison_sort(comparison, first + 1);
    return 0;
}

static int compare_series(struct comparison *comparison, uint32_t index, struct sort_order sort) {
    CLEANUP(tally_deinit) struct tally tally = {.sort = sort};
    const struct profile *before = &comparison->profiles[BEFORE],
                         *after = &comparison->profiles[AFTER];
    const struct profile_series *series = &before->series.items[index];

    for (uint32_t other = 0; other < after->series.count; other++) {
        const struct profile_series *twin = &after->series.items[other];

        if (strcmp(series->name, twin->name) == 0 && (series->total.samples || twin->total.samples))
            return tally_add(&tally, before, BEFORE, index) ?: tally_add(&tally, after, AFTER, other)
                                                                   ?: add_changes(comparison, &tally, series);
    }
    return 0;
}

static void check_events(struct comparison *comparison, enum side side) {
    ARRAY_FOREACH (series, &comparison->profiles[side].series) {
        bool in_both = false;

        ARRAY_FOREACH (twin, &comparison->profiles[side == BEFORE ? AFTER : BEFORE].series)
            in_both |= strcmp(series->name, twin->name) == 0;
        if (in_both || !series->total.samples)
            continue;
        warnings_add(&comparison->warnings, "notInBoth",
                     "%.200s is left out, as only one side recorded it.", series->name);
        comparison->unfit = "an event was recorded on one side only. Record both with the same -e";
    }
}

static void check_side(struct comparison *comparison, enum side side) {
    const struct kperf_session_info *info = comparison->profiles[side].info;
    const struct kperf_summary *summary = info->summary;

    check_events(comparison, side);
    if ((double)(summary->lost + summary->dropped) > LOSS_MAX * (double)summary->samples ||
        summary->throttled || summary->gap_ns)
        comparison->unfit = "samples were lost. Record with a lower -F, or a larger -m";
    if (!summary->samples)
        comparison->unfit = "a profile has no samples. Record a longer run";
    for (size_t i = 0; i < info->warning_count; i++)
        comparison_warn(comparison, side, info->warnings[i]->code, info->warnings[i]->message);
}

static void check_stacks(struct comparison *comparison) {
    const struct profile *before = &comparison->profiles[BEFORE],
                         *after = &comparison->profiles[AFTER];

    if (before->samples && !after->samples && after->info->summary->samples)
        comparison->unfit = "no sample of after passes the filters. See whether a name has changed";
    if ((before->info->call_graph == KPERF_CALL_GRAPH_NONE) ==
        (after->info->call_graph == KPERF_CALL_GRAPH_NONE))
        return;
    warnings_add(&comparison->warnings, "stacksDiffer",
                 "Only one side has callers, so only Self can be compared. Record both with -g.");
    if (comparison->filters_stacks)
        comparison->unfit = "the filters see callers on one side only. Record both with -g";
}

static void warn_of_lengths(struct comparison *comparison) {
    const struct kperf_session_info *before = comparison->profiles[BEFORE].info;
    const struct kperf_session_info *after = comparison->profiles[AFTER].info;

    if (fabs((double)after->elapsed_ns - (double)before->elapsed_ns) >
        LENGTHS_DIFFER * (double)before->elapsed_ns)
        warnings_add(&comparison->warnings, "lengthsDiffer",
                     "The recordings last %s and %s. Costs are not scaled, so they compare only "
                     "if both saw the same work.",
                     figure_duration(before->elapsed_ns).text,
                     figure_duration(after->elapsed_ns).text);
}

int compare_profiles(struct comparison *comparison, const struct profile profiles[SIDES],
                     struct sort_order sort, struct error *error) {
    if (sort.keys & ~(unsigned)KEYS_OF_DIFF)
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Sort by function, module, file, command or total.",
                         "That key of --sort does not mean the same in two recordings.");
    if (profiles[BEFORE].info->off_cpu != profiles[AFTER].info->off_cpu)
        return error_set(error, ERROR_FAILED, "Record both with --off-cpu, or neither.",
                         "Only one of the profiles has the time off the CPU.");
    comparison->profiles = profiles;
    comparison->by_total = sort.by_total;
    check_side(comparison, BEFORE);
    check_side(comparison, AFTER);
    check_stacks(comparison);
    if (comparison->of_targets)
        warn_of_lengths(comparison);
    for (uint32_t i = 0; i < profiles[BEFORE].series.count; i++)
        if (compare_series(comparison, i, sort) < 0)
            return -ENOMEM;
    if (comparison->rows.count)
        return 0;
    if (!profiles[BEFORE].samples && !profiles[AFTER].samples)
        return error_set(error, ERROR_FAILED, "Record for longer, or widen the filters.",
                         "There is no sample to compare.");
    return error_set(error, ERROR_FAILED, "Record both with the same -e, and the same rights.",
                     "The profiles have no event in common: one has %.100s, and the other %.100s.",
                     profiles[BEFORE].series.items[profiles[BEFORE].off_cpu_series].name,
                     profiles[AFTER].series.items[profiles[AFTER].off_cpu_series].name);
}
