/* Finds separate debug files, and checks them by build id or CRC. */
#pragma once

#include "daemon/symbolizer/elf/dwarf_file.h"
#include "daemon/symbolizer/elf/file_source.h"

#include <limits.h>

/* A file's build id and .gnu_debuglink. */
struct debug_link {
    struct build_id build_id;
    char name[NAME_MAX + 1]; /* "" if there is none */
    uint32_t crc;
};

void debug_link_read(const struct elf_file *file, struct debug_link *link);
/* -ENOENT if no candidate matches. */
MUST_CHECK int debug_file_open(const struct debug_link *link, struct file_source *source,
                               struct elf_file *file);
/* The file that dwz made of what `own` shares with others. -ENOENT if none is named, or found. */
MUST_CHECK int debug_file_open_shared(const struct dwarf_file *own, struct file_source *source,
                                      struct elf_file *file);
/* Decompresses .gnu_debugdata into `bytes`, and opens it there. -ENOENT if `outer` has none. */
MUST_CHECK int debug_file_open_mini(const struct elf_file *outer, struct buffer *bytes,
                                    struct elf_file *file);
