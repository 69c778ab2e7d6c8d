#include "daemon/worker/host/trial.h"

#include "lib/privileged.h"

int trial_open(struct perf_event_attr attr, int cpu, int cgroup_fd) {
    struct perf_request request = {.attr = attr, .pid = cpu < 0 ? 0 : -1, .cpu = cpu};

    request.attr.size = sizeof(attr);
    request.attr.disabled = 1;

    int r = privileged_perf_open(&request, 1, cgroup_fd);

    if (r < 0)
        return r;
    if (request.result < 0)
        return request.result;
    close(request.result);
    return 0;
}

int trial_open_event(const struct event *event) {
    int r = -ENODEV;

    for (size_t i = 0; r < 0 && i < event->part_count; i++) {
        const struct event_part *part = &event->parts[i];
        bool on_cpu = event_traits(event)->system_only && part->cpus;

        r = trial_open(part->attr, on_cpu ? cpus_next(part->cpus, 0) : -1, -1);
    }
    return r;
}
