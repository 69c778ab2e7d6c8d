#include "daemon/symbolizer/runtime/functions.h"

#include <string.h>

static void generation_deinit(struct function_generation *generation) {
    table_deinit(&generation->by_id);
    arena_deinit(&generation->arena);
    *generation = (struct function_generation){0};
}

void function_table_deinit(struct function_table *table) {
    generation_deinit(&table->newer);
    generation_deinit(&table->older);
}

static uint64_t hash_text(uint64_t seed, const char *text) {
    return text ? hash_bytes(seed, text, strlen(text)) : seed;
}

uint64_t function_table_add(struct function_table *table, const struct runtime_function *function) {
    struct function_generation *newer = &table->newer;

    table->seed = table->seed ?: random_u64();

    uint64_t id = hash_text(table->seed + function->line, function->name);

    id = hash_text(hash_text(id, function->module), function->file) | 1;
    if (table_get(&newer->by_id, id))
        return id;
    if (newer->arena.bytes > 2 * FUNCTION_GENERATION_BYTES)
        return 0;

    struct runtime_function *copy = arena_alloc(&newer->arena, 1, sizeof(*copy));

    if (!copy || arena_strdup_to(&newer->arena, function->name, &copy->name) < 0 ||
        arena_strdup_to(&newer->arena, function->module, &copy->module) < 0 ||
        arena_strdup_to(&newer->arena, function->file, &copy->file) < 0)
        return 0;
    copy->line = function->line;
    return table_add(&newer->by_id, id, (uintptr_t)copy) < 0 ? 0 : id;
}

const struct runtime_function *function_table_find(const struct function_table *table,
                                                   uint64_t id) {
    return table_pointer(table_get(&table->newer.by_id, id) ?: table_get(&table->older.by_id, id));
}

bool function_table_rotate(struct function_table *table) {
    if (table->newer.arena.bytes < FUNCTION_GENERATION_BYTES)
        return false;
    generation_deinit(&table->older);
    SWAP(table->older, table->newer);
    return true;
}
