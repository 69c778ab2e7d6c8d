#include "lib/record/stack_table.h"

#define CACHE_ENTRIES_MAX 160000
#define LOCATION_WEIGHT 64
#define NODE_WEIGHT 8
#define TASK_WEIGHT 48

struct location_key {
    uint64_t dso, offset;
    uint32_t epoch;
    uint16_t is_return, in_kernel;
};

void stack_table_init(struct stack_table *table, struct dso *kernel, size_t chain_limit) {
    *table = (struct stack_table){
        .kernel = kernel,
        .chain_limit = chain_limit,
        .seed = random_u64(),
    };
}

void stack_table_clear(struct stack_table *table) {
    table_deinit(&table->locations);
    intern_deinit(&table->tasks);
    stack_tree_deinit(&table->stacks);
    table_deinit(&table->cache);
    memset(table->recent_tasks, 0, sizeof(table->recent_tasks));
    table->weight = 0;
}

size_t stack_table_footprint(const struct stack_table *table) {
    return intern_footprint(&table->tasks) + stack_tree_footprint(&table->stacks) +
           (table->locations.capacity + table->cache.capacity) * sizeof(struct table_slot);
}

static uint64_t hash_addresses(uint64_t seed, const uint64_t *addresses, const uint8_t *is_return,
                               size_t count) {
    uint64_t hash = hash_bytes(seed, addresses, count * 8);

    return is_return ? hash_bytes(hash, is_return, count) : hash;
}

uint64_t stack_table_hash_unwound(const struct stack_table *table, const struct raw_sample *raw,
                                  const struct unwind_query *unwound) {
    struct callchain chain = raw_sample_callchain(raw);
    uint64_t hash = hash_addresses(table->seed + (unwound->complete ? CUT_COUNT : unwound->cut),
                                   chain.kernel, NULL, chain.kernel_length);

    return hash_addresses(hash, unwound->addresses, unwound->is_return, unwound->depth);
}

int stack_table_add_task(struct stack_table *table, struct sample_block *block,
                         const struct task_identity *identity, uint32_t *id) {
    size_t known = table->tasks.entries.count;

    if (array_reserve(&block->tasks, 1) < 0)
        return -ENOMEM;
    *id = intern_add(&table->tasks, identity, sizeof(*identity));
    if (*id > known) {
        block->tasks.items[block->tasks.count++] = *identity;
        table->weight += TASK_WEIGHT;
    }
    return *id ? 0 : -ENOMEM;
}

static int stack_table_intern_location(struct stack_table *table, struct sample_block *block,
                                       struct location location, uint32_t *id) {
    struct location_key key = {
        .dso = location.dso ? location.dso->id + 1 : 0,
        .offset = location.offset,
        .epoch = location.dso ? location.dso->epoch : 0,
        .is_return = location.is_return,
        .in_kernel = location.in_kernel,
    };
    uint64_t hash = hash_bytes(table->seed, &key, sizeof(key));

    *id = (uint32_t)table_get(&table->locations, hash);
    if (*id)
        return 0;
    if (array_reserve(&block->locations, 1) < 0 ||
        table_add(&table->locations, hash, table->locations.count + 1) < 0)
        return -ENOMEM;
    *id = (uint32_t)table->locations.count;
    if (location.dso)
        dso_ref(location.dso);
    location.time = table->time;
    block->locations.items[block->locations.count++] = location;
    table->weight += LOCATION_WEIGHT;
    return 0;
}

static struct location kernel_location(const struct stack_table *table, uint64_t address,
                                       bool is_return) {
    if (address == PERF_CONTEXT_GUEST_KERNEL || address == PERF_CONTEXT_GUEST_USER)
        return (struct location){.offset = address, .in_kernel = true};
    if (!table->kernel)
        return (struct location){.in_kernel = true};
    return (struct location){table->kernel, address, address, is_return, .in_kernel = true};
}

/* A call can be the last instruction of its mapping. */
static const struct mapping *mapping_of(const struct maps *maps, uint64_t address, bool is_return) {
    return maps_find(maps, address - is_return);
}

static struct location user_location(const struct maps *maps, uint64_t address, bool is_return) {
    const struct mapping *mapping = mapping_of(maps, address, is_return);

    if (!mapping)
        return (struct location){.offset = address, .address = address};
    return (struct location){mapping->dso, address - mapping->start + mapping->offset, address,
                             .is_return = is_return};
}

/* Frame `i` of a user callchain, which is that of `unwound` unless that is NULL. */
static struct location chain_location(const struct raw_sample *raw, const struct callchain *chain,
                                      const struct unwind_query *unwound, size_t i) {
    if (unwound && unwound->is_return[i] == IS_RUNTIME_FUNCTION)
        return (struct location){.dso = unwound->runtime.dso, .offset = chain->user[i]};
    return user_location(raw->maps, chain->user[i], unwound ? unwound->is_return[i] : i > 0);
}

int stack_table_add_location(struct stack_table *table, struct sample_block *block,
                             const struct maps *maps, uint64_t address, bool is_return,
                             uint32_t *id) {
    struct location location = address_is_kernel(address)
                                   ? kernel_location(table, address, is_return)
                                   : user_location(maps, address, is_return);

    return stack_table_intern_location(table, block, location, id);
}

/* Moves *stack to its callee at `location`. */
static int stack_table_descend(struct stack_table *table, struct sample_block *block,
                               struct location location, uint32_t *stack) {
    struct stack_node node = {.caller = *stack};
    int r = stack_table_intern_location(table, block, location, &node.frame);

    if (r < 0)
        return r;

    size_t known = table->stacks.nodes.count;

    if ((known + 1) & STACK_TRUNCATED || array_reserve(&block->nodes, 1) < 0)
        return -ENOMEM;
    *stack = stack_tree_add(&table->stacks, node.caller, node.frame);
    if (*stack <= known)
        return *stack ? 0 : -ENOMEM;
    block->nodes.items[block->nodes.count++] = node;
    table->weight += NODE_WEIGHT;
    return 0;
}

/*
 * The kernel follows frame pointers until it cannot read, so code without them leaves a tail of
 * stray words. Those are trimmed. Returns whether what is left looks like the complete stack.
 */
static bool chain_trim(struct callchain *chain, const struct maps *maps, size_t limit) {
    size_t walked = chain->user_length;
    size_t kept = MIN(walked, 1);

    while (kept < walked && mapping_of(maps, chain->user[kept], true))
        kept++;
    chain->user_length = kept;
    /* A thread's first frame may have a null return address. */
    if (kept < walked && (chain->user[kept] || kept + 1 < walked))
        return false;
    return kept > 1 && walked + chain->kernel_length < limit;
}

static int stack_table_cache_stack(struct stack_table *table, uint64_t key, uint32_t stack) {
    if (table->cache.count >= CACHE_ENTRIES_MAX)
        table_clear(&table->cache);
    return stack ? table_add(&table->cache, key, stack) : 0;
}

/* The stack of a user leaf's callers. */
static int stack_table_add_callers(struct stack_table *table, struct sample_block *block,
                                   const struct raw_sample *raw, const struct callchain *chain,
                                   const struct unwind_query *unwound, uint32_t *stack) {
    size_t callers = MIN(chain->user_length, STACK_DEPTH_MAX) - 1;
    uint64_t hash = hash_addresses(~table->seed, chain->user + 1,
                                   unwound ? unwound->is_return + 1 : NULL, callers);
    uint64_t key = stack_table_key(table, raw, hash, 0);

    *stack = stack_table_find_stack(table, key);
    if (*stack)
        return 0;
    for (size_t i = callers; i > 0; i--)
        if (stack_table_descend(table, block, chain_location(raw, chain, unwound, i), stack) < 0)
            return -ENOMEM;
    return stack_table_cache_stack(table, key, *stack);
}

static enum stack_cut find_cut(const struct stack_table *table, const struct raw_sample *raw,
                               const struct unwind_query *unwound) {
    struct callchain chain = raw_sample_callchain(raw);
    size_t walked = chain.user_length;
    bool at_limit = walked && walked + chain.kernel_length >= table->chain_limit;

    if (unwound)
        return at_limit && unwound->addresses[unwound->depth - 1] == chain.user[walked - 1] &&
                       unwound->cut != CUT_DEPTH && unwound->cut != CUT_NO_RULE
                   ? CUT_CHAIN_LIMIT
                   : unwound->cut;
    if (raw->truncated)
        return CUT_UNKNOWN;
    chain_trim(&chain, raw->maps, table->chain_limit);
    return at_limit && chain.user_length == walked ? CUT_CHAIN_LIMIT : CUT_NO_FRAME_POINTER;
}

int stack_table_add_stack(struct stack_table *table, struct sample_block *block, uint64_t key,
                          const struct raw_sample *raw, const struct unwind_query *unwound,
                          uint32_t *stack) {
    struct callchain chain = raw_sample_callchain(raw);
    bool complete = chain_trim(&chain, raw->maps, table->chain_limit) && !raw->truncated;
    uint64_t ip = raw->sample.ip;
    uint32_t id = 0;

    table->time = raw->sample.time;
    if (unwound) {
        chain.user = unwound->addresses;
        chain.user_length = unwound->depth;
        complete = unwound->complete;
    }
    /* Software events that fire together share one chain, whatever each of them asked for. */
    if (!table->kernel)
        chain.kernel_length = raw->kind == KPERF_SAMPLE_EVENT ? MIN(chain.kernel_length, 1) : 0;

    /* A precise event's ip is exact, while its chain begins where the interrupt skidded to. */
    uint64_t leaf = chain.user_length ? *chain.user : 0;

    if (ip && !address_is_kernel(ip) && !unwound)
        leaf = ip;
    if (chain.user_length &&
        (stack_table_add_callers(table, block, raw, &chain, unwound, &id) < 0 ||
         stack_table_descend(table, block,
                             unwound ? chain_location(raw, &chain, unwound, 0)
                                     : user_location(raw->maps, leaf, false),
                             &id) < 0))
        return -ENOMEM;
    for (size_t i = MIN(chain.kernel_length, STACK_DEPTH_MAX); i-- > 0;)
        if (stack_table_descend(table, block,
                                kernel_location(table, i || !ip ? chain.kernel[i] : ip, i > 0),
                                &id) < 0)
            return -ENOMEM;
    complete &= chain.user_length <= STACK_DEPTH_MAX;
    *stack = id;
    if (table->chain_limit && chain.user_length && !complete)
        *stack |= (1U + find_cut(table, raw, unwound)) << STACK_CUT_SHIFT;
    return stack_table_cache_stack(table, key, *stack);
}
