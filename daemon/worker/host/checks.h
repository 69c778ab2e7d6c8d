/* What 'kperfctl doctor' shows. Each check tries the thing itself where that is cheap. */
#pragma once

#include "daemon/worker/host/host.h"
#include "lib/proc/topology.h"

/* Fills in the host's checks, from `arena`. Blocks. */
MUST_CHECK int host_run_checks(const struct caller *caller, const struct topology *topology,
                               struct arena *arena, struct kperf_host *host);
