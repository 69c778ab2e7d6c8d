#include "lib/target/sideband.h"

#include "lib/proc/topology.h"
#include "lib/target/event_spec.h"

#define RING_MIN (32 * KIB)

int sideband_init(struct ring_set *set, uint64_t bytes, const struct quotas *quotas,
                  struct error *error) {
    struct perf_event_attr attr = dummy_attr();
    struct cpus online;
    int r = cpus_read_online(SYSFS_ROOT, &online);

    if (r < 0)
        return r;

    uint64_t share = MIN(bytes, quota_room(quotas->ring_bytes) / 4) / MAX(cpus_count(&online), 1);

    attr.disabled = 1;
    attr.watermark = 1;
    attr.wakeup_watermark = 1;
    CPUS_FOREACH (cpu, &online) {
        int fd = event_open(&attr, 0, cpu);

        if (fd < 0)
            return open_errno_explain(fd, "dummy", error);
        r = ring_set_add(set, fd, cpu, ring_size_for(MAX(share, RING_MIN)), quotas, error);
        if (r < 0)
            return r;
    }
    return 0;
}
