/* A line per distinct stack, as flame graph tools read it: "comm;root;...;leaf COUNT". */
#include "client/kperfctl/formats/report.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/profile/tree.h"
#include "lib/base/clock.h"

#include <inttypes.h>

struct folder {
    const struct profile *profile;
    struct tree functions;
    uint32_t *branch_of_node;
    struct tree lines; /* a context as the parent, a branch of `functions` as the label */
    ARRAY(uint32_t) path;
    ARRAY(size_t) name_at; /* by string: where in `names` it is, made safe; or 0 */
    struct buffer names;
};

static void folder_deinit(struct folder *folder) {
    tree_deinit(&folder->functions);
    free(folder->branch_of_node);
    tree_deinit(&folder->lines);
    array_deinit(&folder->path);
    array_deinit(&folder->name_at);
    buffer_deinit(&folder->names);
}

/* The format has no escapes, so a semicolon becomes a colon. */
static void fold_text(struct buffer *out, const char *text) {
    size_t start = out->size;

    text_safe(out, text);
    for (size_t i = start; i < out->size; i++)
        if (out->data[i] == ';')
            out->data[i] = ':';
}

static const char *folder_name(struct folder *folder, uint32_t string) {
    if (!folder->name_at.items[string]) {
        folder->name_at.items[string] = folder->names.size;
        fold_text(&folder->names, profile_string(folder->profile, string));
        buffer_byte(&folder->names, 0);
    }
    return folder->names.failed ? ""
                                : (const char *)folder->names.data + folder->name_at.items[string];
}

static int folder_gather(struct folder *folder) {
    const struct profile *profile = folder->profile;

    buffer_byte(&folder->names, 0);
    if (array_reach(&folder->name_at, profile->strings.entries.count) < 0 ||
        tree_of_functions(&folder->functions, profile, &folder->branch_of_node) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (entry, &profile->entries) {
        bool timed =
            profile->series.items[profile_context(profile, entry->context)->series].off_cpu;

        if (!tree_add(&folder->lines, entry->context, folder->branch_of_node[entry->node],
                      timed ? entry->amount.weight : entry->amount.samples))
            return -ENOMEM;
    }
    return 0;
}

static int folder_write(struct folder *folder, const struct tree_node *line, bool several,
                        struct buffer *out) {
    static const char *const leaves[] = {"", ";[blocked]", ";[preempted]"};
    const struct profile *profile = folder->profile;
    const struct context *context = profile_context(profile, line->parent);
    const struct series *series = &profile->series.items[context->series];
    uint64_t value = series->off_cpu ? (line->weight + NS_PER_US / 2) / NS_PER_US : line->weight;

    if (!value)
        return 0;
    for (uint32_t id = line->label; id; id = tree_branch(&folder->functions, id)->parent)
        if (array_push(&folder->path, tree_branch(&folder->functions, id)->label) < 0)
            return -ENOMEM;
    if (several) {
        fold_text(out, series->name);
        buffer_byte(out, ';');
    }
    buffer_text(out, folder_name(folder, context->comm));
    while (folder->path.count) {
        uint32_t function = folder->path.items[--folder->path.count];

        buffer_byte(out, ';');
        buffer_text(out, folder_name(folder, profile_function(profile, function)->name));
    }
    buffer_printf(out, "%s %" PRIu64 "\n", leaves[context->activity], value);
    return buffer_status(&folder->names);
}

static int folded_end(struct report *report) {
    CLEANUP(folder_deinit) struct folder folder = {.profile = &report->profile};
    bool several = profile_series_in_use(&report->profile) > 1;

    if (folder_gather(&folder) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (line, &folder.lines.branches) {
        if (folder_write(&folder, line, several, &report->out->buffer) < 0)
            return -ENOMEM;
        output_spill(report->out);
    }
    return 0;
}

const struct format format_folded = {
    .name = "folded",
    .extensions = ".folded .collapsed ",
    .flags = FORMAT_PROFILE,
    .end = folded_end,
};
