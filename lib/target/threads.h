/* The half of attachment_init that deals with tasks, and what it needs of the other half. */
#pragma once

#include "lib/target/target.h"

MUST_CHECK int attach_threads(struct attachment *attachment, const struct target *target,
                              const struct meters *meters, struct notes *notes,
                              struct error *error);

/* Opens the probes at a new, last site. A thread that is gone gives a bare -ESRCH. */
MUST_CHECK int attachment_add_site(struct attachment *attachment, struct site site, int cgroup_fd,
                                   struct error *error);
/* Closes a site, and with it all that was inherited from it. The last site takes its place. */
void attachment_drop_site(struct attachment *attachment, size_t index);
