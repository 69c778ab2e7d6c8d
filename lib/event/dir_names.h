/* The names in a directory of sysfs or tracefs, in natural order. All zeros is an empty list. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/array.h"

#define DIR_NAMES_MAX 16384

struct dir_names {
    ARRAY(const char *) list;
    struct arena arena;
};

/* Takes over `fd`. Leaves out names that begin with a dot. -E2BIG beyond NAMES_MAX. */
MUST_CHECK int dir_names_read(struct dir_names *names, int fd, bool only_directories);
/* The list's own spelling of a name in any letter case, or NULL. An exact match wins. */
const char *dir_names_find(const struct dir_names *names, const char *name);
void dir_names_deinit(struct dir_names *names);

/* Whether an untrusted name is one path component that does not begin with a dot. */
bool name_is_plain(const char *name);
