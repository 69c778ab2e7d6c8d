/* Finds the files that hold what was stripped from another, and checks that they belong to it. */
#pragma once

#include "daemon/symbolizer/elf/elf_file.h"
#include "daemon/symbolizer/elf/source.h"

#include <elfutils/libdw.h>
#include <limits.h>

/* How a file refers to its debug file. */
struct debug_link {
    struct build_id build_id;
    char name[NAME_MAX + 1]; /* "" if there is none */
    uint32_t crc;
};

void debug_link_read(const struct elf_file *file, struct debug_link *link);
/* -ENOENT if no candidate matches. */
MUST_CHECK int debug_file_open(const struct debug_link *link, struct file_source *source,
                               struct elf_file *file);
/* The file that dwz moved the common parts of `dwarf` to. -ENOENT if none is named, or found. */
MUST_CHECK int debug_file_open_shared(Dwarf *dwarf, struct file_source *source,
                                      struct elf_file *file);
/* Unpacks MiniDebugInfo into `bytes`, and opens it there. -ENOENT if `outer` has none. */
MUST_CHECK int debug_file_open_mini(const struct elf_file *outer, struct buffer *bytes,
                                    struct elf_file *file);
