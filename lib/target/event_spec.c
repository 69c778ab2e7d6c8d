#include "lib/target/event_spec.h"

#include "lib/privileged.h"
#include "lib/proc/topology.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#define GROUP_OPEN_TRIES 20

bool open_errno_is_unsupported(int r) {
    return r == -ENOENT || r == -EOPNOTSUPP || r == -ENODEV || r == -EINVAL || r == -ENXIO ||
           r == -ENOSYS;
}

int open_errno_explain(int r, const char *name, struct error *error) {
    if (open_errno_is_unsupported(r))
        return error_set(error, ERROR_UNSUPPORTED,
                         "Check its terms and modifiers; 'kperfctl events' lists what works here.",
                         "The kernel does not accept the event '%s' here (%s).", name,
                         strerror(-r));
    switch (r) {
    case -EACCES:
    case -EPERM:
        return error_set(
            error, ERROR_PERMISSION_DENIED,
            "The daemon may lack privileges, or the kernel be locked down: see 'kperfctl doctor'.",
            "The kernel does not let the daemon open the event '%s'.", name);
    case -ENOSPC:
        return error_set(error, ERROR_BUSY, "Use fewer breakpoints at once: most CPUs have four.",
                         "No hardware slot is free for the event '%s'.", name);
    case -EBUSY:
        return error_set(error, ERROR_BUSY,
                         "Try again when the other user of that PMU has finished.",
                         "The PMU of the event '%s' is in exclusive use.", name);
    case -E2BIG:
        return error_set(error, ERROR_UNSUPPORTED, "Leave out the option, or use a newer kernel.",
                         "This kernel is too old for what the event '%s' asks.", name);
    case -ESRCH:
        return error_set(error, ERROR_NO_SUCH_PROCESS, NO_SUCH_PROCESS_REMEDY,
                         "The target has exited.");
    default:
        return error_from_errno(error, r, "open an event");
    }
}

int event_open(const struct perf_event_attr *attr, int32_t tid, int cpu) {
    struct perf_request request = {.attr = *attr, .pid = tid, .cpu = cpu};
    int r = privileged_perf_open(&request, 1, -1);

    return r < 0 ? r : request.result;
}

void event_specs_close(int *fds, size_t count) {
    /* Members first: closing a leader makes the kernel regroup them. */
    while (count--)
        closep(&fds[count]);
}

size_t event_specs_group_size(const struct event_spec *specs, size_t count, size_t leader) {
    size_t size = 1;

    while (leader + size < count && specs[leader + size].leader)
        size++;
    return size;
}

static bool leads_group(const struct event_spec *specs, size_t count, size_t i) {
    return !specs[i].leader && i + 1 < count && specs[i + 1].leader;
}

static bool cpu_is_offline(int cpu) {
    char path[64];

    snprintf(path, sizeof(path), SYSFS_ROOT "/devices/system/cpu/cpu%d/topology", cpu);
    return cpu >= 0 && access(path, F_OK) < 0;
}

/* 0 if the fd may stay -1; -ECHILD if a fork may have split the group. */
static int spec_open_failed(const struct event_spec *spec, int r, struct error *error) {
    if (r == -ECANCELED || (open_errno_is_unsupported(r) && cpu_is_offline(spec->cpu)))
        return 0;
    if (r == -ESRCH)
        return r;
    if (spec->leader && (r == -EINVAL || r == -ECHILD))
        return -ECHILD;
    return open_errno_explain(r, spec->name ?: "dummy", error);
}

/* Sets the filter of an event just opened, and checks that a leader's group can be read. */
static int spec_set_up(const struct event_spec *specs, size_t count, size_t i, int fd,
                       struct error *error) {
    uint64_t values[3 + 3 * PERF_GROUP_MAX];
    int r = specs[i].filter ? privileged_perf_filter(fd, specs[i].filter) : 0;

    if (r == -EINVAL || r == -ENOENT || r == -ENAMETOOLONG)
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Compare the tracepoint's own fields, as in 'fd == 1 && count > 100'.",
                         "The kernel does not accept the filter '%.200s' for '%s'.",
                         specs[i].filter, specs[i].name);
    if (r < 0)
        return open_errno_explain(r, specs[i].name, error);
    if (leads_group(specs, count, i) && read(fd, values, sizeof(values)) < 0 && errno == ECHILD)
        return -ECHILD;
    return 0;
}

static int specs_open_once(const struct event_spec *specs, size_t count,
                           struct perf_request *requests, int cgroup_fd, int *fds,
                           size_t *failed_spec, struct error *error) {
    int r = privileged_perf_open(requests, count, cgroup_fd);

    if (r < 0)
        return r;
    for (size_t i = 0; i < count; i++)
        fds[i] = MAX(requests[i].result, -1);
    for (size_t i = 0; i < count; i++) {
        *failed_spec = i;
        r = fds[i] < 0 ? spec_open_failed(&specs[i], requests[i].result, error)
                       : spec_set_up(specs, count, i, fds[i], error);
        if (r < 0)
            return r;
    }
    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0 && requests[i].attr.disabled && !specs[i].attr.disabled &&
            ioctl(fds[i], PERF_EVENT_IOC_ENABLE, 0) < 0)
            return negative_errno();
    return 0;
}

int event_specs_open(const struct event_spec *specs, size_t count, int32_t tid, int cgroup_fd,
                     int *fds, struct error *error) {
    CLEANUP(freep) struct perf_request *requests = calloc(count + 1, sizeof(*requests));
    size_t failed_spec = 0;

    memset(fds, -1, count * sizeof(*fds));
    if (!requests)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        requests[i] = (struct perf_request){specs[i].attr, tid, specs[i].cpu, specs[i].leader, -1};
        requests[i].attr.size = sizeof(requests[i].attr);
        requests[i].attr.inherit = tid >= 0 && !specs[i].own_thread_only;
        /* The kernel takes these two only from a leader, and applies them to its whole group. */
        requests[i].attr.pinned = requests[i].attr.exclusive = 0;
        requests[i - (size_t)specs[i].leader].attr.pinned |= specs[i].attr.pinned;
        requests[i - (size_t)specs[i].leader].attr.exclusive |= specs[i].attr.exclusive;
        /* Nothing may count before its group is complete and its filter is set. */
        if (leads_group(specs, count, i) || (specs[i].filter && !specs[i].leader))
            requests[i].attr.disabled = 1;
    }
    for (unsigned tries = tid < 0 ? 1 : GROUP_OPEN_TRIES; tries; tries--) {
        int r = specs_open_once(specs, count, requests, cgroup_fd, fds, &failed_spec, error);

        if (r < 0)
            event_specs_close(fds, count);
        if (r != -ECHILD)
            return r;
    }
    return error_set(error, ERROR_UNSUPPORTED,
                     "Split the group, or add :W after it to let its events take turns.",
                     "The group can never be scheduled: with '%s' it needs more counters than the "
                     "PMU has, or spans two PMUs.",
                     specs[failed_spec].name);
}
