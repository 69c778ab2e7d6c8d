#include "lib/record/dictionary.h"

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

void dictionary_clear(struct dictionary *dictionary) {
    intern_deinit(&dictionary->places);
    intern_deinit(&dictionary->tasks);
    table_deinit(&dictionary->nodes);
    table_deinit(&dictionary->cache);
    TABLE_FOREACH (slot, &dictionary->files)
        dso_unref(table_pointer(slot->value));
    table_deinit(&dictionary->files);
    memset(dictionary->recent_tasks, 0, sizeof(dictionary->recent_tasks));
    dictionary->weight = 0;
}

size_t dictionary_footprint(const struct dictionary *dictionary) {
    return intern_footprint(&dictionary->places) + intern_footprint(&dictionary->tasks) +
           (dictionary->nodes.capacity + dictionary->cache.capacity) * sizeof(struct table_slot);
}

static uint64_t hash_addresses(uint64_t seed, const uint64_t *addresses, const uint8_t *is_return,
                               size_t count) {
    uint64_t hash = hash_bytes(seed, addresses, count * 8);

    return is_return ? hash_bytes(hash, is_return, count) : hash;
}

uint64_t dictionary_hash_unwound(const struct dictionary *dictionary, const struct raw_sample *raw,
                                 const struct unwind_query *unwound) {
    struct callchain chain = raw_sample_callchain(raw);
    uint64_t hash =
        hash_addresses(dictionary->seed + unwound->whole, chain.kernel, NULL, chain.kernel_length);

    return hash_addresses(hash, unwound->addresses, unwound->is_return, unwound->depth);
}

int dictionary_add_task(struct dictionary *dictionary, struct page *page,
                        const struct task_identity *identity, uint32_t *id) {
    size_t known = dictionary->tasks.entries.count;

    if (array_reserve(&page->tasks, 1) < 0)
        return -ENOMEM;
    *id = intern_add(&dictionary->tasks, identity, sizeof(*identity));
    if (*id > known) {
        page->tasks.items[page->tasks.count++] = *identity;
        dictionary->weight += TASK_WEIGHT;
    }
    return *id ? 0 : -ENOMEM;
}

static void dictionary_hold(struct dictionary *dictionary, struct dso *dso) {
    if (dictionary->holds_files && dso->kind != DSO_JIT &&
        dictionary->files.count < FILES_HELD_MAX && !table_get(&dictionary->files, dso->id) &&
        table_add(&dictionary->files, dso->id, (uintptr_t)dso) >= 0)
        dso_ref(dso);
}

static int dictionary_intern_place(struct dictionary *dictionary, struct page *page,
                                   struct place place, uint32_t *id) {
    size_t known = dictionary->places.entries.count;
    struct place_key key = {
        .dso = place.dso ? place.dso->id + 1 : 0,
        .offset = place.offset,
        .epoch = place.dso ? place.dso->epoch : 0,
        .is_return = place.is_return,
        .in_kernel = place.in_kernel,
    };

    if (array_reserve(&page->places, 1) < 0)
        return -ENOMEM;
    *id = intern_add(&dictionary->places, &key, sizeof(key));
    if (*id > known) {
        if (place.dso)
            dictionary_hold(dictionary, dso_ref(place.dso));
        page->places.items[page->places.count++] = place;
        dictionary->weight += PLACE_WEIGHT;
    }
    return *id ? 0 : -ENOMEM;
}

static struct place kernel_place(const struct dictionary *dictionary, uint64_t address,
                                 bool is_return) {
    if (!dictionary->kernel)
        return (struct place){.in_kernel = true};
    return (struct place){dictionary->kernel, address, address, is_return, true};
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

int dictionary_add_place(struct dictionary *dictionary, struct page *page, const struct maps *maps,
                         uint64_t address, bool is_return, uint32_t *id) {
    struct place place = address_is_kernel(address) ? kernel_place(dictionary, address, is_return)
                                                    : user_place(maps, address, is_return);

    return dictionary_intern_place(dictionary, page, place, id);
}

/* Moves *stack to its callee at `place`. */
static int dictionary_descend(struct dictionary *dictionary, struct page *page, struct place place,
                              uint32_t *stack) {
    struct stack_node node = {.caller = *stack};
    int r = dictionary_intern_place(dictionary, page, place, &node.frame);

    if (r < 0)
        return r;

    uint64_t key = (uint64_t)node.frame << 32 | node.caller;

    *stack = (uint32_t)table_get(&dictionary->nodes, key);
    if (*stack)
        return 0;
    *stack = (uint32_t)dictionary->nodes.count + 1;
    if (*stack == PAGE_STACK_CUT || array_reserve(&page->nodes, 1) < 0 ||
        table_add(&dictionary->nodes, key, *stack) < 0)
        return -ENOMEM;
    page->nodes.items[page->nodes.count++] = node;
    dictionary->weight += NODE_WEIGHT;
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

static int dictionary_remember(struct dictionary *dictionary, uint64_t key, uint32_t stack) {
    if (dictionary->cache.count >= CACHE_ENTRIES_MAX)
        table_clear(&dictionary->cache);
    return stack ? table_add(&dictionary->cache, key, stack) : 0;
}

/* The stack of a chain's user frames. Without `is_return`, all but the leaf are returns. */
static int dictionary_add_user_frames(struct dictionary *dictionary, struct page *page,
                                      const struct raw_sample *raw, const struct callchain *chain,
                                      const uint8_t *is_return, uint32_t *stack) {
    size_t callers = MIN(chain->user_length, STACK_DEPTH_MAX) - 1;
    uint64_t hash = hash_addresses(~dictionary->seed, chain->user + 1,
                                   is_return ? is_return + 1 : NULL, callers);
    uint64_t key = dictionary_key(dictionary, raw, hash, 0);
    int r = 0;

    *stack = dictionary_find_stack(dictionary, key);
    if (!*stack) {
        for (size_t i = callers; r >= 0 && i > 0; i--)
            r = dictionary_descend(
                dictionary, page, user_place(raw->maps, chain->user[i], !is_return || is_return[i]),
                stack);
        if (r >= 0)
            r = dictionary_remember(dictionary, key, *stack);
    }
    if (r < 0)
        return r;
    return dictionary_descend(dictionary, page, user_place(raw->maps, *chain->user, false), stack);
}

int dictionary_add_stack(struct dictionary *dictionary, struct page *page, uint64_t key,
                         const struct raw_sample *raw, const struct unwind_query *unwound,
                         uint32_t *stack) {
    struct callchain chain = raw_sample_callchain(raw);
    bool whole = chain_trim(&chain, raw->maps, dictionary->chain_limit) && !raw->truncated;
    uint32_t id = 0;
    int r = 0;

    if (unwound) {
        chain.user = unwound->addresses;
        chain.user_length = unwound->depth;
        whole = unwound->whole;
    }
    /* Software events that fire together share one chain, whatever each of them asked for. */
    if (!dictionary->kernel)
        chain.kernel_length = raw->kind == ROW_EVENT ? MIN(chain.kernel_length, 1) : 0;
    if (chain.user_length)
        r = dictionary_add_user_frames(dictionary, page, raw, &chain,
                                       unwound ? unwound->is_return : NULL, &id);
    for (size_t i = MIN(chain.kernel_length, STACK_DEPTH_MAX); r >= 0 && i-- > 0;)
        r = dictionary_descend(dictionary, page, kernel_place(dictionary, chain.kernel[i], i > 0),
                               &id);
    if (r < 0)
        return r;
    whole &= chain.user_length <= STACK_DEPTH_MAX;
    *stack = dictionary->chain_limit && chain.user_length && !whole ? id | PAGE_STACK_CUT : id;
    return dictionary_remember(dictionary, key, *stack);
}
