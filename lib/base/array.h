/* The growable array. All zeros is an empty one; growing moves the items. */
#pragma once

#include "lib/base/macro.h"

#include <string.h>

#define ARRAY(type)      \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

MUST_CHECK int array_grow(void *items, size_t *capacity, size_t wanted, size_t item_size);

/* Makes room for `more` items after the last. 0 or -ENOMEM. */
#define array_reserve(array, more)                                                  \
    ((array)->capacity - (array)->count >= (size_t)(more)                           \
         ? 0                                                                        \
         : array_grow(&(array)->items, &(array)->capacity, (array)->count + (more), \
                      sizeof(__typeof__(*(array)->items))))

/* Appends a value. 0 or -ENOMEM. */
#define array_push(array, ...)   \
    (array_reserve(array, 1) < 0 \
         ? -ENOMEM               \
         : ((array)->items[(array)->count] = (__VA_ARGS__), (array)->count++, 0))

/* Appends a value, and gives its address; NULL if out of memory. */
#define array_add(array, ...) \
    (array_push(array, __VA_ARGS__) < 0 ? NULL : &(array)->items[(array)->count - 1])

/* Removes an item by moving the last one into its place. */
#define array_swap_remove(array, index) \
    ((void)((array)->items[index] = (array)->items[(array)->count - 1]), (void)(array)->count--)

#define array_sort(array, compare)                                                             \
    ((array)->count > 1                                                                        \
         ? qsort((array)->items, (array)->count, sizeof(__typeof__(*(array)->items)), compare) \
         : (void)0)

#define array_deinit(array) \
    (free((array)->items), (array)->items = NULL, (void)((array)->count = (array)->capacity = 0))

/* `item` points at each item in turn. The array must not grow meanwhile. */
#define ARRAY_FOREACH(item, array)                           \
    for (__typeof__(*(array)->items) *item = (array)->items; \
         item && item < (array)->items + (array)->count; item++)

/* For CLEANUP on an array whose items own nothing. */
static inline void array_cleanup(void *array) {
    freep(array);
}

/* How many of the sorted items, which each begin with an address, start at or below `address`. */
static inline size_t address_upper_bound(const void *items, size_t count, size_t item_size,
                                         uint64_t address) {
    size_t low = 0;

    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (*(const uint64_t *)((const char *)items + middle * item_size) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
