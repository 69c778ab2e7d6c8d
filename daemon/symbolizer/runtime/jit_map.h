/*
 * A perf-PID.map: lines of "START SIZE NAME", with hexadecimal numbers. Where entries overlap, the
 * latest wins. All zeros is an empty map.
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
};

struct jit_map {
    ARRAY(struct jit_entry) entries; /* numbered from 1 */
    struct table cells;              /* a level and a range of addresses, to its newest entry */
    struct buffer names;
    struct buffer line; /* an unfinished last line */
    uint64_t bytes;     /* fed so far */
    uint64_t bad_lines;
};

void jit_map_deinit(struct jit_map *map);
/* Parses the next bytes of the file, split anywhere. -EFBIG beyond JIT_MAP_BYTES_MAX. */
MUST_CHECK int jit_map_feed(struct jit_map *map, const void *bytes, size_t size);
/* The number of the entry that holds `address`, or 0. */
uint32_t jit_map_find(const struct jit_map *map, uint64_t address, struct symbol *found);
