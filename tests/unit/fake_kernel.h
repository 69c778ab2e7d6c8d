/*
 * A kernel whose events are memfds, so that no attr out of a mutated snapshot reaches the
 * real one. Only this process can be seen, and every tracepoint has one format.
 */
#pragma once

#include "lib/perf/ring.h"

#define FAKE_EVENT_BYTES (16 * MIB)

/* The oldest ring with data that is still mapped, and the last sampled event. */
extern struct ring fake_kernel_ring;
extern struct perf_event_attr fake_kernel_attr;

int fake_kernel_event(void);
