/* Names for PLT stubs, which no symbol table lists. */
#pragma once

#include "daemon/symbolizer/elf/elf_file.h"

/* Fills `stubs` with "NAME@plt". `functions` names the stubs that go through an ifunc. */
MUST_CHECK int plt_read(const struct elf_file *file, const struct symtab *functions,
                        struct symtab *stubs);
