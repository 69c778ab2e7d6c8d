#include "lib/record/scribe.h"

#include "lib/base/clock.h"

#include <inttypes.h>
#include <stdio.h>

#define DEFINITIONS_BLOCK_BYTES (48 * KIB)

static void scribe_begin_generation(struct scribe *scribe, uint32_t generation) {
    intern_deinit(&scribe->strings);
    array_deinit(&scribe->places);
    array_deinit(&scribe->stacks);
    buffer_clear(&scribe->block);
    scribe->frame_count = scribe->task_count = 0;
    scribe->broken = false;
    scribe->generation = generation;
}

void scribe_deinit(struct scribe *scribe) {
    scribe_begin_generation(scribe, 0);
    buffer_deinit(&scribe->block);
    buffer_deinit(&scribe->text);
    charge_deinit(&scribe->charge);
}

static void scribe_flush(struct scribe *scribe) {
    if (!scribe->broken && (scribe->block.size || scribe->block.failed))
        scribe->broken = store_define(scribe->store, scribe->generation, &scribe->block) < 0;
    buffer_clear(&scribe->block);
    charge_force(&scribe->charge, intern_footprint(&scribe->strings) +
                                      scribe->places.capacity * sizeof(struct frame_facts) +
                                      scribe->stacks.capacity * sizeof(struct stack_facts));
}

static void scribe_define(struct scribe *scribe, const struct definition *definition) {
    definition_write(&scribe->block, definition);
    if (scribe->block.size >= DEFINITIONS_BLOCK_BYTES)
        scribe_flush(scribe);
}

/* The id of `text`, which is defined if it is new; 0 for NULL. */
static uint32_t scribe_string(struct scribe *scribe, enum definition_kind kind, const char *text) {
    size_t known = scribe->strings.entries.count;

    if (!text)
        return 0;
    buffer_clear(&scribe->text);
    buffer_byte(&scribe->text, (uint8_t)kind);
    buffer_append(&scribe->text, text, strnlen(text, SCRIBE_STRING_MAX));

    uint32_t id = scribe->text.failed
                      ? 0
                      : intern_add(&scribe->strings, scribe->text.data, scribe->text.size);

    scribe->broken |= !id;
    if (id > known)
        scribe_define(scribe, &(struct definition){
                                  .kind = kind,
                                  .id = id,
                                  .string = intern_get(&scribe->strings, id)->bytes + 1,
                              });
    return id;
}

static enum frame_kind place_kind(const struct place *place) {
    if (place->in_kernel)
        return FRAME_KERNEL;
    if (!place->dso)
        return FRAME_UNKNOWN;
    return place->dso->kind == DSO_JIT ? FRAME_JIT : FRAME_USER;
}

/* Only an offset in a file is ever spelt out: any other may be an address that must be hidden. */
static uint32_t scribe_raw_name(struct scribe *scribe, const struct place *place) {
    char name[320];

    if (place->in_kernel || !place->dso)
        return scribe_string(scribe, DEFINE_STRING, place->in_kernel ? "[kernel]" : "[unknown]");

    const char *slash = strrchr(place->dso->path, '/');
    const char *file = slash ? slash + 1 : place->dso->path;

    snprintf(name, sizeof(name), "%.255s+0x%" PRIx64, place->dso->kind == DSO_JIT ? "[jit]" : file,
             place->offset);
    return scribe_string(scribe, DEFINE_STRING, name);
}

static uint32_t scribe_frame(struct scribe *scribe, const struct frame *frame) {
    scribe_define(scribe, &(struct definition){
                              .kind = DEFINE_FRAME,
                              .id = ++scribe->frame_count,
                              .frame = *frame,
                          });
    return scribe->frame_count;
}

/* The length of names is the target's choice, and was not known when the page was admitted. */
static bool scribe_can_afford_names(struct scribe *scribe, const struct frame_query *query) {
    uint64_t bytes = scribe->block.size;

    for (size_t i = 0; i < query->function_count; i++) {
        const struct function_name *function = &query->functions[i];
        const char *texts[] = {function->name, function->symbol, function->file};

        for (size_t j = 0; j < COUNT_OF(texts); j++)
            bytes += texts[j] ? strnlen(texts[j], SCRIBE_STRING_MAX) : 0;
    }
    if (quota_room(scribe->charge.quota) >= bytes)
        return true;
    warnings_add(
        scribe->warnings, "namesOverQuota",
        "Some frames are left without names, because the quota on stored bytes is used up.");
    return false;
}

static struct frame_facts scribe_place(struct scribe *scribe, const struct place *place,
                                       const struct frame_query *query) {
    enum definition_kind secrecy = place->in_kernel ? DEFINE_KERNEL_STRING : DEFINE_STRING;
    const char *path = place->dso ? place->dso->path : NULL;
    struct frame_facts facts = {.in_kernel = place->in_kernel};
    size_t functions = query->function_count;
    struct frame frame = {
        .kind = place_kind(place),
        .module = query->kernel_module
                      ? scribe_string(scribe, secrecy, query->kernel_module)
                      : scribe_string(scribe, DEFINE_STRING, place->in_kernel ? "[kernel]" : path),
        .offset = place->offset,
        .address = place->address,
        .file_address = query->file_address,
        .symbol_start = query->symbol_start,
        .symbol_size = query->symbol_size,
    };

    frame.build_id = scribe_string(scribe, secrecy, query->build_id);
    if (!functions || !scribe_can_afford_names(scribe, query)) {
        frame.name = scribe_raw_name(scribe, place);
        facts.id = scribe_frame(scribe, &frame);
        return facts;
    }
    while (functions-- > 0) {
        const struct function_name *function = &query->functions[functions];

        frame.named = facts.named = function->name;
        frame.name = function->name ? scribe_string(scribe, secrecy, function->name)
                                    : scribe_raw_name(scribe, place);
        frame.symbol = scribe_string(scribe, secrecy, function->symbol);
        frame.file = scribe_string(scribe, secrecy, function->file);
        frame.line = function->line;
        frame.inlined_in = facts.id;
        facts.id = scribe_frame(scribe, &frame);
    }
    return facts;
}

static int scribe_places(struct scribe *scribe, const struct page *page, bool naming) {
    static const struct frame_query unasked;
    CLEANUP(arena_deinit) struct arena arena = {0};
    size_t count = 0;

    if (!page->places.count)
        return 0;

    struct frame_query *queries = arena_alloc(&arena, page->places.count, sizeof(*queries));

    if (!queries || array_reserve(&scribe->places, page->places.count) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (place, &page->places)
        if (place->dso)
            queries[count++] = (struct frame_query){
                .dso = place->dso,
                .offset = place->offset,
                .return_address = place->is_return,
            };
    if (naming && count)
        resolver_name(scribe->resolver, queries, count, scribe->options->lines, &arena);
    ARRAY_FOREACH (place, &page->places)
        scribe->places.items[scribe->places.count++] =
            scribe_place(scribe, place, place->dso ? queries++ : &unasked);
    return 0;
}

static int scribe_stacks(struct scribe *scribe, const struct page *page) {
    if (array_reserve(&scribe->stacks, page->nodes.count) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (node, &page->nodes) {
        const struct frame_facts *frame = &scribe->places.items[node->frame - 1];
        struct stack_facts facts = {0};

        if (node->caller)
            facts = scribe->stacks.items[node->caller - 1];
        facts.depth++;
        facts.named = (uint16_t)(facts.named + frame->named);
        facts.has_user_frames |= !frame->in_kernel;
        scribe->stacks.items[scribe->stacks.count++] = facts;
        scribe_define(scribe, &(struct definition){
                                  .kind = DEFINE_STACK,
                                  .id = (uint32_t)scribe->stacks.count,
                                  .stack = {frame->id, node->caller},
                              });
    }
    return 0;
}

static void scribe_tasks(struct scribe *scribe, const struct page *page) {
    ARRAY_FOREACH (identity, &page->tasks) {
        struct definition definition = {.kind = DEFINE_TASK, .id = ++scribe->task_count};

        definition.task.identity = *identity;
        definition.task.comm = scribe_string(scribe, DEFINE_STRING, identity->comm);
        if (identity->cgroup >= 0)
            definition.task.cgroup = scribe_string(
                scribe, DEFINE_STRING, scribe->target->cgroups.items[identity->cgroup].name);
        scribe_define(scribe, &definition);
    }
}

static void scribe_renumber_branches(const struct scribe *scribe, struct page *page) {
    ARRAY_FOREACH (slot, &page->place_slots) {
        uint32_t ends[2];

        memcpy(ends, page->rows.data + *slot, sizeof(ends));
        for (size_t i = 0; i < COUNT_OF(ends); i++)
            ends[i] = ends[i] ? scribe->places.items[ends[i] - 1].id : 0;
        memcpy(page->rows.data + *slot, ends, sizeof(ends));
    }
}

static struct totals scribe_tally(const struct scribe *scribe, const struct page *page) {
    struct totals totals = {.samples = page->stacks.count, .switches = page->switches};

    ARRAY_FOREACH (stack, &page->stacks) {
        uint32_t id = *stack & ~PAGE_STACK_CUT;

        if (!id)
            continue;

        const struct stack_facts *facts = &scribe->stacks.items[id - 1];

        totals.frames += facts->depth;
        totals.named_frames += facts->named;
        if (facts->has_user_frames && scribe->options->unwinding != UNWINDING_NONE) {
            totals.stacks++;
            totals.whole_stacks += !(*stack & PAGE_STACK_CUT);
        }
    }
    return totals;
}

static int scribe_store(struct scribe *scribe, struct page *page, bool naming) {
    if (scribe->broken || scribe_places(scribe, page, naming) < 0 ||
        scribe_stacks(scribe, page) < 0)
        scribe->broken = true;
    scribe_tasks(scribe, page);
    scribe_flush(scribe);
    if (scribe->broken)
        return -ENOMEM;
    if (!page->rows.size)
        return 0;
    scribe_renumber_branches(scribe, page);

    struct totals totals = scribe_tally(scribe, page);
    struct block block = {
        .time = clock_now_ns(),
        .samples = totals.samples,
        .size = (uint32_t)page->rows.size,
        .generation = page->generation,
    };

    charge_deinit(&page->charge);
    return store_append(scribe->store, block, page->rows.data, &totals);
}

void scribe_commit(struct scribe *scribe, struct page *page, bool naming) {
    if (page->generation != scribe->generation)
        scribe_begin_generation(scribe, page->generation);
    if (scribe_store(scribe, page, naming) >= 0)
        return;
    store_account(scribe->store, &(struct totals){.dropped = page->stacks.count}, 0);
    warnings_add(scribe->warnings, "outOfMemory",
                 "The daemon ran out of memory and dropped samples. Reset the session to go on.");
}
