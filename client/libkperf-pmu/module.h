/* An ELF file that the caller opens itself, for <kperf/symbol.h>. One thread at a time. */
#pragma once

#include "lib/base/arena.h"

#include <kperf/symbol.h>

struct elf_module;

/* `root` goes before `path`. On failure the result is NULL, and is recorded with `absent` if there
 * is no such file. */
struct elf_module *module_open(const char *root, const char *path, int absent);
void module_free(struct elf_module *module);
DEFINE_CLEANUP(struct elf_module, module_free)

/* From the start of its first segment to the end of its last, as linked. */
void module_span(const struct elf_module *module, uint64_t *start, uint64_t *end);
/* The address as linked at which an executable mapping from `offset` begins; false if it has no
 * code. */
bool module_mapped_at(const struct elf_module *module, uint64_t offset, uint64_t *address);
/* Fills in what the file says of symbol->codeMapAddr. Strings are put in `arena`, or left as they
 * are. */
void module_name(struct elf_module *module, bool lines, struct arena *arena, struct Symbol *symbol);
/* Gives each string that is still NULL its value for "unknown". False when out of memory. */
bool symbol_finish(struct Symbol *symbol, const char *module, const char *root,
                   struct arena *arena);
