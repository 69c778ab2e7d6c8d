#include "lib/base/intern.h"

#include <string.h>

struct intern_key {
    const struct intern *intern;
    struct interned wanted;
};

static bool key_matches(uint64_t id, const void *context) {
    const struct intern_key *key = context;
    const struct interned *entry = intern_get(key->intern, (uint32_t)id);

    return entry->size == key->wanted.size &&
           (!entry->size || memcmp(entry->bytes, key->wanted.bytes, entry->size) == 0);
}

static uint32_t intern_lookup(const struct intern *intern, uint64_t hash, const void *bytes,
                              size_t size) {
    struct intern_key key = {intern, {bytes, size}};

    return (uint32_t)table_find(&intern->index, hash, key_matches, &key);
}

void intern_deinit(struct intern *intern) {
    array_deinit(&intern->entries);
    table_deinit(&intern->index);
    arena_deinit(&intern->arena);
}

uint32_t intern_find(const struct intern *intern, const void *bytes, size_t size) {
    return intern_lookup(intern, hash_bytes(intern->seed, bytes, size), bytes, size);
}

uint32_t intern_add(struct intern *intern, const void *bytes, size_t size) {
    if (!intern->entries.count)
        intern->seed = random_u64();

    uint64_t hash = hash_bytes(intern->seed, bytes, size);
    uint32_t id = intern_lookup(intern, hash, bytes, size);

    if (id)
        return id;
    if (intern->entries.count == UINT32_MAX || array_reserve(&intern->entries, 1) < 0)
        return 0;

    const char *copy = arena_copy(&intern->arena, bytes, size);

    if (!copy || table_add(&intern->index, hash, intern->entries.count + 1) < 0)
        return 0;
    intern->entries.items[intern->entries.count++] = (struct interned){copy, size};
    return (uint32_t)intern->entries.count;
}

size_t intern_footprint(const struct intern *intern) {
    return intern->entries.capacity * sizeof(struct interned) +
           intern->index.capacity * sizeof(struct table_slot) + intern->arena.bytes;
}
