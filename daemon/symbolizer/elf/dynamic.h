/* What the dynamic segment of a 64-bit file leads to, which needs no section headers. */
#pragma once

#include "daemon/symbolizer/elf/elf_file.h"

/* Adds the functions that the file exports. -ENOENT if it has no such table. */
MUST_CHECK int dynamic_read_symbols(const struct elf_file *file, struct symtab *table);
/* Fills in the pointers into the file itself, as if it were loaded at 0, in `data` from `start`. */
void dynamic_relocate(const struct elf_file *file, uint64_t start, struct buffer *data);
