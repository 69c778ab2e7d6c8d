/* Memory that is freed all at once and never moves. All zeros is an empty arena. */
#pragma once

#include "lib/base/macro.h"

struct arena {
    struct arena_block *newest;
    size_t bytes; /* taken from the heap */
};

void arena_deinit(struct arena *arena);
/* Zeroed memory for `count` items, aligned to 8 bytes; NULL when out of memory. */
void *arena_alloc(struct arena *arena, size_t count, size_t size);
/* A copy with a NUL after it; NULL when out of memory. */
char *arena_copy(struct arena *arena, const void *bytes, size_t size);
char *arena_strdup(struct arena *arena, const char *text);
/* The same for a string that may be NULL. 0 or -ENOMEM. */
MUST_CHECK int arena_strdup_to(struct arena *arena, const char *text, const char **copy);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
