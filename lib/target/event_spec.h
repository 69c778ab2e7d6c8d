/* The arguments of perf_event_open(2), less the target, and the opening of a list of them. */
#pragma once

#include "lib/base/error.h"

#include <linux/perf_event.h>

#define NO_SUCH_PROCESS_REMEDY \
    "Check the number with ps; in a container, use the container's own pids."

struct event_spec {
    struct perf_event_attr attr; /* `size` and `inherit` are set when opening */
    int32_t cpu;                 /* -1: wherever a task runs */
    int32_t leader;              /* how many specs back its group leader is; 0 for none */
    bool own_thread_only;        /* not inherited */
    bool migrates;      /* the kernel moves it off a CPU that goes offline, as with uncore PMUs */
    const char *name;   /* for messages */
    const char *filter; /* a tracepoint filter; or NULL */
};

/* Whether an errno from opening an event means that this machine lacks the event. */
bool open_errno_is_unsupported(int r);
/* Gives an errno from opening the event `name` its cause and remedy. Returns a negative errno. */
int open_errno_explain(int r, const char *name, struct error *error);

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
 * Opens events on thread `tid`, or if that is -1 on their CPUs, in the cgroup unless `cgroup_fd` is
 * -1. It checks no rights. On failure `fds` is all -1; a thread that is gone gives a bare -ESRCH.
 */
MUST_CHECK int event_specs_open(const struct event_spec *specs, size_t count, int32_t tid,
                                int cgroup_fd, int *fds, struct error *error);
void event_specs_close(int *fds, size_t count);
/* The number of specs in the group of this leader, itself included. */
size_t event_specs_group_size(const struct event_spec *specs, size_t count, size_t leader);
