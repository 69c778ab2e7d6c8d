#include "lib/target/sideband.h"

#include "lib/base/file.h"
#include "lib/target/attach_point.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#define RING_MIN (32 * KIB)
#define RECORD_MAX 128

static int sideband_add(struct sideband *sideband, int cpu, uint64_t size,
                        const struct quotas *quotas, struct error *error) {
    struct perf_event_attr attr = dummy_attr();

    attr.disabled = 1;
    attr.watermark = 1;
    attr.wakeup_watermark = 1;

    int r = charge_add(&sideband->fd_charge, 1, error);
    if (r < 0)
        return r;
    if (array_push(&sideband->rings, (struct sideband_ring){.cpu = cpu, .fd = -1}) < 0)
        return -ENOMEM;

    struct sideband_ring *added = &sideband->rings.items[sideband->rings.count - 1];

    added->fd = event_open(&attr, 0, cpu);
    if (added->fd < 0)
        return open_errno_explain(added->fd, "dummy", error);
    return ring_init(&added->ring, added->fd, size, quotas->ring_bytes, error);
}

int sideband_init(struct sideband *sideband, uint64_t bytes, const struct quotas *quotas,
                  struct error *error) {
    char text[4096];
    struct cpus online;
    int r = file_read_line(AT_FDCWD, SYSFS_ROOT "/devices/system/cpu/online", text, sizeof(text));

    if (r >= 0)
        r = cpus_parse(text, &online);
    if (r < 0)
        return r;

    uint64_t share = MIN(bytes, quota_room(quotas->ring_bytes) / 4) / MAX(cpus_count(&online), 1);

    sideband->fd_charge.quota = quotas->fds;
    CPUS_FOREACH (cpu, &online) {
        r = sideband_add(sideband, cpu, ring_size_for(MAX(share, RING_MIN)), quotas, error);
        if (r < 0)
            return r;
    }
    return 0;
}

void sideband_deinit(struct sideband *sideband) {
    ARRAY_FOREACH (ring, &sideband->rings) {
        ring_deinit(&ring->ring);
        closep(&ring->fd);
    }
    array_deinit(&sideband->rings);
    charge_deinit(&sideband->fd_charge);
}

int sideband_join(const struct sideband *sideband, int fd, int cpu) {
    ARRAY_FOREACH (ring, &sideband->rings)
        if (ring->cpu == cpu)
            return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) < 0 ? negative_errno() : 0;
    return -ENODEV;
}

bool ring_drain(struct ring *ring, record_handler handle, void *context) {
    uint64_t scratch[RING_RECORD_MAX / sizeof(uint64_t)];
    uint64_t head = ring_head(ring);
    uint64_t position = ring->tail;

    for (const struct perf_event_header *record;
         (record = ring_record(ring, position, head, scratch));) {
        handle(record, context);
        position += record->size;
    }

    /* The kernel reports a loss only with its next record, so go by how full the ring became. */
    bool whole = position == head && ring_head(ring) - ring->tail + RECORD_MAX < ring->size;

    ring_release(ring, head);
    return whole;
}

bool sideband_drain(struct sideband *sideband, record_handler handle, void *context) {
    bool whole = true;

    ARRAY_FOREACH (ring, &sideband->rings)
        whole &= ring_drain(&ring->ring, handle, context);
    return whole;
}
