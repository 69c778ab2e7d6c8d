#include "lib/record/store_writer.h"

#include "lib/base/clock.h"

#include <inttypes.h>
#include <stdio.h>

#define ENTRIES_BLOCK_BYTES (48 * KIB)

void store_writer_init(struct store_writer *writer, const struct sampler_config *config) {
    *writer = (struct store_writer){.config = config, .charge.quota = config->quotas->stored_bytes};
}

static void store_writer_begin_generation(struct store_writer *writer, uint32_t generation) {
    intern_deinit(&writer->strings);
    array_deinit(&writer->locations);
    array_deinit(&writer->stacks);
    buffer_clear(&writer->entries);
    writer->frame_count = writer->task_count = 0;
    writer->failed = false;
    writer->generation = generation;
}

void store_writer_deinit(struct store_writer *writer) {
    store_writer_begin_generation(writer, 0);
    buffer_deinit(&writer->entries);
    buffer_deinit(&writer->text);
    charge_deinit(&writer->charge);
}

static void store_writer_flush(struct store_writer *writer) {
    if (!writer->failed && (writer->entries.size || writer->entries.failed))
        writer->failed =
            store_append_entries(writer->config->store, writer->generation, &writer->entries) < 0;
    buffer_clear(&writer->entries);
    charge_force(&writer->charge, intern_footprint(&writer->strings) +
                                      writer->locations.capacity * sizeof(struct location_info) +
                                      writer->stacks.capacity * sizeof(struct stack_info));
}

static void store_writer_add_entry(struct store_writer *writer, const struct table_entry *entry) {
    table_entry_write(&writer->entries, entry);
    if (writer->entries.size >= ENTRIES_BLOCK_BYTES)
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
    buffer_append(&writer->text, text, MIN(strlen(text), RESOLVER_STRING_MAX));

    uint32_t id = writer->text.failed
                      ? 0
                      : intern_add(&writer->strings, writer->text.data, writer->text.size);

    writer->failed |= !id;
    if (id > known)
        store_writer_add_entry(writer, &(struct table_entry){
                                           .kind = kind,
                                           .id = id,
                                           .string = intern_get(&writer->strings, id)->bytes + 1,
                                       });
    return id;
}

static enum kperf_frame_kind location_kind(const struct location *location) {
    if (location->in_kernel)
        return KPERF_FRAME_KERNEL;
    if (!location->dso)
        return KPERF_FRAME_UNKNOWN;
    if (location->dso->kind == DSO_RUNTIME)
        return KPERF_FRAME_RUNTIME;
    return location->dso->kind == DSO_JIT ? KPERF_FRAME_JIT : KPERF_FRAME_USER;
}

/*
 * Only an offset in a file is put in a name: any other may be an address that must be hidden. It is
 * that of the function's start where that is known, so that all its samples have one name.
 */
static uint32_t store_writer_raw_name(struct store_writer *writer, const struct location *location,
                                      const struct frame_query *query) {
    uint64_t inside = query->symbol_size && !query->function_count
                          ? query->file_address - query->symbol_start
                          : 0;
    char name[320];

    if (location->in_kernel || !location->dso)
        return store_writer_string(writer, ENTRY_STRING,
                                   location->in_kernel ? "[kernel]" : "[unknown]");
    if (location->dso->kind == DSO_RUNTIME)
        return store_writer_string(writer, ENTRY_STRING, location->dso->path);

    const char *slash = strrchr(location->dso->path, '/');
    const char *file = slash ? slash + 1 : location->dso->path;

    snprintf(name, sizeof(name), "%.255s+0x%" PRIx64,
             location->dso->kind == DSO_JIT ? "[jit]" : file, location->offset - inside);
    return store_writer_string(writer, ENTRY_STRING, name);
}

static uint32_t store_writer_frame(struct store_writer *writer, const struct frame *frame) {
    store_writer_add_entry(writer, &(struct table_entry){
                                       .kind = ENTRY_FRAME,
                                       .id = ++writer->frame_count,
                                       .frame = *frame,
                                   });
    return writer->frame_count;
}

/* The length of names is the target's choice, and was not known when the block was charged. */
static bool store_writer_can_store_names(struct store_writer *writer,
                                         const struct frame_query *query) {
    uint64_t bytes = writer->entries.size;

    for (size_t i = 0; i < query->function_count; i++) {
        const struct function_name *function = &query->functions[i];
        const char *texts[] = {function->name, function->symbol, function->file};

        for (size_t j = 0; j < COUNT_OF(texts); j++)
            bytes += texts[j] ? strnlen(texts[j], RESOLVER_STRING_MAX) : 0;
    }
    if (quota_room(writer->charge.quota) >= bytes)
        return true;
    warnings_add(
        writer->config->warnings, "namesOverQuota",
        "Some frames are left without names, because the quota on stored bytes is used up.");
    return false;
}

/* All of a KVM guest's code is one frame for each mode, under perf's names. */
static struct location_info store_writer_guest(struct store_writer *writer, bool user) {
    uint32_t name = store_writer_string(writer, ENTRY_STRING, user ? "[guest]" : "[guest.kernel]");
    struct frame frame = {.kind = KPERF_FRAME_UNKNOWN, .name = name, .module = name};

    return (struct location_info){
        .id = store_writer_frame(writer, &frame), .named = true, .in_kernel = true};
}

static struct location_info store_writer_location(struct store_writer *writer,
                                                  const struct location *location,
                                                  const struct frame_query *query) {
    if (location->in_kernel && !location->dso && location->offset)
        return store_writer_guest(writer, location->offset == PERF_CONTEXT_GUEST_USER);

    enum table_entry_kind string_kind = location->in_kernel ? ENTRY_KERNEL_STRING : ENTRY_STRING;
    const char *path = location->dso ? location->dso->path : NULL;
    struct location_info info = {.in_kernel = location->in_kernel};
    size_t functions = query->function_count;
    struct frame frame = {
        .kind = location_kind(location),
        .module = query->kernel_module
                      ? store_writer_string(writer, string_kind, query->kernel_module)
                      : store_writer_string(writer, ENTRY_STRING,
                                            location->in_kernel ? "[kernel]" : path),
        .offset = location->offset,
        .address = location->address,
        .file_address = query->file_address,
        .symbol_start = query->symbol_start,
        .symbol_size = query->symbol_size,
    };

    if (frame.kind == KPERF_FRAME_RUNTIME)
        frame.offset = 0;
    info.module = frame.module;
    info.kind = (uint8_t)frame.kind;
    frame.build_id = store_writer_string(writer, string_kind, query->build_id);
    if (!functions || !store_writer_can_store_names(writer, query)) {
        frame.name = store_writer_raw_name(writer, location, query);
        info.id = store_writer_frame(writer, &frame);
        return info;
    }
    while (functions-- > 0) {
        const struct function_name *function = &query->functions[functions];

        frame.named = info.named = function->name;
        frame.name = function->name ? store_writer_string(writer, string_kind, function->name)
                                    : store_writer_raw_name(writer, location, query);
        frame.symbol = store_writer_string(writer, string_kind, function->symbol);
        frame.file = store_writer_string(writer, string_kind, function->file);
        frame.line = function->line;
        frame.first_line = function->first_line;
        frame.inlined_in = info.id;
        info.id = store_writer_frame(writer, &frame);
    }
    return info;
}

static int store_writer_locations(struct store_writer *writer, const struct sample_block *block,
                                  bool symbolize) {
    static const struct frame_query no_query;
    CLEANUP(arena_deinit) struct arena arena = {0};
    size_t count = 0;

    if (!block->locations.count)
        return 0;

    struct frame_query *queries = arena_alloc(&arena, block->locations.count, sizeof(*queries));

    if (!queries || array_reserve(&writer->locations, block->locations.count) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (location, &block->locations)
        if (location->dso)
            queries[count++] = (struct frame_query){
                .dso = location->dso,
                .offset = location->offset,
                .return_address = location->is_return,
                .time = location->time,
            };
    if (symbolize && count)
        resolver_name(writer->config->resolver, queries, count, writer->config->options->lines,
                      &arena);
    ARRAY_FOREACH (location, &block->locations)
        writer->locations.items[writer->locations.count++] =
            store_writer_location(writer, location, location->dso ? queries++ : &no_query);
    return 0;
}

static int store_writer_stacks(struct store_writer *writer, const struct sample_block *block) {
    if (array_reserve(&writer->stacks, block->nodes.count) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (node, &block->nodes) {
        const struct location_info *frame = &writer->locations.items[node->frame - 1];
        struct stack_info info = {.outermost = node->frame};

        if (node->caller)
            info = writer->stacks.items[node->caller - 1];
        info.depth++;
        info.unnamed = frame->named ? info.unnamed : node->frame;
        info.named = (uint16_t)(info.named + frame->named);
        info.has_user_frames |= !frame->in_kernel;
        writer->stacks.items[writer->stacks.count++] = info;
        store_writer_add_entry(writer, &(struct table_entry){
                                           .kind = ENTRY_STACK,
                                           .id = (uint32_t)writer->stacks.count,
                                           .stack = {frame->id, node->caller},
                                       });
    }
    return 0;
}

static void store_writer_tasks(struct store_writer *writer, const struct sample_block *block) {
    ARRAY_FOREACH (identity, &block->tasks) {
        struct table_entry entry = {.kind = ENTRY_TASK, .id = ++writer->task_count};

        entry.identity = *identity;
        entry.task.comm = store_writer_string(writer, ENTRY_STRING, identity->comm);
        if (identity->cgroup >= 0)
            entry.task.cgroup = store_writer_string(
                writer, ENTRY_STRING, writer->config->target->cgroups.items[identity->cgroup].name);
        store_writer_add_entry(writer, &entry);
    }
}

static void store_writer_renumber_branches(const struct store_writer *writer,
                                           struct sample_block *block) {
    ARRAY_FOREACH (slot, &block->location_slots) {
        uint32_t ends[2];

        memcpy(ends, block->rows.data + *slot, sizeof(ends));
        for (size_t i = 0; i < COUNT_OF(ends); i++)
            ends[i] = ends[i] ? writer->locations.items[ends[i] - 1].id : 0;
        memcpy(block->rows.data + *slot, ends, sizeof(ends));
    }
}

/* Samples in a row that have the same fault, so that it is looked up once. */
struct fault_run {
    unsigned cause;
    struct location_info where;
    uint64_t count;
};

static void fault_run_end(const struct store_writer *writer, struct fault_run *run) {
    if (run->count)
        stack_faults_add(
            writer->config->faults, run->cause, run->where.kind,
            run->where.module ? intern_get(&writer->strings, run->where.module)->bytes + 1 : NULL,
            run->count);
    run->count = 0;
}

static void fault_run_add(const struct store_writer *writer, struct fault_run *run, unsigned cause,
                          uint32_t location, uint64_t count) {
    const struct location_info *where = &writer->locations.items[location - 1];

    if (run->cause != cause || run->where.module != where->module)
        fault_run_end(writer, run);
    *run = (struct fault_run){cause, *where, run->count + count};
}

static struct kperf_summary store_writer_totals(const struct store_writer *writer,
                                                const struct sample_block *block) {
    struct kperf_summary totals = {.samples = block->stacks.count, .switches = block->switches};
    struct fault_run cut = {0}, unnamed = {0};

    ARRAY_FOREACH (stack, &block->stacks) {
        uint32_t id = *stack & ~STACK_TRUNCATED;

        if (!id)
            continue;

        const struct stack_info *info = &writer->stacks.items[id - 1];

        totals.frames += info->depth;
        totals.named_frames += info->named;
        if (info->unnamed)
            fault_run_add(writer, &unnamed, FAULT_UNNAMED, info->unnamed,
                          (uint64_t)(info->depth - info->named));
        if (*stack & STACK_TRUNCATED)
            fault_run_add(writer, &cut, (*stack >> STACK_CUT_SHIFT) - 1, info->outermost, 1);
        if (info->has_user_frames && writer->config->options->call_graph != KPERF_CALL_GRAPH_NONE) {
            totals.stacks++;
            totals.whole_stacks += !(*stack & STACK_TRUNCATED);
        }
    }
    fault_run_end(writer, &cut);
    fault_run_end(writer, &unnamed);
    return totals;
}

static int store_writer_store(struct store_writer *writer, struct sample_block *block,
                              bool symbolize) {
    if (writer->failed || store_writer_locations(writer, block, symbolize) < 0 ||
        store_writer_stacks(writer, block) < 0)
        writer->failed = true;
    store_writer_tasks(writer, block);
    store_writer_flush(writer);
    if (writer->failed)
        return -ENOMEM;
    if (!block->rows.size)
        return 0;
    store_writer_renumber_branches(writer, block);

    struct kperf_summary totals = store_writer_totals(writer, block);
    struct log_block header = {
        .time = clock_now_ns(),
        .samples = totals.samples,
        .size = (uint32_t)block->rows.size,
        .generation = block->generation,
    };

    charge_deinit(&block->charge);
    return store_append(writer->config->store, header, block->rows.data, &totals);
}

void store_writer_commit(struct store_writer *writer, struct sample_block *block, bool symbolize) {
    if (block->generation != writer->generation)
        store_writer_begin_generation(writer, block->generation);
    if (store_writer_store(writer, block, symbolize) >= 0)
        return;
    store_account(writer->config->store, &(struct kperf_summary){.dropped = block->stacks.count},
                  0);
    warnings_add(writer->config->warnings, "outOfMemory",
                 "The daemon ran out of memory and dropped samples. Reset the session to go on.");
}
