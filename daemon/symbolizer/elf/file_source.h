/* How the ELF code gets its files, since seccomp lets it open none. */
#pragma once

#include "daemon/ipc/symbolizer_protocol.h"

struct file_source {
    /*
     * An fd for the first file that exists from number `*candidate` on, which it advances past that
     * file. -ENOENT when none is left.
     */
    int (*open)(struct file_source *source, enum file_role role, const char *name,
                unsigned *candidate);
    /* Not 0. A file that was missing is looked up again only in a later generation. */
    uint64_t generation;
};

/* Whether this generation is later than `*tried`, which is then set to it. */
static inline bool file_source_is_newer(const struct file_source *source, uint64_t *tried) {
    if (source->generation <= *tried)
        return false;
    *tried = source->generation;
    return true;
}
