#include "lib/record/sample_encoder.h"

#define BLOCK_WEIGHT_MAX (32 * KIB)
#define CHARGE_STEP (2 * KIB)
#define BRANCH_BYTES_MAX 36
#define SPE_BYTES_MAX 128
/* While rows are being discarded, a new generation begins when the stack table reaches this. */
#define GENERATION_WEIGHT (2 * MIB)
/* Smaller tables are not worth giving up for the quota that they take. */
#define SMALL_TABLES_BYTES (128 * KIB)

void sample_block_free(struct sample_block *block) {
    if (!block)
        return;
    ARRAY_FOREACH (location, &block->locations)
        if (location->dso)
            dso_unref(location->dso);
    array_deinit(&block->locations);
    array_deinit(&block->nodes);
    array_deinit(&block->tasks);
    buffer_deinit(&block->rows);
    array_deinit(&block->location_slots);
    array_deinit(&block->stacks);
    charge_deinit(&block->charge);
    free(block);
}

void sample_encoder_init(struct sample_encoder *encoder, const struct sampler_config *config,
                         struct dso *kernel, size_t chain_limit) {
    const struct sampling_options *options = config->options;
    struct quota *quota = config->quotas->stored_bytes;
    uint64_t room = options->retention.bytes ?: UINT64_MAX;

    if (quota)
        room = MIN(room, atomic_load(&quota->limit));
    *encoder = (struct sample_encoder){
        .store = config->store,
        .retention = options->retention,
        .stack_table_charge.quota = quota,
        .generation = store_status(config->store).generation + 1,
        .weight_limit = MAX(MIN(BLOCK_WEIGHT_MAX, room / 16), KIB),
    };
    stack_table_init(&encoder->stack_table, kernel,
                     options->call_graph == KPERF_CALL_GRAPH_NONE ? 0 : chain_limit);
}

void sample_encoder_deinit(struct sample_encoder *encoder) {
    sample_block_free(TAKE_PTR(encoder->block));
    stack_table_clear(&encoder->stack_table);
    charge_deinit(&encoder->stack_table_charge);
    buffer_deinit(&encoder->detail);
}

static bool sample_encoder_has_quota(const struct sample_encoder *encoder, uint64_t bytes) {
    const struct quota *quota = encoder->stack_table_charge.quota;

    return quota_room(quota) >= bytes + store_headroom(quota);
}

/*
 * The tables that find an entry take many times what the store needs for it. When they could not
 * double again, a new generation frees them, before any sample has to be dropped.
 */
static void sample_encoder_check_tables(struct sample_encoder *encoder) {
    uint64_t bytes = encoder->stack_table_charge.amount;

    encoder->tables_too_large = bytes > SMALL_TABLES_BYTES &&
                                !sample_encoder_has_quota(encoder, bytes + SMALL_TABLES_BYTES);
}

/* Reserves quota and memory for a row of this size in the current block, which it may create. */
static int sample_encoder_reserve(struct sample_encoder *encoder, size_t bytes) {
    struct sample_block *block = encoder->block;

    if (UNLIKELY(!block || block->charge.amount < encoder->weight + bytes)) {
        sample_encoder_check_tables(encoder);
        if (!sample_encoder_has_quota(encoder, bytes + CHARGE_STEP))
            return -EDQUOT;
        if (!block) {
            block = encoder->block = calloc(1, sizeof(*block));
            if (!block)
                return -ENOMEM;
            block->generation = encoder->generation;
            block->charge.quota = encoder->stack_table_charge.quota;
        }
        if (charge_set(&block->charge, encoder->weight + bytes + CHARGE_STEP, NULL) < 0)
            return -EDQUOT;
    }
    if (!buffer_reserve(&block->rows, bytes)) {
        block->rows.failed = false;
        return -ENOMEM;
    }
    return array_reserve(&block->stacks, 1);
}

static int sample_encoder_add_branches(struct sample_encoder *encoder,
                                       const struct raw_sample *raw) {
    struct sample_block *block = encoder->block;

    if (array_reserve(&block->location_slots, raw->sample.branch_count) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < raw->sample.branch_count; i++) {
        const struct perf_branch_entry *entry = &raw->sample.branches[i];
        struct branch branch = {
            .from_address = entry->from,
            .to_address = entry->to,
            .cycles = entry->cycles,
            .mispredicted = entry->mispred,
            .predicted = entry->predicted,
        };

        if (branch.from_address &&
            stack_table_add_location(&encoder->stack_table, block, raw->maps, branch.from_address,
                                     false, &branch.from) < 0)
            return -ENOMEM;
        if (branch.to_address && stack_table_add_location(&encoder->stack_table, block, raw->maps,
                                                          branch.to_address, false, &branch.to) < 0)
            return -ENOMEM;
        block->location_slots.items[block->location_slots.count + i] =
            (uint32_t)detail_write_branch(&encoder->detail, &branch);
    }
    return 0;
}

/* The slow path, for a sample that may need new table entries. */
static int sample_encoder_intern(struct sample_encoder *encoder, const struct raw_sample *raw,
                                 const struct unwind_query *unwound,
                                 const struct task_identity *identity, uint64_t key,
                                 struct sample *row) {
    struct stack_table *stack_table = &encoder->stack_table;
    size_t weight = stack_table->weight;

    /* Its tables grow by doubling, and one that has doubled cannot be refused. */
    if (!sample_encoder_has_quota(encoder, encoder->stack_table_charge.amount / 2 + CHARGE_STEP)) {
        encoder->over_quota = true;
        sample_encoder_check_tables(encoder);
        return -EDQUOT;
    }

    bool failed =
        (!row->task &&
         stack_table_add_task(stack_table, encoder->block, identity, &row->task) < 0) ||
        (raw->has_stack && !row->stack &&
         stack_table_add_stack(stack_table, encoder->block, key, raw, unwound, &row->stack) < 0) ||
        sample_encoder_add_branches(encoder, raw) < 0;

    /* Entries that were added before a failure stay, and are charged. */
    charge_force(&encoder->stack_table_charge, stack_table_footprint(stack_table));
    charge_force(&encoder->block->charge,
                 encoder->block->charge.amount + stack_table->weight - weight);
    encoder->weight += stack_table->weight - weight;
    sample_encoder_check_tables(encoder);
    return failed ? -ENOMEM : 0;
}

static void sample_encoder_append(struct sample_encoder *encoder, const struct raw_sample *raw,
                                  struct sample *row) {
    struct sample_block *block = encoder->block;
    size_t size = block->rows.size;

    if (sample_kind_is_switch(row->kind))
        block->switches++;
    else
        block->stacks.items[block->stacks.count++] = row->stack;
    row->truncated = row->stack & STACK_TRUNCATED;
    row->stack &= ~STACK_TRUNCATED;
    row_write(&block->rows, &encoder->previous, row, encoder->detail.data, encoder->detail.size);
    for (size_t i = 0; i < raw->sample.branch_count; i++)
        block->location_slots.items[block->location_slots.count++] +=
            (uint32_t)(block->rows.size - encoder->detail.size);
    /* Trailing zeros are not stored, but a reader has to expand them. */
    encoder->weight += MAX(block->rows.size - size, raw->sample.raw_size / 2);
}

bool sample_encoder_add(struct sample_encoder *encoder, const struct raw_sample *raw,
                        const struct unwind_query *unwound) {
    const struct perf_sample *sample = &raw->sample;
    bool aggregate = encoder->retention.aggregate;
    uint64_t hash =
        unwound ? stack_table_hash_unwound(&encoder->stack_table, raw, unwound) : raw->chain_hash;
    uint64_t key = stack_table_key(&encoder->stack_table, raw, hash, sample->ip);
    const struct task_identity *identity = &raw->identity;
    struct task_identity merged_task;

    if (aggregate) {
        merged_task = *identity;
        merged_task.pid = merged_task.tid = 0;
        identity = &merged_task;
    }

    struct sample row = {
        .kind = raw->kind,
        .time = aggregate ? 0 : sample->time,
        .task = stack_table_find_task(&encoder->stack_table, identity),
        .stack = raw->has_stack ? stack_table_find_stack(&encoder->stack_table, key) : 0,
        .cpu = aggregate ? -1 : raw->cpu,
        .event = raw->event,
        .count = 1,
        .period = sample->period,
    };

    if (sample_encoder_reserve(encoder, ROW_BYTES_MAX + SPE_BYTES_MAX + sample->raw_size +
                                            sample->branch_count * (size_t)BRANCH_BYTES_MAX) < 0)
        return false;
    buffer_clear(&encoder->detail);
    if (sample->raw)
        detail_write_raw(&encoder->detail, sample->raw, sample->raw_size);
    if (raw->spe)
        detail_write_spe(&encoder->detail, raw->spe);
    if ((!row.task || (raw->has_stack && !row.stack) || sample->branch_count) &&
        sample_encoder_intern(encoder, raw, unwound, identity, key, &row) < 0)
        return false;
    if (encoder->detail.failed)
        return false;
    sample_encoder_append(encoder, raw, &row);
    return true;
}

/* A new generation frees the tables, and lets the stored entries go if the old rows go too. */
bool sample_encoder_ends_generation(const struct sample_encoder *encoder) {
    uint64_t weight = encoder->stack_table.weight;

    if (encoder->tables_too_large)
        return true;
    if (encoder->retention.bytes && weight > MIN(encoder->retention.bytes / 4, GENERATION_WEIGHT))
        return true;
    return (weight > GENERATION_WEIGHT || (weight && encoder->over_quota)) &&
           (encoder->retention.bytes || encoder->retention.ns ||
            store_trimmed_generation(encoder->store) == encoder->generation);
}

struct sample_block *sample_encoder_take(struct sample_encoder *encoder) {
    encoder->previous = (struct sample){0};
    encoder->weight = 0;
    if (sample_encoder_ends_generation(encoder)) {
        stack_table_clear(&encoder->stack_table);
        charge_deinit(&encoder->stack_table_charge);
        encoder->generation++;
        encoder->over_quota = encoder->tables_too_large = false;
    }
    return TAKE_PTR(encoder->block);
}
