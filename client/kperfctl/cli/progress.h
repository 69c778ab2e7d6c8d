/* A line on the terminal that shows how a long run is going. It never appears in a pipe or file. */
#pragma once

#include "client/kperfctl/output/output.h"

struct progress {
    uint64_t started_ns;
    uint64_t next_ns; /* when to call progress_show; NO_DEADLINE for never */
    bool visible;
};

/* For -q: no progress is shown from now on. */
void progress_disable(void);
/* `report` is where results go meanwhile, or NULL. */
void progress_init(struct progress *progress, const struct output *report);
/* `what` is NULL, or something like "4,000 samples". */
void progress_show(struct progress *progress, const char *what);
void progress_clear(struct progress *progress);
