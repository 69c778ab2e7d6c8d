/*
 * An ELF file while it is being read. It is read into memory, never mapped: its owner may truncate
 * or rewrite it at any time, and a mapping that stayed in a cache would keep its mount busy.
 */
#pragma once

#include "daemon/ipc/symbolizer_protocol.h"
#include "daemon/symbolizer/elf/symtab.h"

#include <gelf.h>
#include <sys/stat.h>

#define SECTION_BYTES_MAX (512 * MIB)
#define SEGMENTS_MAX 256

struct elf_file {
    Elf *elf;
    GElf_Ehdr header;
    int fd; /* -1 once detached */
    struct stat opened;
};

#define ELF_FILE_INIT ((struct elf_file){.fd = -1})

struct build_id {
    char hex[2 * BUILD_ID_BYTES_MAX + 1]; /* "" if there is none */
};

/* The start addresses of functions, from .eh_frame_hdr. Sorted. */
struct function_starts {
    uint64_t *items; /* as ARRAY(uint64_t) */
    size_t count;
    size_t capacity;
    ARRAY(uint64_t) entries; /* for each, the file offset of its entry in .eh_frame */
    uint64_t bias;           /* from such an offset to its address */
};

/* Takes `fd`, even on failure; a negative one is returned as the error. -ENOEXEC if not ELF. */
MUST_CHECK int elf_file_open(struct elf_file *file, int fd);
/* `bytes` must outlive the file. */
MUST_CHECK int elf_file_over(struct elf_file *file, void *bytes, size_t size);
/* Closes the fd, and keeps what was read. -ESTALE if the file changed meanwhile. */
MUST_CHECK int elf_file_detach(struct elf_file *file);
void elf_file_deinit(struct elf_file *file);

/* The first section of this name that has content, or NULL. `header` may be NULL. */
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header);
/* The content of a section; NULL if it is absent, damaged or over SECTION_BYTES_MAX. */
Elf_Data *elf_section_data(Elf_Scn *section);
/* Why a section could not be read: -EFBIG if it is large and all there, else -EBADMSG. */
int elf_section_error(const struct elf_file *file, Elf_Scn *section);
/* The first segment of this type. */
bool elf_file_segment(const struct elf_file *file, GElf_Word type, GElf_Phdr *header);
/* Appends `size` bytes at an address, or as many as their segment has. -EBADMSG if it has none. */
MUST_CHECK int elf_file_read_at(const struct elf_file *file, uint64_t address, uint64_t size,
                                struct buffer *out);
bool elf_file_has_sections(const struct elf_file *file);
/* Whether the section headers that the file claims are all there. */
bool elf_file_is_complete(const struct elf_file *file);

struct build_id build_id_from(const void *bytes, size_t size);
struct build_id elf_file_build_id(const struct elf_file *file);

MUST_CHECK int elf_file_read_starts(const struct elf_file *file, struct function_starts *starts);
void function_starts_deinit(struct function_starts *starts);
/* The first start above `address`, or UINT64_MAX. */
uint64_t function_starts_after(const struct function_starts *starts, uint64_t address);

enum symbol_binding elf_symbol_binding(const GElf_Sym *symbol);
/* Adds the functions in SHT_SYMTAB or SHT_DYNSYM. -ENOENT if there is no such table. */
MUST_CHECK int elf_file_read_symbols(const struct elf_file *file, GElf_Word type,
                                     const struct function_starts *starts, struct symtab *table);
