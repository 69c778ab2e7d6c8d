/* Which of HiSilicon's processors this is, and how its CPUs and memory controllers are laid out. */
#include "client/libkperf-pmu/device.h"
#include "lib/base/file.h"
#include "lib/base/parse.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/uio.h>

#define CPU_FOLDER "/sys/devices/system/cpu/"
#define CPU_NUMBER_MAX 8191
#define KNOWN_CHIPS "Device metrics are for HiSilicon's Kunpeng processors."

typedef ARRAY(unsigned) cpu_list;

void *keep_copy(const void *bytes, size_t size) {
    static struct arena arena;
    static ARRAY(struct iovec) kept;

    LOCK_SCOPE(registry_lock());
    ARRAY_FOREACH (each, &kept)
        if (each->iov_len == size && (!size || memcmp(each->iov_base, bytes, size) == 0))
            return each->iov_base;

    struct iovec copy = {arena_copy(&arena, size ? bytes : "", size), size};

    if (copy.iov_base && array_push(&kept, copy) == 0)
        return copy.iov_base;
    fail_memory();
    return NULL;
}

int glob_sysfs(glob_t *found, const char *format, ...) {
    char pattern[PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(pattern, sizeof(pattern), format, arguments);
    va_end(arguments);
    return glob(pattern, 0, NULL, found) == GLOB_NOSPACE ? fail_memory() : 0;
}

/* A file such as "0-3,8". Appends to `cpus`, and gives 0 or a negative errno. */
static int read_cpu_list(const char *path, cpu_list *cpus) {
    char text[4096];
    int r = file_read_line(AT_FDCWD, path, text, sizeof(text));

    for (char *rest = r > 0 ? text : NULL, *range; r >= 0 && (range = strsep(&rest, ","));) {
        const char *start = strsep(&range, "-");
        int64_t first, last;

        if (parse_int(start, 0, CPU_NUMBER_MAX, &first) < 0 ||
            parse_int(range ?: start, first, CPU_NUMBER_MAX, &last) < 0)
            return -EINVAL;
        while (r >= 0 && first <= last)
            r = array_push(cpus, (unsigned)first++);
    }
    return MIN(r, 0);
}

int chip_identify(struct chip_info *info) {
    static const struct {
        uint64_t midr;
        struct chip_info info;
    } chips[] = {
        {0x481fd010, {CHIP_A, 4}},
        {0x480fd020, {CHIP_B, 4}},
        {0x480fd060, {CHIP_G, 8}},
        {0x480fd030, {CHIP_WITHOUT_METRICS, 4}},
        {0x480fd220, {CHIP_WITHOUT_METRICS, 4}},
        {0x480fd450, {CHIP_WITHOUT_METRICS, 4}},
    };
    CLEANUP(array_cleanup) cpu_list threads = {0};
    char text[32];
    uint64_t midr;

    if (file_read_line(AT_FDCWD, CPU_FOLDER "cpu0/regs/identification/midr_el1", text,
                       sizeof(text)) < 0 ||
        parse_u64(text, &midr) < 0)
        return fail(LIBPERF_ERR_NOT_SUPPORT_METRIC, "This is no Arm processor. " KNOWN_CHIPS);
    for (size_t i = 0; i < COUNT_OF(chips); i++) {
        if (chips[i].midr != midr)
            continue;
        if (read_cpu_list(CPU_FOLDER "cpu0/topology/thread_siblings_list", &threads) < 0)
            return fail(LIBPERF_ERR_OPEN_INVALID_FILE, "sysfs does not give CPU 0's threads.");
        *info = chips[i].info;
        info->cluster_cpus *= threads.count > 1 ? 2 : 1;
        return 0;
    }
    return fail(LIBPERF_ERR_NOT_SUPPORT_METRIC, "This processor's MIDR is %s. " KNOWN_CHIPS, text);
}

int chip_ddr_channel(enum chip chip, const char *pmu) {
    /* A socket has two dies, and the first has the lower channels. */
    static const struct {
        enum chip chip;
        int dies[2][2];
        int controllers[6];
        int count;
    } layouts[] = {
        {CHIP_A, {{1, 3}, {5, 7}}, {0, 1, 2, 3}, 4},
        {CHIP_B, {{3, 1}, {11, 9}}, {0, 2, 3, 5}, 4},
        {CHIP_G, {{0, 1}, {8, 9}}, {0, 1, 2, 3, 4, 5}, 6},
    };
    const __typeof__(*layouts) *layout = layouts;

    while (layout->chip != chip)
        layout++;
    for (int die = 0; die < 4; die++)
        for (int i = 0; i < layout->count; i++) {
            char name[32];
            size_t length =
                (size_t)snprintf(name, sizeof(name), "hisi_sccl%d_ddrc%d",
                                 layout->dies[die / 2][die % 2], layout->controllers[i]);

            if (strncmp(pmu, name, length) == 0 && (!pmu[length] || pmu[length] == '_'))
                return die % 2 * layout->count + i;
        }
    return -1;
}

static int give_cpus(const cpu_list *cpus, unsigned **list) {
    *list = keep_copy(cpus->items, cpus->count * sizeof(unsigned));
    return *list ? (int)cpus->count : -1;
}

static int check_output(unsigned **list) {
    status_clear();
    if (!list)
        return fail(LIBPERF_ERR_NULL_POINTER, "There is nowhere to put the list of CPUs.");
    *list = NULL;
    return 0;
}

int PmuGetClusterCore(unsigned clusterId, unsigned **coreList) {
    CLEANUP(array_cleanup) cpu_list present = {0}, cluster = {0};
    struct chip_info info = {0};

    if (check_output(coreList) < 0 || chip_identify(&info) < 0)
        return -1;
    if (read_cpu_list(CPU_FOLDER "present", &present) < 0)
        return fail(LIBPERF_ERR_OPEN_INVALID_FILE, "Could not read " CPU_FOLDER "present.");
    ARRAY_FOREACH (cpu, &present)
        if (*cpu / info.cluster_cpus == clusterId && array_push(&cluster, *cpu) < 0)
            return fail_memory();
    if (!cluster.count)
        return fail(LIBPERF_ERR_CLUSTER_ID_OVERSIZE,
                    "There is no cluster %u: this machine has %zu CPUs, in clusters of %u.",
                    clusterId, present.count, info.cluster_cpus);
    return give_cpus(&cluster, coreList);
}

int PmuGetNumaCore(unsigned nodeId, unsigned **coreList) {
    CLEANUP(array_cleanup) cpu_list cpus = {0};
    char path[64];

    if (check_output(coreList) < 0)
        return -1;
    snprintf(path, sizeof(path), "/sys/devices/system/node/node%u/cpulist", nodeId);

    int r = read_cpu_list(path, &cpus);

    if (r < 0)
        return fail(LIBPERF_ERR_KERNEL_NOT_SUPPORT, "There is no NUMA node %u: %s: %s.", nodeId,
                    path, strerror(-r));
    return give_cpus(&cpus, coreList);
}
