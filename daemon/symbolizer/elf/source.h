/* Where an image's files come from. The code that parses them can open nothing by itself. */
#pragma once

#include "lib/base/macro.h"

enum file_role {
    FILE_ITSELF,
    FILE_BY_BUILD_ID,  /* the name is hexadecimal */
    FILE_BY_DEBUGLINK, /* the name has no directory */
    FILE_BY_ALTLINK,   /* the name is a path */
    FILE_ROLE_COUNT,
};

struct file_source {
    /*
     * An fd for the first candidate from number `*place` on, which it moves past that one. -ENOENT
     * when none is left.
     */
    int (*open)(struct file_source *source, enum file_role role, const char *name, unsigned *place);
    /* Not 0. What could not be had is sought again only for a later era. */
    uint64_t era;
};

/* Whether to try what was last tried in era `*tried`, which becomes this one. */
static inline bool file_source_is_newer(const struct file_source *source, uint64_t *tried) {
    if (source->era <= *tried)
        return false;
    *tried = source->era;
    return true;
}
