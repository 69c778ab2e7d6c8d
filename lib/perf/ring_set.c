#include "lib/perf/ring_set.h"

#include <sys/ioctl.h>

int ring_set_add(struct ring_set *set, int fd, int cpu, uint64_t size, const struct quotas *quotas,
                 struct error *error) {
    if (array_push(&set->rings, (struct cpu_ring){.cpu = cpu, .fd = fd}) < 0) {
        close(fd);
        return -ENOMEM;
    }
    set->fd_charge.quota = quotas->fds;

    int r = charge_add(&set->fd_charge, 1, error);

    if (r < 0)
        return r;
    return ring_init(&set->rings.items[set->rings.count - 1].ring, fd, size, quotas->ring_bytes,
                     error);
}

void ring_set_deinit(struct ring_set *set) {
    ARRAY_FOREACH (ring, &set->rings) {
        ring_deinit(&ring->ring);
        closep(&ring->fd);
    }
    array_deinit(&set->rings);
    charge_deinit(&set->fd_charge);
}

int ring_set_redirect(const struct ring_set *set, int fd, int cpu) {
    ARRAY_FOREACH (ring, &set->rings)
        if (ring->cpu == cpu)
            return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) < 0 ? negative_errno() : 0;
    return -ENODEV;
}

bool ring_set_drain(struct ring_set *set, record_handler handle, void *context) {
    bool complete = true;

    ARRAY_FOREACH (ring, &set->rings)
        complete &= ring_drain(&ring->ring, handle, context);
    return complete;
}
