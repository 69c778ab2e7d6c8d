/*
 * Whose memory is not read, after a read has hung. A process can cause that at will, with a page of
 * a FUSE file, and the symbolizer may then outlive its SIGKILL. So the blame goes to all the
 * processes of that user, or to the one process if it is the client's own. For one thread at a
 * time.
 */
#pragma once

#include "lib/base/table.h"

#include <sys/types.h>

/* Set `client`, and the rest to zeros. */
struct hung_memory {
    uid_t client;
    struct table owners; /* a process image to whom it would blame */
    struct table barred; /* of those */
    uint64_t hung_at;
};

void hung_memory_deinit(struct hung_memory *hung);
/*
 * Whether a task's memory may be read: -ECANCELED if not. Nothing is forgiven while a killed
 * symbolizer is `unreaped`.
 */
MUST_CHECK int hung_memory_admit(struct hung_memory *hung, uint64_t image, int32_t tid,
                                 bool unreaped);
/* False if that image is not known. */
bool hung_memory_blame(struct hung_memory *hung, uint64_t image);
