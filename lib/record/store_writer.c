#include "lib/record/store_writer.h"

#include "lib/base/clock.h"

#include <inttypes.h>
#include <stdio.h>

#define DEFINITIONS_BLOCK_BYTES (48 * KIB)

void store_writer_init(struct store_writer *writer, struct store *store, struct resolver *resolver,
                       const struct sampling_options *options, const struct target *target,
                       struct warnings *warnings, struct quota *stored_bytes) {
    *writer = (struct store_writer){
        .store = store,
        .resolver = resolver,
        .options = options,
        .target = target,
        .warnings = warnings,
        .charge.quota = stored_bytes,
    };
}

static void store_writer_begin_generation(struct store_writer *writer, uint32_t generation) {
    intern_deinit(&writer->strings);
    array_deinit(&writer->places);
    array_deinit(&writer->stacks);
    buffer_clear(&writer->block);
    writer->frame_count = writer->task_count = 0;
    writer->broken = false;
    writer->generation = generation;
}

void store_writer_deinit(struct store_writer *writer) {
    store_writer_begin_generation(writer, 0);
    buffer_deinit(&writer->block);
    buffer_deinit(&writer->text);
    charge_deinit(&writer->charge);
}

static void store_writer_flush(struct store_writer *writer) {
    if (!writer->broken && (writer->block.size || writer->block.failed))
        writer->broken = store_define(writer->store, writer->generation, &writer->block) < 0;
    buffer_clear(&writer->block);
    charge_force(&writer->charge, intern_footprint(&writer->strings) +
                                      writer->places.capacity * sizeof(struct frame_facts) +
                                      writer->stacks.capacity * sizeof(struct stack_facts));
}

static void store_writer_define(struct store_writer *writer, const struct table_entry *entry) {
    table_entry_write(&writer->block, entry);
    if (writer->block.size >= DEFINITIONS_BLOCK_BYTES)
        store_writer_flush(writer);
}

/* The id of `text`, which is defined if it is new; 0 for NULL. */
static uint32_t store_writer_string(struct store_writer *writer, enum table_entry_kind kind,
                                    const char *text) {
    size_t known = writer->strings.entries.count;

    if (!text)
        return 0;
    buffer_clear(&writer->text);
    buffer_byte(&writer->text, (uint8_t)kind);
    buffer_append(&writer->text, text, strnlen(text, STORE_WRITER_STRING_MAX));

    uint32_t id = writer->text.failed
                      ? 0
                      : intern_add(&writer->strings, writer->text.data, writer->text.size);

    writer->broken |= !id;
    if (id > known)
        store_writer_define(writer, &(struct table_entry){
                                        .kind = kind,
                                        .id = id,
                                        .string = intern_get(&writer->strings, id)->bytes + 1,
                                    });
    return id;
}

static enum kperf_frame_kind place_kind(const struct place *place) {
    if (place->in_kernel)
        return KPERF_FRAME_KERNEL;
    if (!place->dso)
        return KPERF_FRAME_UNKNOWN;
    return place->dso->kind == DSO_JIT ? KPERF_FRAME_JIT : KPERF_FRAME_USER;
}

/* Only an offset in a file is ever spelt out: any other may be an address that must be hidden. */
static uint32_t store_writer_raw_name(struct store_writer *writer, const struct place *place) {
    char name[320];

    if (place->in_kernel || !place->dso)
        return store_writer_string(writer, ENTRY_STRING,
                                   place->in_kernel ? "[kernel]" : "[unknown]");

    const char *slash = strrchr(place->dso->path, '/');
    const char *file = slash ? slash + 1 : place->dso->path;

    snprintf(name, sizeof(name), "%.255s+0x%" PRIx64, place->dso->kind == DSO_JIT ? "[jit]" : file,
             place->offset);
    return store_writer_string(writer, ENTRY_STRING, name);
}

static uint32_t store_writer_frame(struct store_writer *writer, const struct frame *frame) {
    store_writer_define(writer, &(struct table_entry){
                                    .kind = ENTRY_FRAME,
                                    .id = ++writer->frame_count,
                                    .frame = *frame,
                                });
    return writer->frame_count;
}

/* The length of names is the target's choice, and was not known when the page was admitted. */
static bool store_writer_can_afford_names(struct store_writer *writer,
                                          const struct frame_query *query) {
    uint64_t bytes = writer->block.size;

    for (size_t i = 0; i < query->function_count; i++) {
        const struct function_name *function = &query->functions[i];
        const char *texts[] = {function->name, function->symbol, function->file};

        for (size_t j = 0; j < COUNT_OF(texts); j++)
            bytes += texts[j] ? strnlen(texts[j], STORE_WRITER_STRING_MAX) : 0;
    }
    if (quota_room(writer->charge.quota) >= bytes)
        return true;
    warnings_add(
        writer->warnings, "namesOverQuota",
        "Some frames are left without names, because the quota on stored bytes is used up.");
    return false;
}

static struct frame_facts store_writer_place(struct store_writer *writer, const struct place *place,
                                             const struct frame_query *query) {
    enum table_entry_kind secrecy = place->in_kernel ? ENTRY_KERNEL_STRING : ENTRY_STRING;
    const char *path = place->dso ? place->dso->path : NULL;
    struct frame_facts facts = {.in_kernel = place->in_kernel};
    size_t functions = query->function_count;
    struct frame frame = {
        .kind = place_kind(place),
        .module = query->kernel_module ? store_writer_string(writer, secrecy, query->kernel_module)
                                       : store_writer_string(writer, ENTRY_STRING,
                                                             place->in_kernel ? "[kernel]" : path),
        .offset = place->offset,
        .address = place->address,
        .file_address = query->file_address,
        .symbol_start = query->symbol_start,
        .symbol_size = query->symbol_size,
    };

    frame.build_id = store_writer_string(writer, secrecy, query->build_id);
    if (!functions || !store_writer_can_afford_names(writer, query)) {
        frame.name = store_writer_raw_name(writer, place);
        facts.id = store_writer_frame(writer, &frame);
        return facts;
    }
    while (functions-- > 0) {
        const struct function_name *function = &query->functions[functions];

        frame.named = facts.named = function->name;
        frame.name = function->name ? store_writer_string(writer, secrecy, function->name)
                                    : store_writer_raw_name(writer, place);
        frame.symbol = store_writer_string(writer, secrecy, function->symbol);
        frame.file = store_writer_string(writer, secrecy, function->file);
        frame.line = function->line;
        frame.inlined_in = facts.id;
        facts.id = store_writer_frame(writer, &frame);
    }
    return facts;
}

static int store_writer_places(struct store_writer *writer, const struct sample_block *page,
                               bool naming) {
    static const struct frame_query unasked;
    CLEANUP(arena_deinit) struct arena arena = {0};
    size_t count = 0;

    if (!page->places.count)
        return 0;

    struct frame_query *queries = arena_alloc(&arena, page->places.count, sizeof(*queries));

    if (!queries || array_reserve(&writer->places, page->places.count) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (place, &page->places)
        if (place->dso)
            queries[count++] = (struct frame_query){
                .dso = place->dso,
                .offset = place->offset,
                .return_address = place->is_return,
            };
    if (naming && count)
        resolver_name(writer->resolver, queries, count, writer->options->lines, &arena);
    ARRAY_FOREACH (place, &page->places)
        writer->places.items[writer->places.count++] =
            store_writer_place(writer, place, place->dso ? queries++ : &unasked);
    return 0;
}

static int store_writer_stacks(struct store_writer *writer, const struct sample_block *page) {
    if (array_reserve(&writer->stacks, page->nodes.count) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (node, &page->nodes) {
        const struct frame_facts *frame = &writer->places.items[node->frame - 1];
        struct stack_facts facts = {0};

        if (node->caller)
            facts = writer->stacks.items[node->caller - 1];
        facts.depth++;
        facts.named = (uint16_t)(facts.named + frame->named);
        facts.has_user_frames |= !frame->in_kernel;
        writer->stacks.items[writer->stacks.count++] = facts;
        store_writer_define(writer, &(struct table_entry){
                                        .kind = ENTRY_STACK,
                                        .id = (uint32_t)writer->stacks.count,
                                        .stack = {frame->id, node->caller},
                                    });
    }
    return 0;
}

static void store_writer_tasks(struct store_writer *writer, const struct sample_block *page) {
    ARRAY_FOREACH (identity, &page->tasks) {
        struct table_entry entry = {.kind = ENTRY_TASK, .id = ++writer->task_count};

        entry.identity = *identity;
        entry.task.comm = store_writer_string(writer, ENTRY_STRING, identity->comm);
        if (identity->cgroup >= 0)
            entry.task.cgroup = store_writer_string(
                writer, ENTRY_STRING, writer->target->cgroups.items[identity->cgroup].name);
        store_writer_define(writer, &entry);
    }
}

static void store_writer_renumber_branches(const struct store_writer *writer,
                                           struct sample_block *page) {
    ARRAY_FOREACH (slot, &page->place_slots) {
        uint32_t ends[2];

        memcpy(ends, page->rows.data + *slot, sizeof(ends));
        for (size_t i = 0; i < COUNT_OF(ends); i++)
            ends[i] = ends[i] ? writer->places.items[ends[i] - 1].id : 0;
        memcpy(page->rows.data + *slot, ends, sizeof(ends));
    }
}

static struct kperf_summary store_writer_tally(const struct store_writer *writer,
                                               const struct sample_block *page) {
    struct kperf_summary totals = {.samples = page->stacks.count, .switches = page->switches};

    ARRAY_FOREACH (stack, &page->stacks) {
        uint32_t id = *stack & ~STACK_TRUNCATED;

        if (!id)
            continue;

        const struct stack_facts *facts = &writer->stacks.items[id - 1];

        totals.frames += facts->depth;
        totals.named_frames += facts->named;
        if (facts->has_user_frames && writer->options->call_graph != KPERF_CALL_GRAPH_NONE) {
            totals.stacks++;
            totals.whole_stacks += !(*stack & STACK_TRUNCATED);
        }
    }
    return totals;
}

static int store_writer_store(struct store_writer *writer, struct sample_block *page, bool naming) {
    if (writer->broken || store_writer_places(writer, page, naming) < 0 ||
        store_writer_stacks(writer, page) < 0)
        writer->broken = true;
    store_writer_tasks(writer, page);
    store_writer_flush(writer);
    if (writer->broken)
        return -ENOMEM;
    if (!page->rows.size)
        return 0;
    store_writer_renumber_branches(writer, page);

    struct kperf_summary totals = store_writer_tally(writer, page);
    struct log_block block = {
        .time = clock_now_ns(),
        .samples = totals.samples,
        .size = (uint32_t)page->rows.size,
        .generation = page->generation,
    };

    charge_deinit(&page->charge);
    return store_append(writer->store, block, page->rows.data, &totals);
}

void store_writer_commit(struct store_writer *writer, struct sample_block *page, bool naming) {
    if (page->generation != writer->generation)
        store_writer_begin_generation(writer, page->generation);
    if (store_writer_store(writer, page, naming) >= 0)
        return;
    store_account(writer->store, &(struct kperf_summary){.dropped = page->stacks.count}, 0);
    warnings_add(writer->warnings, "outOfMemory",
                 "The daemon ran out of memory and dropped samples. Reset the session to go on.");
}
