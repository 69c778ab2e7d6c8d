/* A line per distinct stack, as flame graph tools read it: "comm;root;...;leaf COUNT". */
#include "client/kperfctl/formats/report.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/profile/tree.h"
#include "lib/base/clock.h"
#include "lib/base/scale.h"

#include <inttypes.h>

struct folded_writer {
    const struct profile *profile;
    struct stack_tree functions; /* the stacks, with functions for frames */
    struct tree lines;           /* a context as the parent, a node of `functions` as the label */
    ARRAY(uint32_t) path;
    ARRAY(size_t) name_at; /* by string: where in `names` it is, made safe; or 0 */
    struct buffer names;
    ARRAY(struct sample_sum) written; /* by series */
};

static void folded_deinit(struct folded_writer *writer) {
    stack_tree_deinit(&writer->functions);
    tree_deinit(&writer->lines);
    array_deinit(&writer->path);
    array_deinit(&writer->written);
    array_deinit(&writer->name_at);
    buffer_deinit(&writer->names);
}

/* The format has no escapes, so a semicolon becomes a colon. */
static void fold_text(struct buffer *out, const char *text) {
    size_t start = out->size;

    text_safe(out, text);
    for (size_t i = start; i < out->size; i++)
        if (out->data[i] == ';')
            out->data[i] = ':';
}

static const char *folded_name(struct folded_writer *writer, uint32_t string) {
    if (!writer->name_at.items[string]) {
        writer->name_at.items[string] = writer->names.size;
        fold_text(&writer->names, profile_string(writer->profile, string));
        buffer_byte(&writer->names, 0);
    }
    return writer->names.failed ? ""
                                : (const char *)writer->names.data + writer->name_at.items[string];
}

static int folded_gather(struct folded_writer *writer) {
    const struct profile *profile = writer->profile;
    CLEANUP(freep)
    uint32_t *tree_node_of_stack = calloc(profile->stacks.nodes.count + 1, sizeof(uint32_t));

    buffer_byte(&writer->names, 0);
    if (!tree_node_of_stack || array_reach(&writer->written, profile->series.count) < 0 ||
        array_reach(&writer->name_at, profile->strings.entries.count) < 0)
        return -ENOMEM;
    for (uint32_t node = 1; node <= profile->stacks.nodes.count; node++) {
        uint32_t caller = tree_node_of_stack[profile_node(profile, node)->caller];

        tree_node_of_stack[node] =
            stack_tree_add(&writer->functions, caller, profile_node_function(profile, node));
        if (!tree_node_of_stack[node])
            return -ENOMEM;
    }
    table_deinit(&writer->functions.branches);
    ARRAY_FOREACH (entry, &profile->entries)
        if (!tree_add(&writer->lines, entry->context, tree_node_of_stack[entry->node],
                      entry->amount.weight))
            return -ENOMEM;
    return 0;
}

/*
 * A weight, in samples of the mean period. Where periods are equal that is the number of samples.
 * What one line loses by rounding goes to the next, so that the lines add up to the samples.
 */
static uint64_t folded_samples(struct sample_sum *written, const struct sample_sum *total,
                               uint64_t weight) {
    uint64_t before = written->samples;

    written->weight += weight;
    written->samples =
        (scale_count(written->weight, 2 * total->samples, MAX(total->weight, 1)) + 1) / 2;
    return written->samples - before;
}

static int folded_write(struct folded_writer *writer, const struct tree_node *line, bool several,
                        struct buffer *out) {
    static const char *const leaves[] = {"", ";[blocked]", ";[preempted]"};
    const struct profile *profile = writer->profile;
    const struct sample_context *context = profile_context(profile, line->parent);
    const struct profile_series *series = &profile->series.items[context->series];
    uint64_t value = series->off_cpu ? (line->weight + NS_PER_US / 2) / NS_PER_US
                                     : folded_samples(&writer->written.items[context->series],
                                                      &series->total, line->weight);

    if (!value)
        return 0;
    for (uint32_t id = line->label; id; id = stack_tree_node(&writer->functions, id)->caller)
        if (array_push(&writer->path, stack_tree_node(&writer->functions, id)->frame) < 0)
            return -ENOMEM;
    if (several) {
        fold_text(out, series->name);
        buffer_byte(out, ';');
    }
    buffer_text(out, folded_name(writer, context->comm));
    while (writer->path.count) {
        uint32_t function = writer->path.items[--writer->path.count];

        buffer_byte(out, ';');
        buffer_text(out, folded_name(writer, profile_function(profile, function)->name));
    }
    buffer_printf(out, "%s %" PRIu64 "\n", leaves[context->activity], value);
    return buffer_status(&writer->names);
}

static int folded_end(struct report *report) {
    CLEANUP(folded_deinit) struct folded_writer writer = {.profile = &report->profile};
    bool several = profile_series_in_use(&report->profile) > 1;

    if (folded_gather(&writer) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (line, &writer.lines.nodes) {
        if (folded_write(&writer, line, several, &report->out->buffer) < 0)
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
