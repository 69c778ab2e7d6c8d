/* The names in a directory of sysfs or tracefs, in natural order. All zeros is an empty list. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/array.h"

#define NAMES_MAX 16384

struct names {
    ARRAY(const char *) list;
    struct arena arena;
};

/* Takes over `fd`. Leaves out names that begin with a dot. -E2BIG beyond NAMES_MAX. */
MUST_CHECK int names_read_directory(struct names *names, int fd, bool only_directories);
/* The list's own spelling of a name in any letter case, or NULL. An exact match wins. */
const char *names_find(const struct names *names, const char *name);
void names_deinit(struct names *names);

/* Whether a name from outside is one path component that leads nowhere but down. */
bool name_is_plain(const char *name);
