/* Numbers distinct byte strings 1, 2, 3... and keeps one copy of each. All zeros is empty. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/array.h"
#include "lib/base/table.h"

struct interned {
    const char *bytes; /* aligned to 8, followed by a NUL, and never moved */
    size_t size;
};

struct intern {
    ARRAY(struct interned) entries;
    struct table index;
    struct arena arena;
    uint64_t seed;
};

void intern_deinit(struct intern *intern);
/* The id of these bytes, which is new if above the earlier entries.count; 0 if out of memory. */
uint32_t intern_add(struct intern *intern, const void *bytes, size_t size);
/* The id of these bytes, or 0. */
uint32_t intern_find(const struct intern *intern, const void *bytes, size_t size);
/* Heap bytes in use. */
size_t intern_footprint(const struct intern *intern);

static inline const struct interned *intern_get(const struct intern *intern, uint32_t id) {
    return &intern->entries.items[id - 1];
}
