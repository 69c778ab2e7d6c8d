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

/* The core of another hardware thread of the same core, or -1 if none has been read yet. */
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

static int read_core(struct topology *topology, int system, int cpu, struct table *taken) {
    struct cpu_place *place = &topology->places.items[cpu];
    int32_t core;
    int r = read_id(system, cpu, "physical_package_id", &place->socket);

    if (r < 0)
        return r;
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

static int read_nodes(struct topology *topology, int system) {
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

static int read_new_cpus(struct topology *topology, int system) {
    CLEANUP(table_deinit) struct table taken = {0};

    ARRAY_FOREACH (place, &topology->places)
        if (place->core >= 0 && table_put(&taken, core_key(place->socket, place->core), 1) < 0)
            return -ENOMEM;
    CPUS_FOREACH (cpu, &topology->online) {
        int r = topology->places.items[cpu].core < 0 ? read_core(topology, system, cpu, &taken) : 0;

        if (r < 0)
            return r;
    }
    return read_nodes(topology, system);
}

/* The kernel makes this directory anew, with a new inode, each time that the CPU comes online. */
static uint64_t read_hotplug_seq(const char *sysfs, int cpu) {
    char path[PATH_MAX];
    struct stat status;

    snprintf(path, sizeof(path), "%s/devices/system/cpu/cpu%d/topology", sysfs, cpu);
    return stat(path, &status) < 0 ? 1 : status.st_ino;
}

int cpus_read_online(const char *sysfs, struct cpus *online) {
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/devices/system/cpu/online", sysfs);
    return cpus_read(AT_FDCWD, path, online);
}

uint64_t cpus_hotplug_hash(void) {
    struct cpus online;
    uint64_t hash = 0;

    if (cpus_read_online(SYSFS_ROOT, &online) < 0)
        return 0;
    CPUS_FOREACH (cpu, &online)
        hash = hash_bytes(hash, &(uint64_t){read_hotplug_seq(SYSFS_ROOT, cpu)}, sizeof(uint64_t));
    return hash;
}

static int read_sets(struct topology *topology, const char *sysfs, int system) {
    struct cpus present;
    struct cpus online;
    int r = cpus_read(system, "cpu/present", &present);

    if (r < 0)
        return r;
    r = cpus_read_online(sysfs, &online);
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
    bool has_new_cpus = false;

    snprintf(path, sizeof(path), "%s/devices/system", sysfs);

    CLEANUP(closep) int system = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int r = system < 0 ? negative_errno() : read_sets(topology, sysfs, system);

    if (r < 0)
        return r;
    for (int cpu = 0; (size_t)cpu < topology->places.count; cpu++) {
        struct cpu_place *place = &topology->places.items[cpu];
        bool online = cpus_has(&topology->online, cpu);

        place->hotplug_seq = online ? read_hotplug_seq(sysfs, cpu) : 0;
        has_new_cpus |= online && (place->core < 0 || place->numa < 0);
    }
    return has_new_cpus ? read_new_cpus(topology, system) : 0;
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
