/* The other half of a unit that was compiled with -gsplit-dwarf, from a .dwo or a .dwp file. */
#pragma once

#include "daemon/symbolizer/elf/dwarf_file.h"
#include "daemon/symbolizer/elf/file_source.h"

/* The .dwp file of a program, read when it is first needed. */
struct split_package {
    struct dwarf_file file;
    uint64_t tried; /* the generation */
};

struct split_unit {
    struct dwarf_file object; /* unused if it is from the package */
    struct dwarf_file view;
    Dwarf_Die die;
};

bool split_is_skeleton(Dwarf_Die *unit);
/* NULL if no file has the unit. `program`, which has the skeleton, and `package` must outlive it.
 */
struct split_unit *split_unit_new(const struct dwarf_file *program, Dwarf_Die *skeleton,
                                  struct split_package *package, struct file_source *source);
void split_unit_free(struct split_unit *unit);
