/* Source lines and inlined calls from DWARF. Indexes are built as they are first needed. */
#pragma once

#include "daemon/symbolizer/elf/dwarf_file.h"
#include "daemon/symbolizer/elf/file_source.h"

struct line_index;

/* The strings last as long as the index. What is unknown is 0 or NULL. */
struct source_frame {
    const char *symbol;    /* mangled, if the language does that */
    const char *directory; /* that `file` is relative to */
    const char *file;
    uint32_t line;
    uint32_t first_line; /* of the function */
};

/* `file` must outlive the result. */
MUST_CHECK int lines_new(const struct dwarf_file *file, struct line_index **lines);
void lines_free(struct line_index *lines);
/* The functions at `address`, innermost first, each with the line that it is at; their number. */
size_t lines_find(struct line_index *lines, struct file_source *source, uint64_t address,
                  struct source_frame frames[static INLINE_DEPTH_MAX]);
