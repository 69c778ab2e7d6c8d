/* The half of attachment_init that deals with tasks, and what it needs of the other half. */
#pragma once

#include "lib/target/target.h"

MUST_CHECK int attach_threads(struct evlist *evlist, const struct target *target,
                              const struct quotas *quotas, struct warnings *warnings,
                              struct error *error);

/* Opens the probes at a new, last site. A thread that is gone gives a bare -ESRCH. */
MUST_CHECK int evlist_add_point(struct evlist *evlist, struct attach_point point, int cgroup_fd,
                                struct error *error);
/* Closes a site, and with it all that was inherited from it. The last site takes its place. */
void evlist_drop_point(struct evlist *evlist, size_t index);
