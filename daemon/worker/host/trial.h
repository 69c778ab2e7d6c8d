/* Asks the kernel whether it would take an event, by opening it disabled and closing it again. */
#pragma once

#include "lib/event/event.h"

/* On a task of the daemon's if `cpu` is -1. Returns 0 or the kernel's negative errno. */
int trial_open(struct perf_event_attr attr, int cpu, int cgroup_fd);
/* 0 if any part opens. Not for tracepoints: closing one stalls everyone else's for 60 ms. */
int trial_open_event(const struct event *event);
