#include "lib/record/space.h"

#include <string.h>

DEFINE_CLEANUP(struct space, space_unref)

static _Atomic uint64_t latest_version;

struct space *space_ref(struct space *space) {
    if (space)
        atomic_fetch_add_explicit(&space->references, 1, memory_order_relaxed);
    return space;
}

void space_unref(struct space *space) {
    if (!space || atomic_fetch_sub(&space->references, 1) > 1)
        return;
    ARRAY_FOREACH (mapping, &space->mappings)
        dso_unref(mapping->dso);
    if (space->jit)
        dso_unref(space->jit);
    array_deinit(&space->mappings);
    charge_deinit(&space->charge);
    free(space);
}

/* The index of the first mapping that ends after `address`. */
static size_t space_search(const struct space *space, uint64_t address) {
    size_t low = 0;

    for (size_t high = space->mappings.count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (space->mappings.items[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct mapping *space_find(const struct space *space, uint64_t address) {
    size_t i = space ? space_search(space, address) : 0;

    if (!space || i == space->mappings.count || space->mappings.items[i].start > address)
        return NULL;
    return &space->mappings.items[i];
}

static int space_reserve(struct space *space, size_t count) {
    int r = charge_set(&space->charge, sizeof(*space) + count * sizeof(struct mapping), NULL);

    return r < 0 ? r : array_reserve(&space->mappings, count - space->mappings.count);
}

/* Makes *space the caller's alone, with room for a mapping that splits another. */
static int space_prepare(struct space **space, struct quota *quota) {
    struct space *old = *space;

    if (old && old->references == 1)
        return space_reserve(old, old->mappings.count + 2);

    CLEANUP(space_unrefp) struct space *copy = malloc(sizeof(*copy));

    if (!copy)
        return -ENOMEM;
    *copy = (struct space){.references = 1, .charge.quota = quota};

    int r = space_reserve(copy, (old ? old->mappings.count : 0) + 2);

    if (r < 0)
        return r;
    if (old) {
        ARRAY_FOREACH (mapping, &old->mappings) {
            dso_ref(mapping->dso);
            copy->mappings.items[copy->mappings.count++] = *mapping;
        }
        copy->jit = old->jit ? dso_ref(old->jit) : NULL;
    }
    space_unref(old);
    *space = TAKE_PTR(copy);
    return 0;
}

static void space_splice(struct space *space, const struct mapping *mapping) {
    struct mapping *items = space->mappings.items;
    size_t first = space_search(space, mapping->start);
    size_t end = first;
    struct mapping pieces[3];
    size_t count = 0;

    while (end < space->mappings.count && items[end].start < mapping->end)
        end++;
    if (first < end && items[first].start < mapping->start) {
        pieces[count] = items[first];
        pieces[count++].end = mapping->start;
    }
    pieces[count++] = *mapping;
    if (first < end && items[end - 1].end > mapping->end) {
        pieces[count] = items[end - 1];
        pieces[count].offset += mapping->end - pieces[count].start;
        pieces[count++].start = mapping->end;
    }
    for (size_t i = 0; i < count; i++)
        dso_ref(pieces[i].dso);
    for (size_t i = first; i < end; i++)
        dso_unref(items[i].dso);
    memmove(items + first + count, items + end, (space->mappings.count - end) * sizeof(*items));
    memcpy(items + first, pieces, count * sizeof(*items));
    space->mappings.count += count - (end - first);
}

int space_map(struct space **space, const struct mapping *mapping, struct quota *quota) {
    const struct mapping *known = space_find(*space, mapping->start);

    /* A JIT compiler reports the same code again each time that it changes its protection. */
    if (known && known->dso == mapping->dso && known->end >= mapping->end &&
        known->start - known->offset == mapping->start - mapping->offset)
        return 0;

    int r = space_prepare(space, quota);

    if (r < 0)
        return r;
    space_splice(*space, mapping);
    (*space)->version = ++latest_version;
    if (mapping->dso->kind == DSO_JIT && (*space)->jit != mapping->dso) {
        if ((*space)->jit)
            dso_unref((*space)->jit);
        (*space)->jit = dso_ref(mapping->dso);
    }
    return 0;
}
