#include "daemon/worker/host/trial.h"

#include "lib/privileged.h"

int trial_open(struct perf_event_attr attr, int cpu, int cgroup_fd) {
    return privileged_perf_try(&attr, cpu < 0, cpu, cgroup_fd);
}

int trial_open_event(const struct event *event) {
    int r = -ENODEV;

    for (size_t i = 0; r < 0 && i < event->part_count; i++) {
        const struct event_part *part = &event->parts[i];
        bool on_cpu = event_traits(event)->system_only && part->cpus;
        struct perf_event_attr attr = part->attr;

        /* A topdown event opens only behind its leader, so that is what is tried. */
        if (part->needs_slots)
            attr.config = TOPDOWN_SLOTS_CONFIG;
        r = trial_open(attr, on_cpu ? cpus_next(part->cpus, 0) : -1, -1);
    }
    return r;
}
