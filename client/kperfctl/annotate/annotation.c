/* From a name to the functions that it means, and where in them the samples fell. */
#include "client/kperfctl/annotate/annotation.h"

#include "lib/base/suggestions.h"

#define ANNOTATIONS_MAX 16

enum name_match {
    MATCH_NONE,
    MATCH_INLINED, /* the name is that of a function inlined here */
    MATCH_SHORT,   /* "parse" for "io::parse(char*)" or "parse.part.0" */
    MATCH_EXACT,
};

struct function_key {
    uint64_t symbol_start;
    uint32_t series, name, module, build_id;
};

struct site_finder {
    struct annotator *annotator;
    ARRAY(uint8_t) matches; /* by frame id */
    enum name_match best;
    struct intern functions; /* ids are indexes into the annotations, plus 1 */
    struct table sites;
    ARRAY(size_t) last_entry; /* by function id, plus 1 */
};

static void finder_deinit(struct site_finder *finder) {
    array_deinit(&finder->matches);
    intern_deinit(&finder->functions);
    table_deinit(&finder->sites);
    array_deinit(&finder->last_entry);
}

static void annotation_deinit(struct annotation *annotation) {
    array_deinit(&annotation->sites);
    array_deinit(&annotation->lines);
    array_deinit(&annotation->instructions);
}

void annotator_deinit(struct annotator *annotator) {
    ARRAY_FOREACH (annotation, &annotator->annotations)
        annotation_deinit(annotation);
    array_deinit(&annotator->annotations);
    warnings_deinit(&annotator->warnings);
    arena_deinit(&annotator->arena);
}

static enum name_match match_name(const struct profile *profile, const struct frame *frame,
                                  const char *wanted) {
    const char *name = profile_string(profile, frame->name);
    size_t length = strlen(wanted), head = strcspn(name + 1, "(<") + 1;

    if (strcmp(name, wanted) == 0 ||
        strcmp(profile_string(profile, frame->symbol) ?: name, wanted) == 0)
        return MATCH_EXACT;
    for (const char *at = name; length && (at = strstr(at, wanted)); at++)
        if ((at == name || (strchr(":. /", at[-1]) && (at[-1] == ':' || at <= name + head))) &&
            strchr("(<.@ ", at[length]))
            return MATCH_SHORT;
    return MATCH_NONE;
}

static uint32_t outermost_frame(const struct profile *profile, uint32_t id) {
    while (profile_frame(profile, id)->inlined_in)
        id = profile_frame(profile, id)->inlined_in;
    return id;
}

/* Only a function that has code of its own can match. */
static int finder_match(struct site_finder *finder, const char *name) {
    const struct profile *profile = finder->annotator->profile;
    CLEANUP(table_deinit) struct table hosts = {0};

    if (array_reach(&finder->matches, profile->frames.entries.count) < 0)
        return -ENOMEM;
    for (uint32_t id = 1; id <= profile->frames.entries.count; id++) {
        uint32_t outer = outermost_frame(profile, id),
                 host = profile->function_of_frame.items[outer];
        enum name_match match = match_name(profile, profile_frame(profile, id), name);

        if (outer == id)
            finder->matches.items[id] = (uint8_t)match;
        else if (match && !table_get(&hosts, host) && table_add(&hosts, host, 1) < 0)
            return -ENOMEM;
    }
    for (uint32_t id = 1; id <= profile->frames.entries.count; id++) {
        uint8_t *match = &finder->matches.items[id];

        if (!*match && !profile_frame(profile, id)->inlined_in &&
            table_get(&hosts, profile->function_of_frame.items[id]))
            *match = MATCH_INLINED;
        finder->best = MAX(finder->best, (enum name_match) * match);
    }
    return 0;
}

static int finder_add(struct site_finder *finder, size_t index, uint32_t frame_id,
                      const struct frame *callee) {
    struct annotator *annotator = finder->annotator;
    const struct profile *profile = annotator->profile;
    const struct profile_entry *entry = &profile->entries.items[index];
    const struct frame *frame = profile_frame(profile, frame_id);
    struct function_key key = {frame->symbol_start,
                               profile_context(profile, entry->context)->series, frame->name,
                               frame->module, frame->build_id};
    struct annotation blank = {.series = &profile->series.items[key.series], .frame = frame};
    uint32_t id = intern_add(&finder->functions, &key, sizeof(key));

    if (!id || array_reach(&finder->last_entry, id) < 0 ||
        (id > annotator->annotations.count && array_push(&annotator->annotations, blank) < 0))
        return -ENOMEM;
    if (finder->last_entry.items[id] == index + 1)
        return 0;
    finder->last_entry.items[id] = index + 1;

    struct annotation *annotation = &annotator->annotations.items[id - 1];
    struct sampled_site site = {
        .address = frame->file_address ?: frame->offset,
        .source = {profile_string(profile, frame->file), frame->line},
        .state = !callee ? SITE_RUNNING
                 : callee->kind == KPERF_FRAME_KERNEL && frame->kind != KPERF_FRAME_KERNEL
                     ? SITE_IN_KERNEL
                     : SITE_IN_CALL,
    };
    uint64_t site_key = id_pair(id << 2 | site.state, frame_id);
    uint64_t known = table_get(&finder->sites, site_key);

    if (!known && (array_push(&annotation->sites, site) < 0 ||
                   table_add(&finder->sites, site_key, known = annotation->sites.count) < 0))
        return -ENOMEM;
    sample_sum_add(&annotation->sites.items[known - 1].amount, entry->amount);
    sample_sum_add(callee ? &annotation->cost.callees : &annotation->cost.self, entry->amount);
    return 0;
}

static int finder_walk(struct site_finder *finder, size_t index) {
    const struct profile *profile = finder->annotator->profile;
    const struct frame *callee = NULL;

    for (uint32_t node = profile->entries.items[index].node; node;
         node = profile_node(profile, node)->caller) {
        uint32_t id = profile_node(profile, node)->frame;

        if (profile_frame(profile, id)->inlined_in)
            continue;
        if (finder->matches.items[id] == finder->best && finder_add(finder, index, id, callee) < 0)
            return -ENOMEM;
        callee = profile_frame(profile, id);
    }
    return 0;
}

/* The function whose own code has the most samples; NULL if out of memory. */
static const char *hottest_function(const struct profile *profile) {
    CLEANUP(freep)
    uint64_t *samples = calloc(profile->functions.entries.count + 1, sizeof(*samples));
    uint32_t best = 0;

    if (!samples)
        return NULL;
    ARRAY_FOREACH (entry, &profile->entries) {
        uint32_t frame = outermost_frame(profile, profile_node(profile, entry->node)->frame);
        uint32_t function = profile->function_of_frame.items[frame];

        samples[function] += entry->amount.samples;
        best = !best || samples[function] > samples[best] ? function : best;
    }
    return profile_function_name(profile, best);
}

static int refuse_name(const struct profile *profile, const char *name, struct error *error) {
    struct suggestions suggestions = suggestions_for(name);

    error_set(error, ERROR_FAILED, "'kperfctl report --limit 0' lists those that have some.",
              "No sample is in a function called '%.200s'.", name);
    for (uint32_t id = 1; id <= profile->functions.entries.count; id++)
        suggestions_offer(&suggestions, profile_function_name(profile, id),
                          profile_function_name(profile, id));
    suggestions_to_remedy(&suggestions, error);
    return -ENOENT;
}

static int compare_annotations(const void *left, const void *right) {
    const struct annotation *a = left, *b = right;

    return descending(a->cost.self.samples, b->cost.self.samples)
               ?: descending(a->cost.callees.samples, b->cost.callees.samples);
}

int annotator_find(struct annotator *annotator, const char *name, struct error *error) {
    CLEANUP(finder_deinit) struct site_finder finder = {.annotator = annotator};
    const struct profile *profile = annotator->profile;

    if (!profile->entries.count)
        return error_set(error, ERROR_FAILED, "Record for longer, or widen the filters.",
                         "There is no sample to annotate.");
    name = name ?: hottest_function(profile);
    if (!name || finder_match(&finder, name) < 0)
        return -ENOMEM;
    for (size_t i = 0; finder.best && i < profile->entries.count; i++)
        if (finder_walk(&finder, i) < 0)
            return -ENOMEM;
    if (!annotator->annotations.count)
        return refuse_name(profile, name, error);
    if (finder.best == MATCH_INLINED)
        warnings_add(
            &annotator->warnings, "inlined",
            "%.200s has no code of its own. These are the functions that it is inlined in.", name);
    array_sort(&annotator->annotations, compare_annotations);
    if (annotator->annotations.count > ANNOTATIONS_MAX)
        warnings_add(&annotator->warnings, "manyFunctions",
                     "Only the hottest %d of %zu functions are shown. Give the whole name, or use "
                     "--focus.",
                     ANNOTATIONS_MAX, annotator->annotations.count);
    while (annotator->annotations.count > ANNOTATIONS_MAX)
        annotation_deinit(&annotator->annotations.items[--annotator->annotations.count]);
    return 0;
}
