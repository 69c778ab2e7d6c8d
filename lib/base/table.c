#include "lib/base/table.h"

#include "lib/base/clock.h"

#include <string.h>
#include <sys/random.h>

/* Header only, so that programs that link our static libraries need not link libxxhash. */
#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t random_u64(void) {
    uint64_t value;

    /* Early in boot there is no entropy yet, and a seed is not worth waiting for. */
    if (getrandom(&value, sizeof(value), GRND_NONBLOCK) != sizeof(value))
        value = hash_bytes(clock_now_ns() ^ (uintptr_t)&value, "", 0);
    return value;
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size) {
    return XXH3_64bits_withSeed(bytes, size, seed);
}

void table_deinit(struct table *table) {
    free(table->slots);
    *table = (struct table){0};
}

void table_clear(struct table *table) {
    if (table->count)
        memset(table->slots, 0, table->capacity * sizeof(*table->slots));
    table->count = 0;
}

static void table_insert(struct table *table, struct table_slot entry) {
    size_t i = table_first_slot(table, entry.key);

    while (table->slots[i].value)
        i = (i + 1) & (table->capacity - 1);
    table->slots[i] = entry;
    table->count++;
}

static int table_grow(struct table *table) {
    struct table larger = {
        .capacity = MAX(table->capacity * 2, 16),
        .seed = table->capacity ? table->seed : random_u64(),
    };

    larger.slots = calloc(larger.capacity, sizeof(*larger.slots));
    if (!larger.slots)
        return -ENOMEM;
    TABLE_FOREACH (slot, table)
        table_insert(&larger, *slot);
    free(table->slots);
    *table = larger;
    return 0;
}

int table_add(struct table *table, uint64_t key, uint64_t value) {
    if (table->count >= table->capacity / 8 * 5 && table_grow(table) < 0)
        return -ENOMEM;
    table_insert(table, (struct table_slot){key, value});
    return 0;
}

static struct table_slot *table_locate(struct table *table, uint64_t key, uint64_t value) {
    if (!table->count)
        return NULL;
    for (size_t i = table_first_slot(table, key); table->slots[i].value;
         i = (i + 1) & (table->capacity - 1))
        if (table->slots[i].key == key && (!value || table->slots[i].value == value))
            return &table->slots[i];
    return NULL;
}

int table_put(struct table *table, uint64_t key, uint64_t value) {
    struct table_slot *slot = table_locate(table, key, 0);

    if (!slot)
        return table_add(table, key, value);
    slot->value = value;
    return 0;
}

uint64_t table_remove(struct table *table, uint64_t key, uint64_t value) {
    struct table_slot *slot = table_locate(table, key, value);

    if (!slot)
        return 0;

    uint64_t removed = slot->value;
    size_t mask = table->capacity - 1;
    size_t hole = (size_t)(slot - table->slots);

    /* Close the hole with each later entry whose search would have passed through it. */
    for (size_t i = (hole + 1) & mask; table->slots[i].value; i = (i + 1) & mask) {
        if (((i - table_first_slot(table, table->slots[i].key)) & mask) >= ((i - hole) & mask)) {
            table->slots[hole] = table->slots[i];
            hole = i;
        }
    }
    table->slots[hole].value = 0;
    table->count--;
    return removed;
}
