/*
 * All that the engine needs privilege for. The engine only declares these: the daemon links the
 * ones that ask its opener, and tests link their own. They block, and are safe from any thread.
 * Each returns a close-on-exec fd that the caller owns, or a negative errno: -EACCES if the user's
 * rights do not cover the request, and -ETIME if the opener did not answer.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct perf_request {
    struct perf_event_attr attr;
    int32_t pid; /* -1 for a whole CPU or a cgroup; 0 for a ring's owner, on the worker */
    int32_t cpu;
    int32_t leader; /* how many requests back this one's group leader is; 0 for none */
    int32_t result; /* out: the fd, or a negative errno; -ECANCELED if its leader failed */
};

#define PERF_GROUP_MAX 64

/* Opens each in order, in the cgroup if `cgroup_fd` is not -1. On failure no fd is left open. */
int privileged_perf_open(struct perf_request *requests, size_t count, int cgroup_fd);

/* Whether the kernel takes `attr` on some task, or else on the CPU or cgroup. Returns 0. */
int privileged_perf_try(const struct perf_event_attr *attr, bool on_task, int cpu, int cgroup_fd);

/* Sets a tracepoint's filter, for which recent kernels want privilege too. Returns 0. */
int privileged_perf_filter(int fd, const char *filter);

enum proc_file {
    PROC_STATUS,
    PROC_STAT,
    PROC_MAPS,
    PROC_TASKS, /* the directory task/ */
    PROC_PID_NAMESPACE,
    PROC_USER_NAMESPACE,
    PROC_ROOT,         /* O_PATH; never given to a worker */
    PROC_EXE,          /* likewise */
    PROC_ALL,          /* /proc itself, for listing; the task is ignored */
    PROC_PROCESS_STAT, /* of all its threads together */
    PROC_CHILDREN,     /* of one thread; never given to a worker by the opener */
    PROC_FILE_COUNT,
};

int privileged_proc_open(int32_t tid, enum proc_file file);

/* The subsystem of tracefs in which the daemon defines its probes. */
#define PROBE_SUBSYSTEM "kperfd"

/* A file or directory below tracefs's events/, "." for that itself. -ENODEV without tracefs. */
int privileged_tracefs_open(const char *path);
