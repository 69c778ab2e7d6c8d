/* Finds Go's table of functions in a program or library, however it was linked or stripped. */
#pragma once

#include "daemon/symbolizer/elf/elf_file.h"
#include "daemon/symbolizer/elf/go_table.h"

/* Fills an empty `table`. -ENOENT if the file has none that can be read. */
MUST_CHECK int go_module_read(const struct elf_file *file, struct go_table *table);
