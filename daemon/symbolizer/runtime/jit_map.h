/*
 * A process's generated code. It is read from a perf-PID.map, lines of "START SIZE NAME" with
 * hexadecimal numbers, or from a jitdump. Where entries overlap, the latest wins. All zeros is
 * empty.
 */
#pragma once

#include "daemon/symbolizer/elf/symtab.h"
#include "lib/base/table.h"

#define JIT_MAP_BYTES_MAX (256 * MIB)
#define JIT_LINE_MAX 4096

struct jit_entry {
    uint64_t start;
    uint32_t size;
    uint32_t name;     /* an offset into `names` */
    uint32_t older[2]; /* the next entry in the cell of its first byte, and of its last */
    uint32_t first_line, line_count; /* in `lines` */
    uint64_t time;                   /* when the code was made; or 0 */
};

/* The source of the code from `offset` in its entry on. */
struct jit_line {
    uint32_t offset, line;
    uint32_t file; /* an offset into `names` */
};

/* Where the reading of a jitdump has got to. */
struct jit_dump_state {
    bool has_header, has_times;
    uint32_t line_bias;
    uint64_t skipped;  /* of the present record, beyond what is kept of it */
    uint64_t lines_of; /* the code that the lines from `pending_line` on are for */
    uint32_t pending_line;
};

struct jit_map {
    ARRAY(struct jit_entry) entries; /* numbered from 1 */
    struct table cells;              /* a level and a range of addresses, to its newest entry */
    struct buffer names;
    ARRAY(struct jit_line) lines;
    struct jit_dump_state dump;
    bool is_dump;
    struct buffer line; /* an unfinished last line, or record */
    uint64_t bytes;     /* fed so far */
    uint64_t bad_lines;
};

void jit_map_deinit(struct jit_map *map);
/* Parses the next bytes of the file, split anywhere. -EFBIG beyond JIT_MAP_BYTES_MAX. */
MUST_CHECK int jit_map_feed(struct jit_map *map, const void *bytes, size_t size);
/* Sets the entry's `name` and `older`. Ignores an entry that is empty or wraps around. */
MUST_CHECK int jit_map_add(struct jit_map *map, struct jit_entry entry, const char *name);
/* As jit_map_find, but passes over entries that were made after `time`. */
uint32_t jit_map_find_at(const struct jit_map *map, uint64_t address, uint64_t time,
                         struct symbol *found);
/* The line of an address in the entry with that number; or NULL. */
const struct jit_line *jit_map_line(const struct jit_map *map, uint32_t number, uint64_t address);
/* The number of the entry that holds `address`, or 0. */
uint32_t jit_map_find(const struct jit_map *map, uint64_t address, struct symbol *found);
