#include "client/kperfctl/profile/filter.h"

#include "client/kperfctl/output/date.h"
#include "client/kperfctl/profile/stack_filter.h"
#include "lib/profile/wall_clock.h"

#define PATTERN_COMM RULE_COUNT
#define PATTERN_COUNT (RULE_COUNT + 1)
#define IDS_SHOWN 4

static const char *const pattern_flags[PATTERN_COUNT] = {
    [RULE_FOCUS] = "--focus", [RULE_IGNORE] = "--ignore", [RULE_SHOW] = "--show",
    [RULE_HIDE] = "--hide",   [PATTERN_COMM] = "--comm",
};

struct filter {
    const struct filter_options *options;
    struct time_bound since, until;
    struct time_window window;
    const char *patterns[PATTERN_COUNT];
    regex_t compiled[PATTERN_COUNT];
    bool has_stack_rule, narrows;
    uint64_t seen, kept;

    uint32_t generation;
    struct stack_filter stacks;
    struct table comm_matches; /* by pointer: 1 more than whether it does */
    struct kperf_sample copy;

    struct kperf_session_info described;
    struct kperf_summary summary;
    struct arena described_parts;
};

void filter_free(struct filter *filter) {
    if (!filter)
        return;
    for (size_t i = 0; i < PATTERN_COUNT; i++)
        if (filter->patterns[i])
            regfree(&filter->compiled[i]);
    stack_filter_clear(&filter->stacks);
    debug_files_free(filter->stacks.debug_files);
    table_deinit(&filter->comm_matches);
    arena_deinit(&filter->described_parts);
    free(filter);
}

DEFINE_CLEANUP(struct filter, filter_free)

/* regcomp would take Perl's \d for a "d", and match the wrong names without a word. */
static bool has_unknown_escape(const char *pattern) {
    for (const char *at = pattern; (at = strchr(at, '\\')) && at[1]; at += 2)
        if (strchr("dDAzQEpPx", at[1]))
            return true;
    return false;
}

static int filter_compile(struct filter *filter, size_t index, const char *pattern,
                          struct error *error) {
    char why[80] = "it has an escape of Perl's";
    int r = has_unknown_escape(pattern)
                ? REG_EESCAPE
                : regcomp(&filter->compiled[index], pattern, REG_EXTENDED | REG_NOSUB);

    if (r == REG_ESPACE)
        return -ENOMEM;
    if (r != 0 && !has_unknown_escape(pattern))
        regerror(r, &filter->compiled[index], why, sizeof(why));
    if (r != 0)
        return error_set(
            error, ERROR_INVALID_ARGUMENT,
            "Write it as for grep -E: [0-9] for a digit, and \\ before any of ()[]*+?.",
            "'%.200s' is not a regular expression for %s: %s.", pattern, pattern_flags[index], why);
    filter->patterns[index] = pattern;
    if (index < RULE_COUNT) {
        filter->stacks.rules[index] = &filter->compiled[index];
        filter->has_stack_rule = true;
    }
    return 0;
}

int filter_new(const struct filter_options *options, struct filter **filter, struct error *error) {
    const char *const patterns[PATTERN_COUNT] = {
        [RULE_FOCUS] = options->focus, [RULE_IGNORE] = options->ignore, [RULE_SHOW] = options->show,
        [RULE_HIDE] = options->hide,   [PATTERN_COMM] = options->comm,
    };
    CLEANUP(filter_freep) struct filter *made = calloc(1, sizeof(*made));
    bool wanted = options->since || options->until || options->pids.count || options->tids.count;

    if (!made)
        return -ENOMEM;
    made->options = options;
    if ((options->since && time_bound_parse(options->since, &made->since) < 0) ||
        (options->until && time_bound_parse(options->until, &made->until) < 0))
        return -EINVAL;
    for (size_t i = 0; i < PATTERN_COUNT; i++) {
        int r = patterns[i] ? filter_compile(made, i, patterns[i], error) : 0;

        if (r < 0)
            return r;
        wanted |= patterns[i] != NULL;
    }
    made->narrows = wanted;
    if (options->debug_dir || options->debuginfod) {
        int r = debug_files_new(options->debug_dir, options->debuginfod, &made->stacks.debug_files,
                                error);

        if (r < 0)
            return r;
        wanted = made->has_stack_rule = true;
    }
    *filter = wanted ? TAKE_PTR(made) : NULL;
    return 0;
}

bool filter_narrows(const struct filter *filter) {
    return filter && filter->narrows;
}

static bool filter_has_window(const struct filter *filter) {
    return filter && (filter->since.form || filter->until.form);
}

bool filter_needs_end(const struct filter *filter) {
    return filter &&
           (filter->since.form == TIME_BEFORE_END || filter->until.form == TIME_BEFORE_END);
}

int filter_start(struct filter *filter, const struct kperf_session_info *info, bool ahead,
                 struct error *error) {
    if (!filter)
        return 0;
    if (info->aggregate &&
        (filter_has_window(filter) || filter->options->pids.count || filter->options->tids.count))
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Record without --aggregate to use --since, --until, --only-pid or "
                         "--only-tid.",
                         "Aggregated samples have no time, process or thread.");
    return time_window_resolve(&filter->window, &filter->since, &filter->until, info, ahead, error);
}

uint64_t filter_clip(const struct filter *filter, const struct kperf_session_info *info,
                     struct time_range *span) {
    return filter_has_window(filter) ? time_window_clip(&filter->window, info, span)
                                     : span->until - span->since;
}

static bool has_id(const id_list *list, int32_t id) {
    ARRAY_FOREACH (each, list)
        if (*each == id)
            return true;
    return !list->count;
}

static int filter_match_comm(struct filter *filter, const char *comm) {
    uint64_t known = table_get(&filter->comm_matches, (uintptr_t)comm);

    if (known)
        return (int)known - 1;

    bool matches = regexec(&filter->compiled[PATTERN_COMM], comm, 0, NULL, 0) == 0;

    return table_add(&filter->comm_matches, (uintptr_t)comm, 1U + matches) < 0 ? -ENOMEM : matches;
}

static int filter_judge(struct filter *filter, const struct kperf_session_info *info,
                        const struct kperf_sample *sample) {
    bool waits = sample_kind_is_wait(sample->kind) && sample->period;
    struct time_range span = {sample->time, sample->time + (waits ? sample->period : 1)};
    uint64_t inside = filter_clip(filter, info, &span);

    if (!inside || !has_id(&filter->options->pids, sample->pid) ||
        !has_id(&filter->options->tids, sample->tid))
        return 0;

    int r = filter->patterns[PATTERN_COMM] ? filter_match_comm(filter, sample->comm) : 1;

    if (r <= 0)
        return r;
    filter->copy = *sample;
    if (waits) {
        filter->copy.time = span.since;
        filter->copy.period = inside;
    }
    if (!filter->has_stack_rule || sample_kind_is_switch(sample->kind))
        return 1;
    return stack_filter_apply(&filter->stacks, &filter->copy);
}

int filter_apply(struct filter *filter, const struct kperf_session_info *info,
                 const struct kperf_sample **sample) {
    if (!filter)
        return 1;
    if (UNLIKELY((*sample)->generation != filter->generation)) {
        filter->generation = (*sample)->generation;
        stack_filter_clear(&filter->stacks);
        table_clear(&filter->comm_matches);
    }

    uint64_t count = sample_kind_is_switch((*sample)->kind) ? 0 : (*sample)->count;
    int r = filter_judge(filter, info, *sample);

    filter->seen += count;
    if (r <= 0)
        return r;
    filter->kept += count;
    *sample = &filter->copy;
    return 1;
}

void filter_recount(struct filter *filter) {
    if (filter)
        filter->seen = filter->kept = filter->stacks.renamed = 0;
}

static void describe_text(struct buffer *out, const char *flag, const char *value) {
    if (value)
        buffer_printf(out, " %s '%.40s%s'", flag, value, strlen(value) > 40 ? "..." : "");
}

static void describe_ids(struct buffer *out, const char *flag, const id_list *ids) {
    if (ids->count)
        buffer_printf(out, " %s", flag);
    for (size_t i = 0; i < MIN(ids->count, IDS_SHOWN); i++)
        buffer_printf(out, "%c%d", i ? ',' : ' ', ids->items[i]);
    buffer_text(out, ids->count > IDS_SHOWN ? ",..." : "");
}

static const char *filter_explain(struct filter *filter, const struct kperf_session_info *info,
                                  bool window_is_empty) {
    CLEANUP(buffer_deinit) struct buffer text = {0};
    const struct filter_options *options = filter->options;

    buffer_printf(&text, "%s of %s sample%s pass", figure_count(filter->kept).text,
                  figure_count(filter->seen).text, plural(filter->seen));
    describe_text(&text, "--since", options->since);
    describe_text(&text, "--until", options->until);
    describe_ids(&text, "--only-pid", &options->pids);
    describe_ids(&text, "--only-tid", &options->tids);
    for (size_t i = 0; i < PATTERN_COUNT; i++)
        describe_text(&text, pattern_flags[i], filter->patterns[i]);
    if (window_is_empty)
        buffer_printf(&text, ". Nothing was recorded then: the recording runs from %s to %s %s.",
                      figure_local(wall_time(info, info->start_time)).text,
                      figure_local(wall_time(info, info->end_time)).text,
                      figure_zone(wall_time(info, info->end_time)).text);
    else
        buffer_text(&text, ". Shares are of those that pass; losses and totals are of them all.");
    return text.failed ? NULL : arena_copy(&filter->described_parts, text.data, text.size);
}

static const char *explain_missing(struct filter *filter, const char *first, size_t count) {
    const struct filter_options *options = filter->options;

    return arena_printf(
        &filter->described_parts,
        "No debug file with the build id of %.200s%s was found %s%s%s, so some frames stay raw.",
        first, count > 1 ? ", or of some other files," : "",
        options->debug_dir ? "in --debug-dir" : "",
        options->debug_dir && options->debuginfod ? " or " : "",
        options->debuginfod ? "on the servers of DEBUGINFOD_URLS" : "");
}

const struct kperf_session_info *filter_describe(struct filter *filter,
                                                 const struct kperf_session_info *info) {
    if (!filter)
        return info;

    struct kperf_session_info *described = &filter->described;
    struct time_range span = {info->start_time, info->end_time};
    uint64_t inside = filter_clip(filter, info, &span);
    size_t room = info->warning_count + 2, count = 0, missing = 0;
    const char *first_missing = filter->stacks.debug_files
                                    ? debug_files_missing(filter->stacks.debug_files, &missing)
                                    : NULL;

    arena_deinit(&filter->described_parts);

    struct kperf_warning *warnings = arena_alloc(&filter->described_parts, room, sizeof(*warnings));
    const struct kperf_warning **list =
        arena_alloc(&filter->described_parts, room, sizeof(const struct kperf_warning *));

    if (!warnings || !list)
        return NULL;
    /* First, since a report has room for only so many. */
    if (filter->narrows)
        warnings[count++] = (struct kperf_warning){
            WARNING_FILTERED, filter_explain(filter, info,
                                             filter_has_window(filter) &&
                                                 !(inside && info->elapsed_ns) && !filter->kept)};
    if (first_missing)
        warnings[count++] =
            (struct kperf_warning){"noDebugFile", explain_missing(filter, first_missing, missing)};
    for (size_t i = 0; i < info->warning_count; i++) {
        warnings[count] = *info->warnings[i];
        if (filter->narrows && strcmp(warnings[count].code, WARNING_FILTERED) == 0)
            warnings[count].code = WARNING_FILTERED "Earlier";
        count += !filter->stacks.renamed || strcmp(warnings[count].code, "unnamedFrames") != 0;
    }
    for (size_t i = 0; i < count; i++) {
        list[i] = &warnings[i];
        if (!warnings[i].message)
            return NULL;
    }
    *described = *info;
    described->warnings = list;
    described->warning_count = count;
    if (info->summary && filter->stacks.renamed) {
        filter->summary = *info->summary;
        filter->summary.named_frames =
            MIN(info->summary->named_frames + filter->stacks.renamed, info->summary->frames);
        described->summary = &filter->summary;
    }
    if (filter_has_window(filter)) {
        described->start_time = span.since;
        described->end_time = span.until;
        described->elapsed_ns = MIN(info->elapsed_ns, inside);
    }
    return described;
}
