#include "daemon/symbolizer/cache.h"

#include <malloc.h>

static void entry_free(struct cache_entry *entry) {
    rules_deinit(&entry->rules);
    image_free(entry->image);
    jit_map_deinit(&entry->jit.map);
    table_deinit(&entry->jit.answers);
    intern_deinit(&entry->jit.symbols);
    buffer_deinit(&entry->jit.tail);
    kallsyms_deinit(&entry->kallsyms);
    array_deinit(&entry->keys);
    free(entry);
}

DEFINE_CLEANUP(struct cache_entry, entry_free)

static uint64_t key_hash(const struct dso_key *key) {
    return hash_bytes(0, key, sizeof(*key));
}

static bool entry_has_key(uint64_t value, const void *key) {
    const struct cache_entry *entry = table_pointer(value);

    ARRAY_FOREACH (own, &entry->keys)
        if (memcmp(own, key, sizeof(*own)) == 0)
            return true;
    return false;
}

static struct cache_entry *cache_add(struct dso_cache *cache, const struct dso_key *key) {
    CLEANUP(entry_freep) struct cache_entry *entry = calloc(1, sizeof(*entry));

    if (!entry || array_push(&entry->keys, *key) < 0 || array_push(&cache->entries, entry) < 0)
        return NULL;
    if (table_add(&cache->by_key, key_hash(key), (uintptr_t)entry) < 0) {
        cache->entries.count--;
        return NULL;
    }
    return TAKE_PTR(entry);
}

struct cache_entry *cache_get(struct dso_cache *cache, const struct dso_key *key) {
    struct cache_entry *entry =
        table_pointer(table_find(&cache->by_key, key_hash(key), entry_has_key, key));

    if (!entry)
        entry = cache_add(cache, key);
    if (entry)
        entry->used = cache->request;
    return entry;
}

struct cache_entry *cache_share(struct dso_cache *cache, struct cache_entry *entry,
                                const struct elf_file *file) {
    ARRAY_FOREACH (each, &cache->entries) {
        struct cache_entry *copy = *each;

        if (!entry->keys.count || !copy->image || !image_matches(copy->image, file) ||
            array_push(&copy->keys, entry->keys.items[0]) < 0)
            continue;
        if (table_add(&cache->by_key, key_hash(entry->keys.items), (uintptr_t)copy) < 0)
            break;
        table_remove(&cache->by_key, key_hash(entry->keys.items), (uintptr_t)entry);
        /* The request may still point at the empty entry, so it is left for cache_trim. */
        entry->keys.count = 0;
        copy->used = cache->request;
        return copy;
    }
    return entry;
}

static bool is_over_budget(const struct dso_cache *cache, uint64_t budget) {
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
    size_t bytes = heap.uordblks + heap.hblkhd;
#else
    struct mallinfo heap = mallinfo();
    size_t bytes = (size_t)(unsigned)heap.uordblks + (unsigned)heap.hblkhd;
#endif

    return MAX(cache->by_key.count, cache->entries.count) > CACHE_KEYS_MAX || bytes > budget;
}

static int newest_first(const void *left, const void *right) {
    const struct cache_entry *a = *(struct cache_entry *const *)left;
    const struct cache_entry *b = *(struct cache_entry *const *)right;

    return (a->used < b->used) - (a->used > b->used);
}

bool cache_trim(struct dso_cache *cache, uint64_t budget) {
    size_t before = cache->entries.count;

    if (!is_over_budget(cache, budget))
        return false;
    array_sort(&cache->entries, newest_first);
    while (cache->entries.count && is_over_budget(cache, budget)) {
        struct cache_entry *oldest = cache->entries.items[cache->entries.count - 1];

        if (oldest->used == cache->request)
            break;
        ARRAY_FOREACH (key, &oldest->keys)
            table_remove(&cache->by_key, key_hash(key), (uintptr_t)oldest);
        entry_free(oldest);
        cache->entries.count--;
    }
    return cache->entries.count < before;
}
