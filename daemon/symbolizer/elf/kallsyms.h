/* The kernel's functions, with those of its modules and BPF programs. All zeros is empty. */
#pragma once

#include "daemon/symbolizer/elf/symtab.h"

struct kallsyms {
    struct symtab functions;
    struct symtab modules; /* the functions of modules again, named "[ext4]" */
    uint64_t text_start, text_end;
};

void kallsyms_deinit(struct kallsyms *kallsyms);
/* Reads the text of /proc/kallsyms, and overwrites it. -EPERM if its addresses are hidden. */
MUST_CHECK int kallsyms_parse(struct kallsyms *kallsyms, char *text);
/* `module` is NULL for the kernel itself. */
bool kallsyms_find(const struct kallsyms *kallsyms, uint64_t address, struct symbol *found,
                   const char **module);

/* Whether the code at this address stays until the next boot, so that its name cannot change. */
static inline bool kallsyms_is_fixed(const struct kallsyms *kallsyms, uint64_t address) {
    return address >= kallsyms->text_start && address < kallsyms->text_end;
}
