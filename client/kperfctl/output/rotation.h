/*
 * The folder of --rotate: a file for each stretch of time, named for when it began, and the oldest
 * removed as --retain says. Only files with such names are ever removed.
 */
#pragma once

#include "client/kperfctl/output/output.h"

/* 0 is no limit. */
struct rotation_limits {
    uint64_t every_ns;
    uint64_t retain_ns;
    uint64_t retain_bytes;
};

struct rotation {
    struct rotation_limits limits;
    const char *folder;
    int folder_fd; /* locked, so that two recorders do not share it */
    char *path;    /* of the current file */
    uint64_t due_ns;
};

#define ROTATION_NONE ((struct rotation){.folder_fd = -1, .due_ns = UINT64_MAX})

/* Makes the folder if it is not there. */
MUST_CHECK int rotation_init(struct rotation *rotation, const char *folder,
                             struct rotation_limits limits, struct error *error);
void rotation_deinit(struct rotation *rotation);
/* Opens the next file. `out` is OUTPUT_IN_MEMORY. */
MUST_CHECK int rotation_open(struct rotation *rotation, struct output *out, struct error *error);
bool rotation_is_due(const struct rotation *rotation, const struct output *out);
/* Removes what is past --retain, but never the current file. */
MUST_CHECK int rotation_prune(const struct rotation *rotation, struct error *error);
