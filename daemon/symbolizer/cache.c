#include "daemon/symbolizer/cache.h"

#include <malloc.h>

static void entry_free(struct entry *entry) {
    rules_deinit(&entry->rules);
    image_free(entry->image);
    jit_map_deinit(&entry->jit.map);
    table_deinit(&entry->jit.answers);
    kallsyms_deinit(&entry->kallsyms);
    array_deinit(&entry->keys);
    free(entry);
}

DEFINE_CLEANUP(struct entry, entry_free)

static struct entry *cache_add(struct cache *cache, uint64_t key) {
    CLEANUP(entry_freep) struct entry *entry = calloc(1, sizeof(*entry));

    if (!entry || array_push(&entry->keys, key) < 0 || array_push(&cache->entries, entry) < 0)
        return NULL;
    if (table_add(&cache->by_key, key, (uintptr_t)entry) < 0) {
        cache->entries.count--;
        return NULL;
    }
    return TAKE_PTR(entry);
}

struct entry *cache_get(struct cache *cache, uint64_t key) {
    struct entry *entry = table_pointer(table_get(&cache->by_key, key));

    if (!entry)
        entry = cache_add(cache, key);
    if (entry)
        entry->used = cache->request;
    return entry;
}

struct entry *cache_share(struct cache *cache, struct entry *entry, const struct elf_file *file) {
    ARRAY_FOREACH (each, &cache->entries) {
        struct entry *copy = *each;

        if (!entry->keys.count || !copy->image || !image_matches(copy->image, file) ||
            array_push(&copy->keys, entry->keys.items[0]) < 0)
            continue;
        if (table_put(&cache->by_key, entry->keys.items[0], (uintptr_t)copy) < 0)
            break;
        /* The request may still point at the empty entry, so that is left to age. */
        entry->keys.count = 0;
        copy->used = cache->request;
        return copy;
    }
    return entry;
}

static bool is_over(const struct cache *cache, uint64_t budget) {
    struct mallinfo2 heap = mallinfo2();

    return MAX(cache->by_key.count, cache->entries.count) > CACHE_KEYS_MAX ||
           heap.uordblks + heap.hblkhd > budget;
}

static int newest_first(const void *left, const void *right) {
    const struct entry *a = *(struct entry *const *)left;
    const struct entry *b = *(struct entry *const *)right;

    return (a->used < b->used) - (a->used > b->used);
}

bool cache_trim(struct cache *cache, uint64_t budget) {
    size_t before = cache->entries.count;

    if (!is_over(cache, budget))
        return false;
    array_sort(&cache->entries, newest_first);
    while (cache->entries.count && is_over(cache, budget)) {
        struct entry *oldest = cache->entries.items[cache->entries.count - 1];

        if (oldest->used == cache->request)
            break;
        ARRAY_FOREACH (key, &oldest->keys)
            table_remove(&cache->by_key, *key, (uintptr_t)oldest);
        entry_free(oldest);
        cache->entries.count--;
    }
    return cache->entries.count < before;
}
