/*
 * The frames that runtimes have named, which are all that leaves of a target's memory. A frame's id
 * is a hash of its content, so it is the same in every process, and never comes to mean another.
 *
 * There are two generations. An id can be looked up until the second function_table_rotate after it
 * was last added. All zeros is empty.
 */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/table.h"

#define FUNCTION_TEXT_MAX 1024 /* of a name or path, with its NUL */
#define FUNCTION_GENERATION_BYTES (16 * MIB)

struct runtime_function {
    const char *name;
    const char *module;
    const char *file; /* NULL for code that is the runtime's own, such as a stub */
    uint32_t line;
};

struct function_generation {
    struct table by_id;
    struct arena arena;
};

struct function_table {
    struct function_generation newer, older;
    uint64_t seed;
};

void function_table_deinit(struct function_table *table);
/* 0 if there is no room. */
uint64_t function_table_add(struct function_table *table, const struct runtime_function *function);
/* Or NULL. */
const struct runtime_function *function_table_find(const struct function_table *table, uint64_t id);
/* Drops the older generation if the newer is full. Returns whether it did. */
bool function_table_rotate(struct function_table *table);
