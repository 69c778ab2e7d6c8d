/*
 * --debug-dir and --debuginfod: names for the frames that the daemon left raw, from debug files
 * that only this user has. They are read here and never by the daemon, so they name nobody else's
 * frames.
 */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/error.h"

#include <kperf/types.h>

struct debug_files;

/* `folder` may be NULL, and is borrowed. */
MUST_CHECK int debug_files_new(const char *folder, bool debuginfod, struct debug_files **files,
                               struct error *error);
/* Takes NULL. */
void debug_files_free(struct debug_files *files);
/*
 * Adds to `frame` the name, file and line that it lacks, with memory from `arena`. Returns 1 if it
 * changed anything, 0, or -ENOMEM. It blocks while a file is fetched.
 */
MUST_CHECK int debug_files_complete(struct debug_files *files, struct kperf_frame *frame,
                                    bool is_return, struct arena *arena);
/* The first file with raw frames that has no debug file, and how many have none; or NULL. */
const char *debug_files_missing(const struct debug_files *files, size_t *count);
