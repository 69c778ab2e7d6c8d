/* Threads that help one caller through a list of independent jobs. */
#pragma once

#include "lib/base/macro.h"

#define CREW_MAX 15

struct crew;

MUST_CHECK int crew_new(size_t helpers, struct crew **crew);
/* Takes NULL. */
void crew_free(struct crew *crew);
/* Calls `job` once for each index below `count`, and returns when all are done. Takes NULL. */
void crew_run(struct crew *crew, void (*job)(void *context, size_t index), void *context,
              size_t count);
