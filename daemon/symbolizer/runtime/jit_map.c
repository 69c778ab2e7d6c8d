/*
 * A map grows while it is being searched, so it is not kept sorted. Each level divides the address
 * space into cells, 16 times as wide as those of the level below. An entry is listed at the lowest
 * level whose cells are at least its size, where it touches one cell or two.
 */
#include "daemon/symbolizer/runtime/jit_map.h"

#include <ctype.h>

#define LEVELS 7

static unsigned level_shift(unsigned level) {
    return 8 + 4 * level;
}

static uint64_t cell_of(uint64_t address, unsigned level) {
    return (address >> level_shift(level)) * LEVELS + level;
}

void jit_map_deinit(struct jit_map *map) {
    array_deinit(&map->entries);
    table_deinit(&map->cells);
    buffer_deinit(&map->names);
    buffer_deinit(&map->line);
    *map = (struct jit_map){0};
}

static int add_entry(struct jit_map *map, uint64_t start, uint32_t size, const char *name) {
    unsigned level = 0;

    while (size > UINT64_C(1) << level_shift(level))
        level++;

    uint64_t first = cell_of(start, level);
    uint64_t last = cell_of(start + size - 1, level);
    struct jit_entry entry = {
        .start = start,
        .size = size,
        .name = (uint32_t)map->names.size,
        .older = {(uint32_t)table_get(&map->cells, first), (uint32_t)table_get(&map->cells, last)},
    };

    buffer_append(&map->names, name, strlen(name) + 1);
    if (map->names.failed || array_push(&map->entries, entry) < 0 ||
        table_put(&map->cells, first, map->entries.count) < 0)
        return -ENOMEM;
    return table_put(&map->cells, last, map->entries.count);
}

/* A hexadecimal number and the blanks after it. */
static bool take_number(char **text, uint64_t *number) {
    if (!isxdigit((unsigned char)**text))
        return false;
    errno = 0;
    *number = strtoull(*text, text, 16);

    size_t blanks = strspn(*text, " \t");

    *text += blanks;
    return !errno && blanks;
}

static int add_line(struct jit_map *map, char *text) {
    uint64_t start;
    uint64_t size;

    text[strcspn(text, "\r")] = 0;
    if (!take_number(&text, &start) || !take_number(&text, &size) || !*text || size > UINT32_MAX ||
        start + size < start) {
        map->bad_lines += map->line.size > 1;
        return 0;
    }
    return size ? add_entry(map, start, (uint32_t)size, text) : 0;
}

int jit_map_feed(struct jit_map *map, const void *bytes, size_t size) {
    struct cursor in = cursor_over(bytes, size);

    if (size > JIT_MAP_BYTES_MAX - map->bytes)
        return -EFBIG;
    map->bytes += size;
    while (in.left) {
        const uint8_t *end = memchr(in.at, '\n', in.left);
        size_t length = end ? (size_t)(end - in.at) : in.left;

        buffer_append(&map->line, in.at, MIN(length, JIT_LINE_MAX - map->line.size));
        if (!end)
            break;
        cursor_take(&in, length + 1);

        char *line = buffer_cstring(&map->line);
        int r = line ? add_line(map, line) : -ENOMEM;

        buffer_clear(&map->line);
        if (r < 0)
            return r;
    }
    return buffer_status(&map->line);
}

uint32_t jit_map_find(const struct jit_map *map, uint64_t address, struct symbol *found) {
    uint32_t newest = 0;

    for (unsigned level = 0; level < LEVELS; level++) {
        uint64_t cell = cell_of(address, level);

        for (uint32_t number = (uint32_t)table_get(&map->cells, cell); number > newest;) {
            const struct jit_entry *entry = &map->entries.items[number - 1];

            if (address - entry->start < entry->size) {
                *found = (struct symbol){(const char *)map->names.data + entry->name, entry->start,
                                         entry->size};
                newest = number;
            }
            number = entry->older[cell_of(entry->start, level) != cell];
        }
    }
    return newest;
}
