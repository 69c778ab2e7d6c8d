#include "lib/record/stack_table.h"

#define CACHE_ENTRIES_MAX 160000
#define FILES_HELD_MAX 512 /* each keeps an fd */
#define PLACE_WEIGHT 64
#define NODE_WEIGHT 8
#define TASK_WEIGHT 48

struct place_key {
    uint64_t dso, offset;
    uint32_t epoch;
    uint16_t is_return, in_kernel;
};

void stack_table_init(struct stack_table *stack_table, struct dso *kernel, size_t chain_limit,
                      bool holds_files) {
    *stack_table = (struct stack_table){
        .kernel = kernel,
        .chain_limit = chain_limit,
        .seed = random_u64(),
        .holds_files = holds_files,
    };
}

void stack_table_clear(struct stack_table *stack_table) {
    intern_deinit(&stack_table->places);
    intern_deinit(&stack_table->tasks);
    table_deinit(&stack_table->nodes);
    table_deinit(&stack_table->cache);
    TABLE_FOREACH (slot, &stack_table->files)
        dso_unref(table_pointer(slot->value));
    table_deinit(&stack_table->files);
    memset(stack_table->recent_tasks, 0, sizeof(stack_table->recent_tasks));
    stack_table->weight = 0;
}

size_t stack_table_footprint(const struct stack_table *stack_table) {
    return intern_footprint(&stack_table->places) + intern_footprint(&stack_table->tasks) +
           (stack_table->nodes.capacity + stack_table->cache.capacity) * sizeof(struct table_slot);
}

static uint64_t hash_addresses(uint64_t seed, const uint64_t *addresses, const uint8_t *is_return,
                               size_t count) {
    uint64_t hash = hash_bytes(seed, addresses, count * 8);

    return is_return ? hash_bytes(hash, is_return, count) : hash;
}

uint64_t stack_table_hash_unwound(const struct stack_table *stack_table,
                                  const struct raw_sample *raw,
                                  const struct unwind_query *unwound) {
    struct callchain chain = raw_sample_callchain(raw);
    uint64_t hash = hash_addresses(stack_table->seed + unwound->complete, chain.kernel, NULL,
                                   chain.kernel_length);

    return hash_addresses(hash, unwound->addresses, unwound->is_return, unwound->depth);
}

int stack_table_add_task(struct stack_table *stack_table, struct sample_block *page,
                         const struct task_identity *identity, uint32_t *id) {
    size_t known = stack_table->tasks.entries.count;

    if (array_reserve(&page->tasks, 1) < 0)
        return -ENOMEM;
    *id = intern_add(&stack_table->tasks, identity, sizeof(*identity));
    if (*id > known) {
        page->tasks.items[page->tasks.count++] = *identity;
        stack_table->weight += TASK_WEIGHT;
    }
    return *id ? 0 : -ENOMEM;
}

static void stack_table_hold(struct stack_table *stack_table, struct dso *dso) {
    if (stack_table->holds_files && dso->kind != DSO_JIT &&
        stack_table->files.count < FILES_HELD_MAX && !table_get(&stack_table->files, dso->id) &&
        table_add(&stack_table->files, dso->id, (uintptr_t)dso) >= 0)
        dso_ref(dso);
}

static int stack_table_intern_place(struct stack_table *stack_table, struct sample_block *page,
                                    struct place place, uint32_t *id) {
    size_t known = stack_table->places.entries.count;
    struct place_key key = {
        .dso = place.dso ? place.dso->id + 1 : 0,
        .offset = place.offset,
        .epoch = place.dso ? place.dso->epoch : 0,
        .is_return = place.is_return,
        .in_kernel = place.in_kernel,
    };

    if (array_reserve(&page->places, 1) < 0)
        return -ENOMEM;
    *id = intern_add(&stack_table->places, &key, sizeof(key));
    if (*id > known) {
        if (place.dso)
            stack_table_hold(stack_table, dso_ref(place.dso));
        page->places.items[page->places.count++] = place;
        stack_table->weight += PLACE_WEIGHT;
    }
    return *id ? 0 : -ENOMEM;
}

static struct place kernel_place(const struct stack_table *stack_table, uint64_t address,
                                 bool is_return) {
    if (!stack_table->kernel)
        return (struct place){.in_kernel = true};
    return (struct place){stack_table->kernel, address, address, is_return, true};
}

/* A call can be the last instruction of its mapping. */
static const struct mapping *mapping_of(const struct maps *maps, uint64_t address, bool is_return) {
    return maps_find(maps, address - is_return);
}

static struct place user_place(const struct maps *maps, uint64_t address, bool is_return) {
    const struct mapping *mapping = mapping_of(maps, address, is_return);

    if (!mapping)
        return (struct place){.offset = address, .address = address};
    return (struct place){mapping->dso, address - mapping->start + mapping->offset, address,
                          is_return, false};
}

int stack_table_add_place(struct stack_table *stack_table, struct sample_block *page,
                          const struct maps *maps, uint64_t address, bool is_return, uint32_t *id) {
    struct place place = address_is_kernel(address) ? kernel_place(stack_table, address, is_return)
                                                    : user_place(maps, address, is_return);

    return stack_table_intern_place(stack_table, page, place, id);
}

/* Moves *stack to its callee at `place`. */
static int stack_table_descend(struct stack_table *stack_table, struct sample_block *page,
                               struct place place, uint32_t *stack) {
    struct stack_node node = {.caller = *stack};
    int r = stack_table_intern_place(stack_table, page, place, &node.frame);

    if (r < 0)
        return r;

    uint64_t key = (uint64_t)node.frame << 32 | node.caller;

    *stack = (uint32_t)table_get(&stack_table->nodes, key);
    if (*stack)
        return 0;
    *stack = (uint32_t)stack_table->nodes.count + 1;
    if (*stack == STACK_TRUNCATED || array_reserve(&page->nodes, 1) < 0 ||
        table_add(&stack_table->nodes, key, *stack) < 0)
        return -ENOMEM;
    page->nodes.items[page->nodes.count++] = node;
    stack_table->weight += NODE_WEIGHT;
    return 0;
}

/*
 * The kernel follows frame pointers until it cannot read, so code without them leaves a tail of
 * stray words. Those are trimmed. Returns whether what is left looks like the whole stack.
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

static int stack_table_remember(struct stack_table *stack_table, uint64_t key, uint32_t stack) {
    if (stack_table->cache.count >= CACHE_ENTRIES_MAX)
        table_clear(&stack_table->cache);
    return stack ? table_add(&stack_table->cache, key, stack) : 0;
}

/* The stack of a chain's user frames. Without `is_return`, all but the leaf are returns. */
static int stack_table_add_user_frames(struct stack_table *stack_table, struct sample_block *page,
                                       const struct raw_sample *raw, const struct callchain *chain,
                                       const uint8_t *is_return, uint32_t *stack) {
    size_t callers = MIN(chain->user_length, STACK_DEPTH_MAX) - 1;
    uint64_t hash = hash_addresses(~stack_table->seed, chain->user + 1,
                                   is_return ? is_return + 1 : NULL, callers);
    uint64_t key = stack_table_key(stack_table, raw, hash, 0);
    int r = 0;

    *stack = stack_table_find_stack(stack_table, key);
    if (!*stack) {
        for (size_t i = callers; r >= 0 && i > 0; i--)
            r = stack_table_descend(
                stack_table, page,
                user_place(raw->maps, chain->user[i], !is_return || is_return[i]), stack);
        if (r >= 0)
            r = stack_table_remember(stack_table, key, *stack);
    }
    if (r < 0)
        return r;
    return stack_table_descend(stack_table, page, user_place(raw->maps, *chain->user, false),
                               stack);
}

int stack_table_add_stack(struct stack_table *stack_table, struct sample_block *page, uint64_t key,
                          const struct raw_sample *raw, const struct unwind_query *unwound,
                          uint32_t *stack) {
    struct callchain chain = raw_sample_callchain(raw);
    bool whole = chain_trim(&chain, raw->maps, stack_table->chain_limit) && !raw->truncated;
    uint32_t id = 0;
    int r = 0;

    if (unwound) {
        chain.user = unwound->addresses;
        chain.user_length = unwound->depth;
        whole = unwound->complete;
    }
    /* Software events that fire together share one chain, whatever each of them asked for. */
    if (!stack_table->kernel)
        chain.kernel_length = raw->kind == KPERF_SAMPLE_EVENT ? MIN(chain.kernel_length, 1) : 0;
    if (chain.user_length)
        r = stack_table_add_user_frames(stack_table, page, raw, &chain,
                                        unwound ? unwound->is_return : NULL, &id);
    for (size_t i = MIN(chain.kernel_length, STACK_DEPTH_MAX); r >= 0 && i-- > 0;)
        r = stack_table_descend(stack_table, page,
                                kernel_place(stack_table, chain.kernel[i], i > 0), &id);
    if (r < 0)
        return r;
    whole &= chain.user_length <= STACK_DEPTH_MAX;
    *stack = stack_table->chain_limit && chain.user_length && !whole ? id | STACK_TRUNCATED : id;
    return stack_table_remember(stack_table, key, *stack);
}
