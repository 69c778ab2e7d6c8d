/* Opening and closing probes at one site. */
#pragma once

#include "lib/target/target.h"

/* An event that counts nothing, and that even an unprivileged daemon may open. */
static inline struct perf_event_attr dummy_attr(void) {
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .exclude_kernel = 1,
        .exclude_hv = 1,
    };
}

/* One event, with no group; an fd or a negative errno. */
int event_open(const struct perf_event_attr *attr, int32_t tid, int cpu);

/*
 * Opens probes on thread `tid`, or if that is -1 on their CPUs, in the cgroup unless `cgroup_fd` is
 * -1. It checks no rights. On failure `fds` is all -1; a thread that is gone gives a bare -ESRCH.
 */
MUST_CHECK int event_specs_open(const struct event_spec *specs, size_t count, int32_t tid,
                                int cgroup_fd, int *fds, struct error *error);
void event_specs_close(int *fds, size_t count);
/* How many probes from this one on are in its group, itself included. */
size_t event_specs_group_size(const struct event_spec *specs, size_t count, size_t leader);
