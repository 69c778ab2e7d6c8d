/*
 * A ring on each CPU for the records of dummy events. A disabled event of the daemon's own holds
 * each ring, so that it neither hangs up nor goes away when a target's thread does.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/perf/ring.h"
#include "lib/proc/cpus.h"

struct sideband_ring {
    int cpu;
    int fd;
    struct ring ring;
};

/* All zeros is empty. */
struct sideband {
    ARRAY(struct sideband_ring) rings; /* by rising CPU */
    struct charge fd_charge;
};

/* Rings for the CPUs that are online, of about `bytes` in all. Every record wakes a poller. */
MUST_CHECK int sideband_init(struct sideband *sideband, uint64_t bytes, const struct quotas *quotas,
                             struct error *error);
void sideband_deinit(struct sideband *sideband);
/* Sends the records of `fd`, an event on `cpu`, to that CPU's ring. */
MUST_CHECK int sideband_join(const struct sideband *sideband, int fd, int cpu);

typedef void (*record_handler)(const struct perf_event_header *record, void *context);

/* Hands over and releases the small records in a ring. False if it was full, so some may be lost.
 */
bool ring_drain(struct ring *ring, record_handler handle, void *context);
bool sideband_drain(struct sideband *sideband, record_handler handle, void *context);
