/* What the files of the device metrics share. They read sysfs in the calling process. */
#pragma once

#include "client/libkperf-pmu/internal.h"

#include <glob.h>
#include <limits.h>

#define PMU_FOLDER "/sys/bus/event_source/devices/"
#define DEVICE_EVENTS_MAX 3

/* device_chip.c. HiSilicon's processors, as bits. */
enum chip {
    CHIP_A = 1 << 0, /* Kunpeng 920 */
    CHIP_B = 1 << 1,
    CHIP_G = 1 << 2,
    CHIP_WITHOUT_METRICS = 1 << 3,
};

struct chip_info {
    enum chip chip;
    unsigned cluster_cpus;
};

int chip_identify(struct chip_info *info);
/* Of a memory controller, within its socket; or -1. */
int chip_ddr_channel(enum chip chip, const char *pmu);

/* A copy that lasts as long as the process, and is shared by equal ones; NULL on failure. */
void *keep_copy(const void *bytes, size_t size);
/* No match is no failure. */
int glob_sysfs(glob_t *found, const char *format, ...) PRINTF_LIKE(2, 3);

static inline const char *path_name(const char *path) {
    return strrchr(path, '/') + 1;
}

/* Where a metric is counted. */
struct device_source {
    char pmu[NAME_MAX + 1]; /* a name, or a pattern for fnmatch */
    char terms[64];         /* what follows the config, from its comma */
};

/* device_pci.c */
int pcie_find_endpoint(const char *bdf, struct device_source *source);
int pcie_find_port(const char *port, struct device_source *source);
int smmu_find_device(const char *bdf, struct device_source *source);
