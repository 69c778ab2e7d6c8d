/* Which PCIe PMU or SMMU counter group serves a PCI device. Only domain 0 has them. */
#include "client/libkperf-pmu/device.h"
#include "lib/base/file.h"
#include "lib/base/parse.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

#define PCI_FOLDER "/sys/bus/pci/devices/"
#define IOMMU_FOLDER "/sys/class/iommu/"
#define HEX "[0-9a-fA-F]"
#define BDF_PATTERN HEX HEX ":[01]" HEX ".[0-7]"
#define DOMAIN "0000:"
#define SMMU_PREFIX "smmu3."
#define PCI_CLASS_BRIDGE 0x0604
#define BRIDGE_DEPTH_MAX 32
#define SMMU_PMCG_OFFSET 0x20000
#define LIST_REMEDY "PmuDeviceBdfList gives the devices that can be measured."

struct served_device {
    unsigned bdf; /* bus << 8 | device << 3 | function */
    bool is_port;
    char pmu[NAME_MAX + 1];
};

typedef ARRAY(struct served_device) served_devices;

/* `text` matches BDF_PATTERN. */
static unsigned bdf_number(const char *text) {
    return (unsigned)(strtoul(text, NULL, 16) << 8 | strtoul(text + 3, NULL, 16) << 3 |
                      strtoul(text + 6, NULL, 16));
}

static int add_device(served_devices *devices, const char *path, bool is_port, const char *pmu) {
    struct served_device device = {bdf_number(path_name(path) + strlen(DOMAIN)),
                                   .is_port = is_port};

    snprintf(device.pmu, sizeof(device.pmu), "%s", pmu);
    return array_push(devices, device) < 0 ? fail_memory() : 0;
}

static bool read_number(const char *folder, const char *file, uint64_t *number) {
    char path[PATH_MAX], text[32];

    snprintf(path, sizeof(path), "%s/%s", folder, file);
    return file_read_line(AT_FDCWD, path, text, sizeof(text)) > 0 && parse_u64(text, number) == 0;
}

static int is_bridge(const char *folder) {
    uint64_t class;

    if (!read_number(folder, "class", &class))
        return fail(LIBPERF_ERR_OPEN_PCI_FILE_FAILD, "Could not read %s/class.", folder);
    return class >> 8 == PCI_CLASS_BRIDGE;
}

/* A switch is more bridges. */
static int add_endpoints(served_devices *devices, const char *bridge, const char *pmu,
                         unsigned depth) {
    CLEANUP(globfree) glob_t below = {0};
    int r = depth < BRIDGE_DEPTH_MAX ? glob_sysfs(&below, "%s/" DOMAIN BDF_PATTERN, bridge) : 0;

    for (size_t i = 0; r >= 0 && i < below.gl_pathc; i++) {
        r = is_bridge(below.gl_pathv[i]);
        if (r >= 0)
            r = r ? add_endpoints(devices, below.gl_pathv[i], pmu, depth + 1)
                  : add_device(devices, below.gl_pathv[i], false, pmu);
    }
    return r;
}

static int add_ports(served_devices *devices, const char *folder) {
    CLEANUP(globfree) glob_t on_bus = {0};
    const char *pmu = path_name(folder);
    uint64_t bus, lowest, highest;

    if (!read_number(folder, "bus", &bus))
        return fail(LIBPERF_ERR_OPEN_PCI_FILE_FAILD, "Could not read %s/bus.", folder);
    if (bus == 0)
        return 0;
    if (!read_number(folder, "bdf_min", &lowest) || !read_number(folder, "bdf_max", &highest)) {
        lowest = 0;
        highest = UINT16_MAX;
        if (GetWarn() != LIBPERF_WARN_PCIE_BIOS_NOT_NEWEST)
            add_warning(LIBPERF_WARN_PCIE_BIOS_NOT_NEWEST,
                        "%s does not say which root ports it covers, so all on its bus are taken "
                        "for its own. A device that it does not cover counts 0.",
                        pmu);
    }

    int r = glob_sysfs(&on_bus, PCI_FOLDER DOMAIN "%02" PRIx64 ":[01]" HEX ".[0-7]", bus & 0xff);

    for (size_t i = 0; r >= 0 && i < on_bus.gl_pathc; i++) {
        const char *path = on_bus.gl_pathv[i];
        unsigned bdf = bdf_number(path_name(path) + strlen(DOMAIN));

        if (bdf >= lowest && bdf <= highest && (r = is_bridge(path)) > 0)
            r = add_device(devices, path, true, pmu) ?: add_endpoints(devices, path, pmu, 0);
    }
    return MIN(r, 0);
}

static int pcie_scan(served_devices *devices) {
    CLEANUP(globfree) glob_t pmus = {0};
    int r = glob_sysfs(&pmus, PMU_FOLDER "hisi_pcie*_core*");

    if (r == 0 && !pmus.gl_pathc)
        return fail(LIBPERF_ERR_NOT_SUPPORT_PCIE_COUNTING,
                    "This machine has no PMU hisi_pcie*_core*. On a Kunpeng that has one, load the "
                    "module hisi_pcie_pmu.");
    for (size_t i = 0; r == 0 && i < pmus.gl_pathc; i++)
        r = add_ports(devices, pmus.gl_pathv[i]);
    return r;
}

/* Its counter group is named by the number of the page that it is on. */
static int add_smmu(served_devices *devices, const char *folder) {
    CLEANUP(globfree) glob_t members = {0};
    char pmu[sizeof(PMU_FOLDER) + 32];
    uint64_t address;

    if (parse_u64(path_name(folder) + strlen(SMMU_PREFIX), &address) < 0)
        return fail(LIBPERF_ERR_INVALID_SMMU_NAME, "%s is not named by an address.", folder);
    snprintf(pmu, sizeof(pmu), PMU_FOLDER "smmuv3_pmcg_%" PRIx64,
             (address + SMMU_PMCG_OFFSET) >> 12);

    int r = glob_sysfs(&members, "%s/devices/" DOMAIN BDF_PATTERN, folder);
    bool has_pmu = access(pmu, F_OK) == 0;

    for (size_t i = 0; r == 0 && i < members.gl_pathc; i++)
        r = add_device(devices, members.gl_pathv[i], false, has_pmu ? path_name(pmu) : "");
    return r;
}

/* A device whose SMMU has no PMU has an empty name for it. */
static int smmu_scan(served_devices *devices) {
    CLEANUP(globfree) glob_t smmus = {0};
    int r = glob_sysfs(&smmus, IOMMU_FOLDER SMMU_PREFIX "*");

    if (r == 0 && !smmus.gl_pathc)
        return fail(LIBPERF_ERR_INVALID_IOSMMU_DIR,
                    "There is no SMMU in " IOMMU_FOLDER ". Turn it on in the firmware.");
    for (size_t i = 0; r == 0 && i < smmus.gl_pathc; i++)
        r = add_smmu(devices, smmus.gl_pathv[i]);
    return r;
}

/* The number of the device, or -1. `source` gets its PMU, or an empty name if it has none. */
static int find_device(const char *text, bool is_port, int (*scan)(served_devices *devices),
                       struct device_source *source) {
    CLEANUP(array_cleanup) served_devices devices = {0};

    if (!text)
        return is_port ? fail(LIBPERF_ERR_NOT_SUPPORT_PCIE_PORT,
                              "This metric needs a root port in 'port', such as \"c0:00.0\".")
                       : fail(LIBPERF_ERR_INVALID_PMU_DEVICES_BDF,
                              "This metric needs a device in 'bdf'. " LIST_REMEDY);
    if (fnmatch(BDF_PATTERN, text, 0) != 0)
        return fail(LIBPERF_ERR_INVALID_BDF_VALUE,
                    "'%.40s' is no PCI address. Write it as \"7a:01.0\", with no domain.", text);
    if (scan(&devices) < 0)
        return -1;
    *source->pmu = 0;
    ARRAY_FOREACH (device, &devices)
        if (!*source->pmu && device->bdf == bdf_number(text) && device->is_port == is_port)
            memcpy(source->pmu, device->pmu, sizeof(source->pmu));
    return (int)bdf_number(text);
}

int pcie_find_endpoint(const char *bdf, struct device_source *source) {
    int number = find_device(bdf, false, pcie_scan, source);

    if (number < 0)
        return -1;
    snprintf(source->terms, sizeof(source->terms), ",bdf=%#x", number);
    return *source->pmu ? 0
                        : fail(LIBPERF_ERR_NOT_SUPPORT_PCIE_BDF,
                               "%s is no endpoint under a PCIe PMU. " LIST_REMEDY, bdf);
}

/* The driver's `port` is a bitmap, with two bits for each of eight device numbers. */
int pcie_find_port(const char *port, struct device_source *source) {
    int number = find_device(port, true, pcie_scan, source);

    if (number < 0)
        return -1;
    snprintf(source->terms, sizeof(source->terms), ",port=%#x", 1U << (number >> 3 & 7) * 2);
    return *source->pmu ? 0
                        : fail(LIBPERF_ERR_NOT_SUPPORT_PCIE_PORT,
                               "%s is no root port of a PCIe PMU. 'lspci -t' shows which port a "
                               "device is under.",
                               port);
}

int smmu_find_device(const char *bdf, struct device_source *source) {
    int number = find_device(bdf, false, smmu_scan, source);

    if (number < 0)
        return -1;
    snprintf(source->terms, sizeof(source->terms), ",filter_enable=1,filter_stream_id=%#x", number);
    return *source->pmu ? 0
                        : fail(LIBPERF_ERR_NOT_SUPPORT_SMMU_BDF,
                               "%s is not behind an SMMU that has a PMU. " LIST_REMEDY, bdf);
}

static int compare_devices(const void *a, const void *b) {
    return (int)((const struct served_device *)a)->bdf -
           (int)((const struct served_device *)b)->bdf;
}

static const char **list_devices(served_devices *devices, unsigned *count) {
    CLEANUP(array_cleanup) ARRAY(const char *) names = {0};
    size_t without_pmu = 0;

    array_sort(devices, compare_devices);
    ARRAY_FOREACH (device, devices) {
        char text[16];

        without_pmu += !*device->pmu;
        if (device->is_port || !*device->pmu ||
            (device > devices->items && device[-1].bdf == device->bdf))
            continue;
        snprintf(text, sizeof(text), "%02x:%02x.%x", device->bdf >> 8, device->bdf >> 3 & 31,
                 device->bdf & 7);

        const char *name = keep_copy(text, strlen(text));

        if (!name || array_push(&names, name) < 0) {
            fail_memory();
            return NULL;
        }
    }
    if (without_pmu)
        add_warning(LIBPERF_WARN_INVALID_SMMU_BDF,
                    "%zu devices are left out, as their SMMU has no PMU.", without_pmu);
    if (array_push(&names, NULL) < 0) {
        fail_memory();
        return NULL;
    }

    const char **list = keep_copy(names.items, names.count * sizeof(*names.items));

    *count = list ? (unsigned)names.count - 1 : 0;
    return list;
}

const char **PmuDeviceBdfList(enum PmuBdfType bdfType, unsigned *numBdf) {
    CLEANUP(array_cleanup) served_devices devices = {0};

    status_clear();
    warning_clear();
    if (!numBdf) {
        fail(LIBPERF_ERR_NULL_POINTER, "PmuDeviceBdfList was given nowhere to put the length.");
        return NULL;
    }
    *numBdf = 0;

    int r = bdfType == PMU_BDF_TYPE_PCIE ? pcie_scan(&devices)
            : bdfType == PMU_BDF_TYPE_SMMU
                ? smmu_scan(&devices)
                : fail(LIBPERF_ERR_INVALID_PMU_BDF_TYPE, "%d is no PmuBdfType.", (int)bdfType);

    return r < 0 ? NULL : list_devices(&devices, numBdf);
}
