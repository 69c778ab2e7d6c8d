/*
 * Prints each device metric that this Kunpeng has, through libkperf's interface. It needs the
 * right 'system-count'.
 *
 *   cc devices.c -o devices $(pkg-config --cflags --libs kperf-pmu)
 *   ./devices [MILLISECONDS [ROOT_PORT]]
 */
#include "pcerrc.h"
#include "pmu.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const names[] = {
    "ddr-read",        "ddr-write",      "l3-traffic",      "l3-miss",
    "l3-ref",          "l3-lat",         "pcie-rx-mrd-bw",  "pcie-rx-mwr-bw",
    "pcie-tx-mrd-bw",  "pcie-tx-mwr-bw", "pcie-rx-mrd-lat", "pcie-rx-mwr-lat",
    "pcie-tx-mrd-lat", "smmu-tran",      "hha-cross-numa",  "hha-cross-socket",
};

static void print_cpus(int (*get)(unsigned id, unsigned **list), const char *what, unsigned id) {
    unsigned *cpus;
    int count = get(id, &cpus);

    printf("%s %u", what, id);
    if (count > 0)
        printf(" (CPUs %u to %u)", cpus[0], cpus[count - 1]);
}

static void print_result(const struct PmuDeviceData *result) {
    printf("%s ", names[result->metric]);
    if (result->mode == PMU_METRIC_CHANNEL)
        printf("socket %u channel %u node %u", result->socketId, result->channelId,
               result->ddrNumaId);
    else if (result->mode == PMU_METRIC_CORE)
        printf("cpu %u", result->coreId);
    else if (result->mode == PMU_METRIC_NUMA)
        print_cpus(PmuGetNumaCore, "node", result->numaId);
    else if (result->mode == PMU_METRIC_CLUSTER)
        print_cpus(PmuGetClusterCore, "cluster", result->clusterId);
    else
        printf("%s", result->bdf);
    printf(": %.10g\n", result->count);
}

static int measure(struct PmuDeviceAttr attr, int milliseconds) {
    struct PmuData *rows = NULL;
    struct PmuDeviceData *results = NULL;
    int pd = PmuDeviceOpen(&attr, 1);
    int count = pd < 0 || PmuCollect(pd, milliseconds, 100) < 0 ? -1 : PmuRead(pd, &rows);

    if (count >= 0)
        count = PmuGetDevMetric(rows, (unsigned)count, &attr, 1, &results);
    if (count < 0 || GetWarn())
        fprintf(stderr, "%s: %s\n", names[attr.metric], count < 0 ? Perror() : GetWarnMsg());
    for (int i = 0; i < count; i++)
        print_result(&results[i]);
    DevDataFree(results);
    PmuDataFree(rows);
    PmuClose(pd);
    return count > 0;
}

static int measure_devices(enum PmuDeviceMetric metric, enum PmuBdfType type, int milliseconds) {
    unsigned count;
    const char **devices = PmuDeviceBdfList(type, &count);
    int measured = 0;

    if (!devices)
        fprintf(stderr, "%s: %s\n", names[metric], Perror());
    for (unsigned i = 0; devices && i < count; i++)
        measured += measure((struct PmuDeviceAttr){metric, (char *)devices[i], NULL}, milliseconds);
    return measured;
}

int main(int argc, char **argv) {
    int milliseconds = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1000;
    char *port = argc > 2 ? argv[2] : NULL;
    int measured = 0;

    for (enum PmuDeviceMetric metric = 0; metric <= PMU_HHA_CROSS_SOCKET; metric++) {
        if (metric >= PMU_PCIE_RX_MRD_BW && metric <= PMU_PCIE_TX_MWR_BW)
            measured += measure_devices(metric, PMU_BDF_TYPE_PCIE, milliseconds);
        else if (metric == PMU_SMMU_TRAN)
            measured += measure_devices(metric, PMU_BDF_TYPE_SMMU, milliseconds);
        else
            measured += measure((struct PmuDeviceAttr){metric, NULL, port}, milliseconds);
    }
    return measured ? EXIT_SUCCESS : EXIT_FAILURE;
}
