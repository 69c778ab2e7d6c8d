#include "lib/base/table.h"

#include "lib/base/clock.h"

#include <string.h>
#include <sys/random.h>

uint64_t random_u64(void) {
    uint64_t value;

    /* Early in boot there is no entropy yet, and a seed is not worth waiting for. */
    if (getrandom(&value, sizeof(value), GRND_NONBLOCK) != sizeof(value))
        value = hash_mix(clock_now_ns() ^ (uintptr_t)&value, UINT64_C(0xd6e8feb86659fd93));
    return value;
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size) {
    const uint8_t *at = bytes;
    uint64_t hash = seed ^ hash_mix(size + 1, UINT64_C(0x9e3779b97f4a7c15));
    uint64_t word = 0;

    for (; size >= sizeof(word); size -= sizeof(word), at += sizeof(word)) {
        memcpy(&word, at, sizeof(word));
        hash = hash_mix(hash ^ word, UINT64_C(0xd6e8feb86659fd93)) + seed;
    }
    word = 0;
    if (size)
        memcpy(&word, at, size);
    return hash_mix(hash ^ word, UINT64_C(0xd6e8feb86659fd93));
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

static void table_place(struct table *table, struct table_slot entry) {
    size_t i = table_home(table, entry.key);

    while (table->slots[i].value)
        i = (i + 1) & (table->capacity - 1);
    table->slots[i] = entry;
    table->count++;
}

static int table_enlarge(struct table *table) {
    struct table larger = {
        .capacity = MAX(table->capacity * 2, 16),
        .seed = table->capacity ? table->seed : random_u64(),
    };

    larger.slots = calloc(larger.capacity, sizeof(*larger.slots));
    if (!larger.slots)
        return -ENOMEM;
    TABLE_FOREACH (slot, table)
        table_place(&larger, *slot);
    free(table->slots);
    *table = larger;
    return 0;
}

int table_add(struct table *table, uint64_t key, uint64_t value) {
    if (table->count >= table->capacity / 8 * 5 && table_enlarge(table) < 0)
        return -ENOMEM;
    table_place(table, (struct table_slot){key, value});
    return 0;
}

static struct table_slot *table_locate(struct table *table, uint64_t key, uint64_t value) {
    if (!table->count)
        return NULL;
    for (size_t i = table_home(table, key); table->slots[i].value;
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
        if (((i - table_home(table, table->slots[i].key)) & mask) >= ((i - hole) & mask)) {
            table->slots[hole] = table->slots[i];
            hole = i;
        }
    }
    table->slots[hole].value = 0;
    table->count--;
    return removed;
}
