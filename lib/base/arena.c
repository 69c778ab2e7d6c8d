#include "lib/base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define BLOCK_MIN 896
#define BLOCK_MAX (64 * KIB)

struct arena_block {
    struct arena_block *older;
    size_t used;
    size_t size;
    uint8_t data[];
};

void arena_deinit(struct arena *arena) {
    while (arena->newest) {
        struct arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
    arena->bytes = 0;
}

void *arena_alloc(struct arena *arena, size_t count, size_t size) {
    struct arena_block *block = arena->newest;
    size_t wanted;

    if (__builtin_mul_overflow(count, size, &wanted) || wanted > SIZE_MAX / 2)
        return NULL;
    wanted = roundup(wanted, sizeof(uint64_t));
    if (!block || block->size - block->used < wanted) {
        size_t room = MAX(wanted, MIN(MAX(arena->bytes, BLOCK_MIN), BLOCK_MAX));

        block = malloc(sizeof(*block) + room);
        if (!block)
            return NULL;
        *block = (struct arena_block){.older = arena->newest, .size = room};
        arena->newest = block;
        arena->bytes += room;
    }
    block->used += wanted;
    return memset(block->data + block->used - wanted, 0, wanted);
}

char *arena_copy(struct arena *arena, const void *bytes, size_t size) {
    char *copy = arena_alloc(arena, size + 1, 1);

    if (copy && size)
        memcpy(copy, bytes, size);
    return copy;
}

char *arena_strdup(struct arena *arena, const char *text) {
    return arena_copy(arena, text, strlen(text));
}

char *arena_printf(struct arena *arena, const char *format, ...) {
    char *text;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        return NULL;

    char *copy = arena_copy(arena, text, (size_t)length);
    free(text);
    return copy;
}

int arena_strdup_to(struct arena *arena, const char *text, const char **copy) {
    *copy = text ? arena_strdup(arena, text) : NULL;
    return text && !*copy ? -ENOMEM : 0;
}
