/* Symbols from a text file with one on each line. All zeros is an empty list. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/array.h"

#include <sys/types.h>

struct listed_symbol {
    uint64_t start, end;
    const char *name;
};

struct symbol_list {
    ARRAY(struct listed_symbol) symbols;
    struct arena arena;
};

void symbol_list_deinit(struct symbol_list *list);
/* These replace the list. Where the kernel hides its addresses, it is left empty. */
MUST_CHECK int symbol_list_read_kallsyms(struct symbol_list *list);
/* Anyone can write to /tmp, so the file must be `owner`'s, the caller's or root's. */
MUST_CHECK int symbol_list_read_perf_map(struct symbol_list *list, const char *path, uid_t owner);
/* For kallsyms, which is sorted. */
const struct listed_symbol *symbol_list_search(const struct symbol_list *list, uint64_t address);
/* For a perf map, where a later line replaces an earlier one. */
const struct listed_symbol *symbol_list_find_last(const struct symbol_list *list, uint64_t address);
