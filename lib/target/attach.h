/* Opens events on a target: on every thread that exists, every cgroup, or the whole system. */
#pragma once

#include "lib/target/evlist.h"

/* Initializes `evlist` with every spec open at every attach point, or none. Stops no task. */
MUST_CHECK int evlist_attach(struct evlist *evlist, const struct target *target,
                             const struct event_spec *specs, size_t count,
                             const struct quotas *quotas, struct warnings *warnings,
                             struct error *error);
