/* The names of functions in DWARF. All zeros is an empty cache. */
#pragma once

#include "lib/base/intern.h"

#include <elfutils/libdw.h>

struct die_names {
    struct table by_die; /* to an id in `texts` */
    struct intern texts;
};

void die_names_deinit(struct die_names *names);
/*
 * The function's symbol. g++ records none for what is local to a file, so with `qualify` such a
 * function is named by the scopes that it is declared in. Lasts as long as `names` and the DWARF.
 */
const char *die_name(struct die_names *names, Dwarf_Die *function, bool qualify);
/* Follows abstract origins and specifications. NULL if there is none. */
const char *die_string(Dwarf_Die *die, unsigned attribute);
/* Where it is declared; or 0. */
uint32_t die_first_line(Dwarf_Die *die);
