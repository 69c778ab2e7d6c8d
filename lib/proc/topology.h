/* Where each CPU is, as sysfs said at one moment. */
#pragma once

#include "lib/base/array.h"
#include "lib/proc/cpus.h"

#define SYSFS_ROOT "/sys"

struct cpu_place {
    int32_t core; /* unique within its socket, across dies and clusters; all are -1 if unknown */
    int32_t numa;
    int32_t socket;
    uint64_t hotplug_seq; /* differs each time the CPU comes online; 0 while it is offline */
};

struct topology {
    struct cpus present;
    struct cpus online;
    ARRAY(struct cpu_place) places; /* by CPU number, up to the highest present */
};

MUST_CHECK int topology_init(struct topology *topology, const char *sysfs);
/* Reads sysfs again. A CPU that is now offline keeps its last core, node and socket. */
MUST_CHECK int topology_refresh(struct topology *topology, const char *sysfs);
void topology_deinit(struct topology *topology);

MUST_CHECK int cpus_read_online(const char *sysfs, struct cpus *online);
/* Changes whenever a CPU goes offline or comes online. 0 if sysfs cannot be read. */
uint64_t cpus_hotplug_hash(void);

static inline struct cpu_place topology_place(const struct topology *topology, int cpu) {
    if (cpu < 0 || (size_t)cpu >= topology->places.count)
        return (struct cpu_place){-1, -1, -1, 0};
    return topology->places.items[cpu];
}
