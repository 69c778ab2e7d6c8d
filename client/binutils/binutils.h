/*
 * What objdump and readelf say of a file. They know this machine's instruction set, and where its
 * separate debug files are. Each call runs one of them and waits for it; -ENOENT means that
 * binutils is not installed.
 */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/array.h"

struct source_line {
    const char *file; /* NULL if it is not known */
    uint32_t line;
};

struct listed_instruction {
    uint64_t address; /* as linked; first, for address_upper_bound */
    const char *text;
    const char *symbol; /* NULL if there is none */
    uint64_t symbol_start, symbol_offset;
    struct source_line source;
    struct source_line caller; /* for inlined code, the line of `symbol` that calls it */
    const char *inlined;       /* and the innermost function; else NULL */
};

typedef ARRAY(struct listed_instruction) instruction_list;

/* Appends those from `start` to before `end`, which are none if objdump cannot read the file. */
MUST_CHECK int binutils_disassemble(const char *path, uint64_t start, uint64_t end,
                                    struct arena *arena, instruction_list *list);
/* In hexadecimal; NULL if the file has none. */
MUST_CHECK int binutils_build_id(const char *path, struct arena *arena, const char **build_id);
