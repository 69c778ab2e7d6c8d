/* Functions by address. Add them in any order, finish, then look up. All zeros is empty. */
#pragma once

#include "lib/base/array.h"
#include "lib/base/buffer.h"

#define SYMBOL_NAME_MAX (16 * KIB)

enum symbol_binding {
    SYMBOL_GLOBAL,
    SYMBOL_WEAK,
    SYMBOL_LOCAL,
};

struct symbol {
    const char *name; /* lasts until its table changes */
    uint64_t start;
    uint64_t size;
};

struct symtab_entry {
    uint64_t start;
    uint32_t size;
    uint32_t name; /* an offset into `names`; the byte before it ranks the entry among aliases */
};

struct symtab {
    ARRAY(struct symtab_entry) entries;
    struct buffer names;
};

void symtab_deinit(struct symtab *table);
/*
 * Copies the symbol, without any "@VERSION". A `label` has no size of its own: the size given is
 * the most that it can have, and it ends at the next symbol. -EFBIG if the table is full.
 */
MUST_CHECK int symtab_add(struct symtab *table, struct symbol symbol, enum symbol_binding binding,
                          bool label);
/* Sorts the table, and keeps the most recognisable name for each address. */
void symtab_finish(struct symtab *table);
/* The innermost symbol that contains `address`. */
bool symtab_find(const struct symtab *table, uint64_t address, struct symbol *found);
