/* A file's DWARF, read into memory and in a form that libdw takes. */
#pragma once

#include "daemon/symbolizer/elf/elf_file.h"

#include <elfutils/libdw.h>

#define VIEW_SECTIONS_MAX 8

struct dwarf_file {
    struct elf_file file;
    Dwarf *dwarf;
    ARRAY(void *) blocks; /* that its sections are in */
    Elf *view;            /* what `dwarf` reads, if not the file */
};

#define DWARF_FILE_INIT ((struct dwarf_file){.file.fd = -1})

/* Borrowed bytes. */
struct dwarf_section {
    const char *name;
    const uint8_t *bytes; /* NULL if it is absent */
    size_t size;
};

/* Reads `file`, which the caller has opened, and detaches it. -ENOENT if it has no DWARF. */
MUST_CHECK int dwarf_file_read(struct dwarf_file *file);
/* The same for a .dwo or a .dwp, which libdw is not shown: `dwarf` stays NULL. */
MUST_CHECK int dwarf_file_read_sections(struct dwarf_file *file);
/* Reads these sections as if they were all of a file for the machine of `like`. */
MUST_CHECK int dwarf_file_view(struct dwarf_file *file, const struct elf_file *like,
                               const struct dwarf_section *sections, size_t count);
void dwarf_file_deinit(struct dwarf_file *file);
/* After dwarf_file_read. */
struct dwarf_section dwarf_file_section(const struct dwarf_file *file, const char *name);
