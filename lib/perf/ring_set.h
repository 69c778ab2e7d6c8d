/*
 * A ring on each of some CPUs, shared by many events through PERF_EVENT_IOC_SET_OUTPUT. Each ring
 * is mapped from a disabled event on the daemon itself, its owner, so that it neither gets POLLHUP
 * nor goes away when a thread of the target exits.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/perf/ring.h"

struct cpu_ring {
    struct ring ring;
    int cpu;
    int fd; /* the owner; poll it for POLLIN */
};

/* All zeros is empty. */
struct ring_set {
    ARRAY(struct cpu_ring) rings; /* in the order of adding */
    struct charge fd_charge;
};

/* Maps the ring of `fd`, its owner on `cpu`. Takes over and charges `fd`, even on failure. */
MUST_CHECK int ring_set_add(struct ring_set *set, int fd, int cpu, uint64_t size,
                            const struct quotas *quotas, struct error *error);
void ring_set_deinit(struct ring_set *set);
/* Sends the records of `fd`, an event on `cpu`, to that CPU's ring. -ENODEV if it has none. */
MUST_CHECK int ring_set_redirect(const struct ring_set *set, int fd, int cpu);
/* Calls ring_drain on each ring. To read in order of time, use ordered_events.h instead. */
bool ring_set_drain(struct ring_set *set, record_handler handle, void *context);
