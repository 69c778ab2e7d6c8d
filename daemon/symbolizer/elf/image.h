/*
 * One version of an executable or library. Its segments and symbols are read at once; its debug
 * file, DWARF and unwind tables on first use. It holds no fd between calls.
 */
#pragma once

#include "daemon/symbolizer/elf/debug_file.h"
#include "daemon/symbolizer/elf/go_table.h"
#include "lib/base/table.h"

struct image_segment {
    uint64_t offset, size, address;
};

/* DWARF that has been read into memory. */
struct debug_info {
    struct dwarf_file own, shared;
    struct line_index *lines;
};

struct elf_image {
    struct debug_link link;
    struct stat status; /* of the file */
    GElf_Half machine;
    uint64_t entry;
    ARRAY(struct image_segment) segments; /* the executable ones */
    struct function_starts starts;
    struct symtab symbols, stubs;
    struct go_table go;
    int partial_error; /* -EBADMSG or -EFBIG, if some of it could not be read */
    bool stripped;     /* `symbols` lacks local functions */
    bool has_eh_frame, has_dwarf, has_debug_frame;
    struct buffer memory; /* the whole content, if there is no file */

    /* Loaded on demand. */
    struct symtab debug_symbols;
    struct debug_info debug;
    struct elf_file eh_file;
    Dwarf_CFI *eh_frame;
    struct table chunks;    /* parts of the file, by their number */
    uint64_t chunks_failed; /* the generation in which one could not be read */
    uint64_t symbols_tried, debug_tried, eh_frame_tried, debug_frame_tried; /* generations */
};

/* Reads `file` and detaches it. */
MUST_CHECK int image_new(struct elf_file *file, struct elf_image **image);
/* The vDSO of this process, which is that of every process with the same ABI. */
MUST_CHECK int image_new_vdso(struct elf_image **image);
void image_free(struct elf_image *image);
DEFINE_CLEANUP(struct elf_image, image_free)

/* Whether `file` is a copy of the image's: the same build, size, time and owner. */
bool image_matches(const struct elf_image *image, const struct elf_file *file);
/* The ELF virtual address of a file offset. False outside the executable segments. */
bool image_address(const struct elf_image *image, uint64_t offset, uint64_t *address);
/* Asks no separate debug file. */
bool image_find_own_symbol(struct elf_image *image, uint64_t address, struct symbol *found);
bool image_find_symbol(struct elf_image *image, struct file_source *source, uint64_t address,
                       struct symbol *found);
/* The bounds of the function at `address` by its entry in .eh_frame, with no name. */
bool image_find_unwind_entry(struct elf_image *image, struct file_source *source, uint64_t address,
                             struct symbol *found);
/* Reads up to `size` bytes of an executable segment. Returns how many. */
size_t image_read_code(struct elf_image *image, struct file_source *source, uint64_t address,
                       uint8_t *out, size_t size);
/* As lines_find. */
size_t image_find_lines(struct elf_image *image, struct file_source *source, uint64_t address,
                        struct source_frame frames[static INLINE_DEPTH_MAX]);
/* The row of the unwind tables, for the caller to free. -ENOENT if they do not cover `address`. */
MUST_CHECK int image_find_frame(struct elf_image *image, struct file_source *source,
                                uint64_t address, Dwarf_Frame **frame);
