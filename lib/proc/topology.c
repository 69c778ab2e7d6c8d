#include "lib/proc/topology.h"

#include "lib/base/file.h"
#include "lib/base/table.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define PATH_BYTES 96
#define NUMA_NODES_MAX 1024

static uint64_t core_key(int32_t socket, int32_t core) {
    return (uint64_t)(uint32_t)socket << 32 | (uint32_t)core;
}

static int read_id(int system, int cpu, const char *name, int32_t *out) {
    char path[PATH_BYTES];
    int64_t id;

    snprintf(path, sizeof(path), "cpu/cpu%d/topology/%s", cpu, name);

    int r = file_read_int(system, path, &id);

    *out = r < 0 || id < 0 || id > INT32_MAX - CPUS_MAX ? -1 : (int32_t)id;
    /* A CPU that is going offline loses these files. */
    return r == -ENOENT || r == -ENODEV ? 0 : r;
}

/* The core of another hardware thread of the same core, or -1 if none is placed yet. */
static int32_t sibling_core(const struct topology *topology, int system, int cpu) {
    char path[PATH_BYTES];
    struct cpus siblings;

    snprintf(path, sizeof(path), "cpu/cpu%d/topology/thread_siblings_list", cpu);
    if (cpus_read(system, path, &siblings) < 0)
        return -1;
    CPUS_FOREACH (sibling, &siblings)
        if (topology_place(topology, sibling).core >= 0)
            return topology_place(topology, sibling).core;
    return -1;
}

static int place_cpu(struct topology *topology, int system, int cpu, struct table *taken) {
    struct cpu_place *place = &topology->places.items[cpu];
    int32_t core;
    int r = read_id(system, cpu, "physical_package_id", &place->socket);

    if (r >= 0)
        r = read_id(system, cpu, "core_id", &core);
    if (r < 0 || core < 0)
        return r;

    place->core = sibling_core(topology, system, cpu);
    if (place->core >= 0)
        return 0;
    /* The kernel's core_id can start again in each die or cluster. */
    while (table_get(taken, core_key(place->socket, core)))
        core++;
    place->core = core;
    return table_put(taken, core_key(place->socket, core), 1);
}

static int place_in_nodes(struct topology *topology, int system) {
    struct cpus left = topology->online;

    if (faccessat(system, "node", F_OK, 0) < 0) { /* a kernel without NUMA */
        CPUS_FOREACH (cpu, &left)
            topology->places.items[cpu].numa = 0;
        return 0;
    }
    for (int32_t node = 0; node < NUMA_NODES_MAX && cpus_next(&left, 0) >= 0; node++) {
        char path[PATH_BYTES];
        struct cpus cpus;

        snprintf(path, sizeof(path), "node/node%d/cpulist", node);

        int r = cpus_read(system, path, &cpus);

        if (r == -ENOENT)
            continue;
        if (r < 0)
            return r;
        cpus_intersect(&cpus, &left);
        CPUS_FOREACH (cpu, &cpus) {
            topology->places.items[cpu].numa = node;
            cpus_remove(&left, cpu);
        }
    }
    return 0;
}

static int place_newcomers(struct topology *topology, int system) {
    CLEANUP(table_deinit) struct table taken = {0};
    int r = 0;

    ARRAY_FOREACH (place, &topology->places)
        if (r >= 0 && place->core >= 0)
            r = table_put(&taken, core_key(place->socket, place->core), 1);
    CPUS_FOREACH (cpu, &topology->online)
        if (r >= 0 && topology->places.items[cpu].core < 0)
            r = place_cpu(topology, system, cpu, &taken);
    return r < 0 ? r : place_in_nodes(topology, system);
}

/* The kernel makes this directory anew, with a new inode, each time that the CPU comes online. */
static uint64_t read_hotplug_seq(int system, int cpu) {
    char path[PATH_BYTES];
    struct stat status;

    snprintf(path, sizeof(path), "cpu/cpu%d/topology", cpu);
    return fstatat(system, path, &status, 0) < 0 ? 1 : status.st_ino;
}

static int read_sets(struct topology *topology, int system) {
    struct cpus present;
    struct cpus online;
    int r = cpus_read(system, "cpu/present", &present);

    if (r >= 0)
        r = cpus_read(system, "cpu/online", &online);
    if (r < 0)
        return r;
    cpus_intersect(&online, &present);
    CPUS_FOREACH (cpu, &present)
        while (topology->places.count <= (size_t)cpu)
            if (array_push(&topology->places, (struct cpu_place){-1, -1, -1, 0}) < 0)
                return -ENOMEM;
    topology->present = present;
    topology->online = online;
    return 0;
}

int topology_refresh(struct topology *topology, const char *sysfs) {
    char path[PATH_MAX];
    bool newcomers = false;

    snprintf(path, sizeof(path), "%s/devices/system", sysfs);

    CLEANUP(closep) int system = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int r = system < 0 ? negative_errno() : read_sets(topology, system);

    if (r < 0)
        return r;
    for (int cpu = 0; (size_t)cpu < topology->places.count; cpu++) {
        struct cpu_place *place = &topology->places.items[cpu];
        bool online = cpus_has(&topology->online, cpu);

        place->hotplug_seq = online ? read_hotplug_seq(system, cpu) : 0;
        newcomers |= online && (place->core < 0 || place->numa < 0);
    }
    return newcomers ? place_newcomers(topology, system) : 0;
}

int topology_init(struct topology *topology, const char *sysfs) {
    *topology = (struct topology){0};

    int r = topology_refresh(topology, sysfs);

    if (r < 0)
        topology_deinit(topology);
    return r;
}

void topology_deinit(struct topology *topology) {
    array_deinit(&topology->places);
}
