/* One HTML file: page.html, with the profile and the scripts in it. profile.js has the layout. */
#include "client/kperfctl/formats/flamegraph/flamegraph.h"

#include "client/kperfctl/formats/flamegraph/timeline.h"
#include "client/kperfctl/formats/json.h"
#include "lib/profile/wall_clock.h"
#include "proto/enum_names.h"

#include <inttypes.h>

#define DATA_MARK "@DATA@"
#define NUMBERS_MARK "@NUMBERS@"
#define SCRIPT_MARK "@SCRIPT@"

/* Numbers are five bits a character, low first, from this one up, which spares '<' and '&'. */
#define DIGIT_ZERO '?'
#define DIGIT_MORE 32

static const char html[] =
#include "client/kperfctl/formats/flamegraph/page.html.h"
    ;
static const char *const scripts[] = {
#include "client/kperfctl/formats/flamegraph/profile.js.h"
    ,
#include "client/kperfctl/formats/flamegraph/timeline.js.h"
    ,
#include "client/kperfctl/formats/flamegraph/graph.js.h"
    ,
#include "client/kperfctl/formats/flamegraph/table.js.h"
    ,
#include "client/kperfctl/formats/flamegraph/page.js.h"
};

struct page_entry {
    uint32_t node, context; /* in `tree`, and an index into `contexts` */
};

/* One profile, or the two of a diff, in one tree of functions. */
struct page {
    bool diff;
    struct stack_tree tree; /* with labels for frames */
    struct intern labels;   /* what tells two functions apart */
    struct buffer key;
    struct buffer functions, contexts; /* as JSON elements */
    uint32_t context_count;
    ARRAY(struct page_entry) entries;
    ARRAY(uint32_t) label_of_function, path;
};

static void page_deinit(struct page *page) {
    stack_tree_deinit(&page->tree);
    intern_deinit(&page->labels);
    buffer_deinit(&page->key);
    buffer_deinit(&page->functions);
    buffer_deinit(&page->contexts);
    array_deinit(&page->entries);
    array_deinit(&page->label_of_function);
    array_deinit(&page->path);
}

/* 0 if out of memory. */
static uint32_t page_label(struct page *page, const char *name, const char *module,
                           const char *kind, const char *file) {
    size_t known = page->labels.entries.count;

    buffer_clear(&page->key);
    buffer_string(&page->key, name);
    buffer_string(&page->key, kind);
    buffer_string(&page->key, page->diff ? NULL : module);

    uint32_t label =
        page->key.failed ? 0 : intern_add(&page->labels, page->key.data, page->key.size);

    if (label > known) {
        json_begin(&page->functions, NULL, '[');
        json_string(&page->functions, NULL, name ?: "");
        json_string(&page->functions, NULL, module ?: "");
        json_string(&page->functions, NULL, kind);
        json_string(&page->functions, NULL, file ?: "");
        json_end(&page->functions, "]");
    }
    return label;
}

static uint32_t page_node_label(struct page *page, const struct profile *profile, uint32_t node) {
    const struct frame *frame = profile_frame(profile, profile_node(profile, node)->frame);
    uint32_t *label = &page->label_of_function.items[profile_node_function(profile, node)];

    if (!*label)
        *label = page_label(
            page, profile_string(profile, frame->name), profile_string(profile, frame->module),
            enum_name(&frame_kind_names, frame->kind), profile_string(profile, frame->file));
    return *label;
}

static int page_push(struct page *page, uint32_t label) {
    return label ? array_push(&page->path, label) : -ENOMEM;
}

/* A stack gets its command at the root, but in a diff, and any waiting at its tip. */
static int page_add_entry(struct page *page, const struct profile *profile,
                          const struct profile_entry *entry) {
    const struct sample_context *context = profile_context(profile, entry->context);
    const char *wait = context->activity == ACTIVITY_BLOCKED ? "[blocked]" : "[preempted]";
    const char *comm = profile_string(profile, context->comm);
    uint32_t tree_id = 0;

    if (context->activity != ACTIVITY_ON_CPU &&
        page_push(page, page_label(page, wait, NULL, "offCpu", NULL)) < 0)
        return -ENOMEM;
    for (uint32_t node = entry->node; node; node = profile_node(profile, node)->caller)
        if (page_push(page, page_node_label(page, profile, node)) < 0)
            return -ENOMEM;
    if (!page->diff && page_push(page, page_label(page, comm, NULL, "command", NULL)) < 0)
        return -ENOMEM;
    while (page->path.count)
        if (!(tree_id = stack_tree_add(&page->tree, tree_id, page->path.items[--page->path.count])))
            return -ENOMEM;
    return array_push(&page->entries,
                      (struct page_entry){tree_id, page->context_count + entry->context - 1});
}

static int page_add_profile(struct page *page, const struct profile *profile, bool before) {
    struct buffer *out = &page->contexts;

    page->label_of_function.count = 0;
    if (array_reach(&page->label_of_function, profile->functions.entries.count) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (entry, &profile->entries)
        if (page_add_entry(page, profile, entry) < 0)
            return -ENOMEM;
    for (uint32_t id = 1; id <= profile->contexts.entries.count; id++) {
        const struct sample_context *context = profile_context(profile, id);
        const struct profile_series *series = &profile->series.items[context->series];

        json_begin(out, NULL, '[');
        json_string(out, NULL, series->name);
        json_unsigned(out, NULL, series->timed);
        json_string(out, NULL, profile_string(profile, context->comm));
        json_signed(out, NULL, context->pid);
        json_signed(out, NULL, context->tid);
        json_unsigned(out, NULL, context->activity != ACTIVITY_ON_CPU);
        json_unsigned(out, NULL, before);
        json_end(out, "]");
        page->context_count++;
    }
    return buffer_status(out) ?: buffer_status(&page->functions);
}

static void put_number(struct buffer *out, uint64_t value) {
    for (; value >= DIGIT_MORE; value /= DIGIT_MORE)
        buffer_byte(out, (uint8_t)(DIGIT_ZERO + DIGIT_MORE + value % DIGIT_MORE));
    buffer_byte(out, (uint8_t)(DIGIT_ZERO + value));
}

static void write_numbers(struct output *output, const struct page *page,
                          const struct timeline *timeline, uint64_t origin_us) {
    struct timeline_cell last = {.time_us = origin_us};
    struct buffer *out = &output->buffer;

    put_number(out, page->tree.nodes.count);
    for (uint32_t id = 1; id <= page->tree.nodes.count; id++) {
        put_number(out, id - stack_tree_node(&page->tree, id)->caller);
        put_number(out, stack_tree_node(&page->tree, id)->frame - 1);
        output_spill(output);
    }
    put_number(out, page->entries.count);
    ARRAY_FOREACH (entry, &page->entries) {
        put_number(out, entry->node);
        put_number(out, entry->context);
        output_spill(output);
    }
    put_number(out, timeline->cells.count);
    ARRAY_FOREACH (cell, &timeline->cells) {
        bool differs = cell->samples != last.samples || cell->weight != last.weight;

        put_number(out, cell->time_us - last.time_us);
        put_number(out, (uint64_t)cell->entry * 2 + differs);
        if (differs) {
            put_number(out, cell->samples);
            put_number(out, cell->weight);
        }
        last = *cell;
        output_spill(output);
    }
}

/* Copies the page from `from` up to a mark, and returns what follows the mark. */
static const char *copy_until(struct buffer *out, const char *from, const char *mark) {
    const char *at = strstr(from, mark);

    buffer_append(out, from, (size_t)(at - from));
    return at + strlen(mark);
}

/* Leaves the data's object open, for the caller's members. */
static void write_start(struct buffer *out, const char *subject, const struct warnings *warnings) {
    copy_until(out, html, DATA_MARK);
    buffer_byte(out, '{');
    json_string(out, "subject", subject);
    json_warnings(out, warnings);
}

static void write_rest(struct output *output, const struct page *page,
                       const struct timeline *timeline, uint64_t origin_us) {
    struct buffer *out = &output->buffer;
    const char *rest = strstr(html, DATA_MARK) + strlen(DATA_MARK);

    json_boolean(out, "diff", page->diff);
    json_begin(out, "functions", '[');
    buffer_append(out, page->functions.data, page->functions.size);
    json_end(out, "]");
    json_begin(out, "contexts", '[');
    buffer_append(out, page->contexts.data, page->contexts.size);
    json_end(out, "]}");
    rest = copy_until(out, rest, NUMBERS_MARK);
    write_numbers(output, page, timeline, origin_us);
    rest = copy_until(out, rest, SCRIPT_MARK);
    for (size_t i = 0; i < COUNT_OF(scripts); i++)
        buffer_text(out, scripts[i]);
    buffer_text(out, rest);
}

/* Each is a time on the page, and the wall clock then, in microseconds. */
static void write_clocks(struct buffer *out, const struct kperf_session_info *info,
                         uint64_t origin_us) {
    json_begin(out, "clocks", '[');
    for (size_t i = 0; i < info->clock_count; i++) {
        uint64_t time_us = MAX(i ? info->clocks[i]->time / NS_PER_US + 1 : 0, origin_us);

        json_begin(out, NULL, '[');
        json_unsigned(out, NULL, time_us - origin_us);
        json_unsigned(out, NULL, wall_time(info, time_us * NS_PER_US) / NS_PER_US);
        json_end(out, "]");
    }
    json_end(out, "]");
}

/* For profiles whose samples have no times. */
static int timeline_add_entries(struct timeline *timeline, const struct profile *profile,
                                uint64_t time_ns) {
    uint32_t index = (uint32_t)timeline->entries;
    int r = 0;

    for (size_t i = 0; r == 0 && i < profile->entries.count; i++)
        r = timeline_add(timeline, time_ns, index++, profile->entries.items[i].amount);
    return r;
}

static int flamegraph_sample(struct report *report, const struct kperf_sample *sample) {
    const struct profile *profile = &report->profile;

    if (sample_kind_is_switch(sample->kind) || report->info->aggregate)
        return 0;
    return timeline_add(report->state, sample->time, profile->last_entry, profile->last_amount);
}

static int flamegraph_end(struct report *report) {
    CLEANUP(page_deinit) struct page page = {0};
    const struct kperf_session_info *info = report->info;
    struct timeline *timeline = report->state;
    struct buffer *out = &report->out->buffer;
    int r = page_add_profile(&page, &report->profile, false);

    if (r == 0 && info->aggregate)
        r = timeline_add_entries(timeline, &report->profile, info->start_time);
    if (r < 0)
        return r;
    timeline_sort(timeline);

    /* What a flight recorder has let go is no idle stretch. */
    bool whole = info->start_time && info->summary && !info->summary->overwritten;
    uint64_t first_us = timeline->cells.count ? timeline->cells.items[0].time_us : UINT64_MAX;
    uint64_t origin_us =
        whole || !timeline->cells.count ? MIN(info->start_time / NS_PER_US, first_us) : first_us;

    write_start(out, report_subject(report), &report->warnings);
    json_optional(out, "command", report->command);
    json_optional(out, "host", report->host);
    json_string(out, "callGraph", enum_name(&call_graph_names, info->call_graph));
    json_unsigned(out, "elapsedNs", info->elapsed_ns);
    json_boolean(out, "hasTimes", !info->aggregate);
    json_unsigned(out, "endUs", MAX(info->end_time / NS_PER_US, origin_us) - origin_us);
    json_unsigned(out, "tickUs", UINT64_C(1) << timeline->tick_shift);
    write_clocks(out, info, origin_us);
    write_rest(report->out, &page, timeline, origin_us);
    return 0;
}

int flamegraph_write_diff(struct output *out, const struct profile *before,
                          const struct profile *after, const char *subject,
                          const struct warnings *warnings) {
    CLEANUP(page_deinit) struct page page = {.diff = true};
    CLEANUP(timeline_deinit) struct timeline timeline = {0};

    if (page_add_profile(&page, before, true) < 0 || page_add_profile(&page, after, false) < 0 ||
        timeline_add_entries(&timeline, before, 0) < 0 ||
        timeline_add_entries(&timeline, after, 0) < 0)
        return -ENOMEM;
    write_start(&out->buffer, subject, warnings);
    json_printf(&out->buffer, "sessionSamples", "[%" PRIu64 ",%" PRIu64 "]",
                before->info->summary->samples, after->info->summary->samples);
    json_double(&out->buffer, "sigmas", NOISE_SIGMAS);
    json_double(&out->buffer, "runSpread", ASSUMED_RUN_SPREAD);
    write_rest(out, &page, &timeline, 0);
    return 0;
}

static void flamegraph_deinit(void *state) {
    timeline_deinit(state);
}

const struct format format_flamegraph = {
    .name = "flamegraph",
    .extensions = ".html .htm ",
    .flags = FORMAT_BINARY | FORMAT_PROFILE,
    .state_size = sizeof(struct timeline),
    .sample = flamegraph_sample,
    .end = flamegraph_end,
    .deinit = flamegraph_deinit,
};
