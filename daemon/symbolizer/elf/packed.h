/*
 * Functions by address, in half the room that a symtab takes: neighbours tend to start or end with
 * the same letters, so each keeps only how it differs from the one before. All zeros is empty.
 */
#pragma once

#include "daemon/symbolizer/elf/symtab.h"

#define PACKED_NAME_MAX 1024 /* longer ones are cut */

/* Decoding can begin here. */
struct packed_run {
    uint64_t start;
    size_t offset; /* into `bytes` */
};

struct packed {
    ARRAY(struct packed_run) runs;
    struct buffer bytes; /* of each: gap, size, bytes kept at either end, bytes added, and those */
    size_t count;
    uint64_t end;                   /* of the last one added */
    char name[PACKED_NAME_MAX + 1]; /* of the last one added or found */
};

void packed_deinit(struct packed *packed);
/* Add all before the first look-up, in order of address, and without overlaps. */
MUST_CHECK int packed_add(struct packed *packed, struct symbol symbol);
/* The name lasts until the next call. */
bool packed_find(struct packed *packed, uint64_t address, struct symbol *found);
