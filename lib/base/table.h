/*
 * The hash table: 64-bit keys to non-zero 64-bit values. All zeros is an empty one.
 *
 * For a longer key, use its hash_bytes() with table_find and table_add, which allow several
 * entries under one hash. Slots are placed with a random seed, so input cannot be made to collide.
 */
#pragma once

#include "lib/base/macro.h"

struct table_slot {
    uint64_t key;
    uint64_t value; /* 0 in an empty slot */
};

struct table {
    struct table_slot *slots;
    size_t capacity; /* 0 or a power of two */
    size_t count;
    uint64_t seed;
};

void table_deinit(struct table *table);
void table_clear(struct table *table);

/* Spreads keys over slots. Too weak to stand for its input: use hash_bytes for that. */
static inline uint64_t hash_mix(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* XXH3. Give it a random seed if the input is untrusted and equal hashes are taken as equal. */
uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size);
uint64_t random_u64(void);

static inline size_t table_first_slot(const struct table *table, uint64_t key) {
    return hash_mix(key ^ table->seed, UINT64_C(0x9e3779b97f4a7c15)) & (table->capacity - 1);
}

/* For a lookup that is soon to come. gcc drops a call of a function that only prefetches. */
__attribute__((always_inline)) static inline void table_prefetch(const struct table *table,
                                                                 uint64_t key) {
    if (table->count)
        __builtin_prefetch(&table->slots[table_first_slot(table, key)]);
}

/* The first value under `key` that `matches` accepts (any, if it is NULL), or 0. */
static inline uint64_t table_find(const struct table *table, uint64_t key,
                                  bool (*matches)(uint64_t value, const void *context),
                                  const void *context) {
    if (!table->count)
        return 0;
    for (size_t i = table_first_slot(table, key);; i = (i + 1) & (table->capacity - 1)) {
        const struct table_slot *slot = &table->slots[i];
        if (!slot->value || (slot->key == key && (!matches || matches(slot->value, context))))
            return slot->value;
    }
}

static inline uint64_t table_get(const struct table *table, uint64_t key) {
    return table_find(table, key, NULL, NULL);
}

/* Adds an entry beside any others under `key`. 0 or -ENOMEM. */
MUST_CHECK int table_add(struct table *table, uint64_t key, uint64_t value);
/* Adds or replaces. 0 or -ENOMEM; replacing cannot fail. */
MUST_CHECK int table_put(struct table *table, uint64_t key, uint64_t value);
/* Removes the entry with this key and value; a value of 0 matches any. Returns its value, or 0. */
uint64_t table_remove(struct table *table, uint64_t key, uint64_t value);

static inline void *table_pointer(uint64_t value) {
    return (void *)(uintptr_t)value; /* NOLINT(performance-no-int-to-ptr) */
}

/* `slot` points at each entry in turn. The table must not change meanwhile. */
#define TABLE_FOREACH(slot, table)                                  \
    for (struct table_slot *slot = (table)->slots;                  \
         slot && slot < (table)->slots + (table)->capacity; slot++) \
        if (slot->value)
