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
    array_deinit(&map->lines);
    table_deinit(&map->cells);
    buffer_deinit(&map->names);
    buffer_deinit(&map->line);
    *map = (struct jit_map){0};
}

int jit_map_add(struct jit_map *map, struct jit_entry entry, const char *name) {
    unsigned level = 0;

    if (!entry.size || entry.start + entry.size < entry.start)
        return 0;
    while (entry.size > UINT64_C(1) << level_shift(level))
        level++;

    uint64_t first = cell_of(entry.start, level);
    uint64_t last = cell_of(entry.start + entry.size - 1, level);

    entry.name = (uint32_t)map->names.size;
    entry.older[0] = (uint32_t)table_get(&map->cells, first);
    entry.older[1] = (uint32_t)table_get(&map->cells, last);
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
    return jit_map_add(map, (struct jit_entry){start, .size = (uint32_t)size}, text);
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

uint32_t jit_map_find_at(const struct jit_map *map, uint64_t address, uint64_t time,
                         struct symbol *found) {
    uint32_t newest = 0;

    for (unsigned level = 0; level < LEVELS; level++) {
        uint64_t cell = cell_of(address, level);

        for (uint32_t number = (uint32_t)table_get(&map->cells, cell); number > newest;) {
            const struct jit_entry *entry = &map->entries.items[number - 1];

            if (address - entry->start < entry->size && entry->time <= time) {
                *found = (struct symbol){(const char *)map->names.data + entry->name, entry->start,
                                         entry->size};
                newest = number;
            }
            number = entry->older[cell_of(entry->start, level) != cell];
        }
    }
    return newest;
}

uint32_t jit_map_find(const struct jit_map *map, uint64_t address, struct symbol *found) {
    return jit_map_find_at(map, address, UINT64_MAX, found);
}

const struct jit_line *jit_map_line(const struct jit_map *map, uint32_t number, uint64_t address) {
    const struct jit_entry *entry = &map->entries.items[number - 1];
    const struct jit_line *best = NULL;

    for (uint32_t i = 0; i < entry->line_count; i++) {
        const struct jit_line *line = &map->lines.items[entry->first_line + i];

        if (line->offset <= address - entry->start && (!best || line->offset >= best->offset))
            best = line;
    }
    return best ?: entry->line_count ? &map->lines.items[entry->first_line] : NULL;
}
