/* Device metrics: the events that each needs, and its arithmetic on the rows that they give. */
#include "client/libkperf-pmu/device.h"

#include <fnmatch.h>
#include <stdio.h>
#include <strings.h>

#define ALL_CHIPS (CHIP_A | CHIP_B | CHIP_G)
#define PCIE_DIVISOR 0x10000 /* added to an event: the time, or the number of packets */
#define CHIP_B_L3_CYCLE_NS 0.3448275862

enum device_formula {
    DEVICE_COUNT,      /* a */
    DEVICE_RATE,       /* a / b */
    DEVICE_SHARE,      /* b / a */
    DEVICE_L3_LATENCY, /* a / (b - c) */
};

struct device_metric {
    enum PmuDeviceMetric metric;
    unsigned chips;
    enum PmuMetricMode mode;
    enum device_formula formula;
    double factor;
    unsigned configs[DEVICE_EVENTS_MAX];
    struct device_source source;
    int (*find)(const char *address, struct device_source *source); /* in place of `source` */
};

/* clang-format off */
#define DDR(metric, chips, config) \
    {metric, chips, PMU_METRIC_CHANNEL, DEVICE_COUNT, 32, {config}, .source = {"hisi_sccl*_ddrc*", ""}}
#define L3(metric, factor, config) \
    {metric, ALL_CHIPS, PMU_METRIC_CORE, DEVICE_COUNT, factor, {config}, .source = {"armv8_pmu*", ""}}
#define PCIE(metric, factor, config, finder) \
    {metric, CHIP_B | CHIP_G, PMU_METRIC_BDF, DEVICE_RATE, factor, {config, (config) + PCIE_DIVISOR}, .find = (finder)}
#define HHA(metric, config) \
    {metric, ALL_CHIPS, PMU_METRIC_NUMA, DEVICE_SHARE, 1, {0x0, config}, .source = {"hisi_sccl*_hha*", ""}}

static const struct device_metric metrics[] = {
    DDR(PMU_DDR_READ_BW, CHIP_A, 0x1),
    DDR(PMU_DDR_READ_BW, CHIP_B | CHIP_G, 0x84),
    DDR(PMU_DDR_WRITE_BW, CHIP_A, 0x0),
    DDR(PMU_DDR_WRITE_BW, CHIP_B | CHIP_G, 0x83),
    L3(PMU_L3_TRAFFIC, 64, 0x32),
    L3(PMU_L3_MISS, 1, 0x33),
    L3(PMU_L3_REF, 1, 0x32),
    {PMU_L3_LAT, CHIP_B, PMU_METRIC_CLUSTER, DEVICE_L3_LATENCY, CHIP_B_L3_CYCLE_NS,
     {0x80, 0xb8, 0xce}, .source = {"hisi_sccl*_l3c*", ",tt_core=0xff"}},
    PCIE(PMU_PCIE_RX_MRD_BW, 4, 0x804, pcie_find_endpoint),
    PCIE(PMU_PCIE_RX_MWR_BW, 4, 0x104, pcie_find_endpoint),
    PCIE(PMU_PCIE_TX_MRD_BW, 4, 0x405, pcie_find_endpoint),
    PCIE(PMU_PCIE_TX_MWR_BW, 4, 0x105, pcie_find_endpoint),
    PCIE(PMU_PCIE_RX_MRD_LAT, 1, 0x210, pcie_find_port),
    PCIE(PMU_PCIE_RX_MWR_LAT, 1, 0x010, pcie_find_port),
    PCIE(PMU_PCIE_TX_MRD_LAT, 1, 0x011, pcie_find_port),
    {PMU_SMMU_TRAN, ALL_CHIPS, PMU_METRIC_BDF, DEVICE_COUNT, 1, {0x1}, .find = smmu_find_device},
    HHA(PMU_HHA_CROSS_NUMA, 0x2),
    HHA(PMU_HHA_CROSS_SOCKET, 0x1),
};
/* clang-format on */

static struct table results; /* the set of live PmuDeviceData, under the registry's lock */

/* One attr, made ready for this machine. */
struct device_request {
    const struct device_metric *metric;
    char *address; /* the caller's bdf or port; or NULL */
    struct device_source source;
    struct chip_info chip;
};

typedef ARRAY(struct device_request) device_requests;

static size_t event_count(const struct device_metric *metric) {
    return metric->formula == DEVICE_COUNT ? 1 : metric->formula == DEVICE_L3_LATENCY ? 3 : 2;
}

static int request_init(struct device_request *request, const struct PmuDeviceAttr *attr) {
    const struct device_metric *metric = NULL;

    for (size_t i = 0; i < COUNT_OF(metrics); i++)
        if (metrics[i].metric == attr->metric && metrics[i].chips & request->chip.chip)
            metric = &metrics[i];
    if (!metric)
        return fail(LIBPERF_ERR_INVALID_PMU_DEVICES_METRIC,
                    "This processor has no PmuDeviceMetric %d.", (int)attr->metric);
    request->metric = metric;
    request->source = metric->source;
    if (!metric->find)
        return 0;
    request->address = metric->find == pcie_find_port ? attr->port : attr->bdf;
    return metric->find(request->address, &request->source);
}

/* Leaves out those that repeat an earlier one. */
static int requests_init(device_requests *requests, const struct PmuDeviceAttr *attrs,
                         unsigned count) {
    struct chip_info chip = {0};

    if (!attrs || !count)
        return fail(LIBPERF_ERR_PMU_DEVICES_NULL, "There is no PmuDeviceAttr.");
    if (chip_identify(&chip) < 0)
        return -1;
    if (chip.chip == CHIP_WITHOUT_METRICS)
        return fail(LIBPERF_ERR_NOT_SUPPORT_METRIC, "This Kunpeng model has no device metrics.");
    for (unsigned i = 0; i < count; i++) {
        struct device_request request = {.chip = chip};
        bool repeated = false;

        if (request_init(&request, &attrs[i]) < 0)
            return -1;
        ARRAY_FOREACH (earlier, requests)
            repeated |= earlier->metric == request.metric &&
                        strcasecmp(earlier->address ?: "", request.address ?: "") == 0;
        if (!repeated && array_push(requests, request) < 0)
            return fail_memory();
    }
    return 0;
}

static bool request_uses_pmu(const struct device_request *request, const char *pmu) {
    return fnmatch(request->source.pmu, pmu, 0) == 0 &&
           (request->metric->mode != PMU_METRIC_CHANNEL ||
            chip_ddr_channel(request->chip.chip, pmu) >= 0);
}

#define EVENT_TERMS_MAX 96

/* What follows the PMU's name. */
static void request_spell_event(const struct device_request *request, size_t index,
                                char terms[EVENT_TERMS_MAX]) {
    snprintf(terms, EVENT_TERMS_MAX, "/config=0x%x%s/", request->metric->configs[index],
             request->source.terms);
}

struct device_events {
    struct arena arena;
    ARRAY(char *) names;
    ARRAY(struct EvtAttr) attrs;
};

static void device_events_deinit(struct device_events *events) {
    arena_deinit(&events->arena);
    array_deinit(&events->names);
    array_deinit(&events->attrs);
}

/* A PCIe event and its divisor share a counter, and are right only if they start together. */
static int add_events(struct device_events *events, const struct device_request *request,
                      const char *pmu) {
    struct EvtAttr attr = {
        .groupId = request->metric->formula == DEVICE_RATE ? (int)events->names.count : -1};

    for (size_t i = 0; i < event_count(request->metric); i++) {
        char terms[EVENT_TERMS_MAX];
        bool repeated = false;

        request_spell_event(request, i, terms);

        char *name = arena_printf(&events->arena, "%s%s", pmu, terms);

        if (!name)
            return fail_memory();
        ARRAY_FOREACH (earlier, &events->names)
            repeated |= strcmp(*earlier, name) == 0;
        if (!repeated &&
            (array_push(&events->names, name) < 0 || array_push(&events->attrs, attr) < 0))
            return fail_memory();
    }
    return 0;
}

static int add_request(struct device_events *events, const struct device_request *request) {
    CLEANUP(globfree) glob_t pmus = {0};
    int r = glob_sysfs(&pmus, PMU_FOLDER "%s", request->source.pmu);
    bool found = false;

    for (size_t i = 0; r == 0 && i < pmus.gl_pathc; i++) {
        if (!request_uses_pmu(request, path_name(pmus.gl_pathv[i])))
            continue;
        found = true;
        r = add_events(events, request, path_name(pmus.gl_pathv[i]));
    }
    if (r == 0 && !found)
        return fail(LIBPERF_ERR_NOT_SUPPORT_METRIC,
                    "PmuDeviceMetric %d needs a PMU %s, and there is none. Load its driver; a "
                    "virtual machine has no such PMU.",
                    (int)request->metric->metric, request->source.pmu);
    return r;
}

int PmuDeviceOpen(struct PmuDeviceAttr *attr, unsigned len) {
    CLEANUP(array_cleanup) device_requests requests = {0};
    CLEANUP(device_events_deinit) struct device_events events = {0};

    status_clear();
    warning_clear();
    if (requests_init(&requests, attr, len) < 0)
        return -1;
    ARRAY_FOREACH (request, &requests)
        if (add_request(&events, request) < 0)
            return -1;
    return task_add(COUNTING,
                    &(struct PmuAttr){.evtList = events.names.items,
                                      .numEvt = (unsigned)events.names.count,
                                      .evtAttr = events.attrs.items,
                                      .numEvtAttr = (unsigned)events.attrs.count},
                    false);
}

/* The counts that make one result. */
struct device_sum {
    int key[3]; /* the socket, channel and node; or the CPU, cluster or node */
    double counts[DEVICE_EVENTS_MAX];
    unsigned seen; /* a bit for each of them */
};

typedef ARRAY(struct device_sum) device_sums;
typedef ARRAY(struct PmuDeviceData) device_results;

static int compare_sums(const void *a, const void *b) {
    const int *left = ((const struct device_sum *)a)->key,
              *right = ((const struct device_sum *)b)->key;
    size_t i = 0;

    while (i < 2 && left[i] == right[i])
        i++;
    return (left[i] > right[i]) - (left[i] < right[i]);
}

static struct device_sum sum_of_row(const struct device_request *request, const struct PmuData *row,
                                    const char *pmu) {
    struct CpuTopology place =
        row->cpuTopo ? *row->cpuTopo : (struct CpuTopology){row->cpu, -1, -1};

    switch (request->metric->mode) {
    case PMU_METRIC_CHANNEL:
        return (struct device_sum){
            .key = {place.socketId, chip_ddr_channel(request->chip.chip, pmu), place.numaId}};
    case PMU_METRIC_CORE:
        return (struct device_sum){.key = {row->cpu}};
    case PMU_METRIC_CLUSTER:
        return (struct device_sum){.key = {row->cpu / (int)request->chip.cluster_cpus}};
    case PMU_METRIC_NUMA:
        return (struct device_sum){.key = {place.numaId}};
    default:
        return (struct device_sum){0};
    }
}

/* 1 if the row is one of the request's, and has been added; else 0, or -1. */
static int add_row(device_sums *sums, const struct device_request *request,
                   const struct PmuData *row) {
    const char *slash = row->evt ? strchr(row->evt, '/') : NULL;
    char pmu[NAME_MAX + 1], terms[EVENT_TERMS_MAX];

    if (!slash)
        return 0;
    snprintf(pmu, sizeof(pmu), "%.*s", (int)(slash - row->evt), row->evt);
    for (size_t i = 0; i < event_count(request->metric); i++) {
        request_spell_event(request, i, terms);
        if (strcmp(slash, terms) != 0 || !request_uses_pmu(request, pmu))
            continue;

        struct device_sum fresh = sum_of_row(request, row, pmu), *sum = NULL;

        ARRAY_FOREACH (each, sums)
            sum = compare_sums(each, &fresh) == 0 ? each : sum;
        if (!sum && !(sum = array_add(sums, fresh)))
            return fail_memory();
        sum->counts[i] += (double)row->count;
        sum->seen |= 1U << i;
        return 1;
    }
    return 0;
}

static double sum_value(const struct device_metric *metric, const struct device_sum *sum) {
    double a = sum->counts[0], b = sum->counts[1], c = sum->counts[2];

    switch (metric->formula) {
    case DEVICE_RATE:
        return b > 0 ? metric->factor * a / b : 0;
    case DEVICE_SHARE:
        return a > 0 ? b / a : -1;
    case DEVICE_L3_LATENCY:
        return b > c ? metric->factor * a / (b - c) : -1;
    default:
        return metric->factor * a;
    }
}

static struct PmuDeviceData sum_result(const struct device_request *request,
                                       const struct device_sum *sum) {
    const struct device_metric *metric = request->metric;
    struct PmuDeviceData result = {metric->metric, sum_value(metric, sum), .mode = metric->mode};

    if (metric->mode == PMU_METRIC_BDF) {
        result.bdf = request->address;
    } else if (metric->mode == PMU_METRIC_CHANNEL) {
        result.socketId = (unsigned)sum->key[0];
        result.channelId = (unsigned)sum->key[1];
        result.ddrNumaId = (unsigned)sum->key[2];
    } else {
        result.coreId = (unsigned)sum->key[0];
    }
    return result;
}

static int add_results(device_results *list, const struct device_request *request,
                       const struct PmuData *rows, unsigned row_count, size_t *scaled) {
    CLEANUP(array_cleanup) device_sums sums = {0};

    for (const struct PmuData *row = rows; row < rows + row_count; row++) {
        int r = add_row(&sums, request, row);

        if (r < 0)
            return -1;
        *scaled += r && row->countPercent > 0 && row->countPercent < 1;
    }

    bool complete = sums.count > 0;

    array_sort(&sums, compare_sums);
    ARRAY_FOREACH (sum, &sums) {
        complete &= sum->seen == (1U << event_count(request->metric)) - 1;
        if (array_push(list, sum_result(request, sum)) < 0)
            return fail_memory();
    }
    if (!complete)
        return fail(
            LIBPERF_ERR_PMU_DATA_NO_FOUND,
            "These rows lack events of PmuDeviceMetric %d. Give all the rows of a task that "
            "PmuDeviceOpen made with the same PmuDeviceAttr.",
            (int)request->metric->metric);
    return 0;
}

int PmuGetDevMetric(struct PmuData *pmuData, unsigned len, struct PmuDeviceAttr *attr,
                    unsigned attrLen, struct PmuDeviceData **data) {
    CLEANUP(array_cleanup) device_requests requests = {0};
    CLEANUP(array_cleanup) device_results list = {0};
    size_t scaled = 0;

    status_clear();
    warning_clear();
    if (!data)
        return fail(LIBPERF_ERR_NULL_POINTER, "PmuGetDevMetric was given nowhere to put the data.");
    *data = NULL;
    if (!pmuData || !len)
        return fail(LIBPERF_ERR_INVALID_MTRIC_PARAM, "PmuGetDevMetric was given no rows.");
    if (requests_init(&requests, attr, attrLen) < 0)
        return -1;
    ARRAY_FOREACH (request, &requests)
        if (add_results(&list, request, pmuData, len, &scaled) < 0)
            return -1;
    if (scaled)
        add_warning(KPERF_WARN_INEXACT,
                    "These are estimates: %zu of their counts missed part of the time.", scaled);

    LOCK_SCOPE(registry_lock());
    if (table_put(&results, (uintptr_t)list.items, (uintptr_t)list.items) < 0)
        return fail_memory();
    *data = TAKE_PTR(list.items);
    return (int)list.count;
}

void DevDataFree(struct PmuDeviceData *data) {
    LOCK_SCOPE(registry_lock());

    status_clear();
    if (table_remove(&results, (uintptr_t)data, 0))
        free(data);
    else if (data)
        fail(LIBPERF_ERR_INVALID_PMU_DATA,
             "This PmuDeviceData is not from PmuGetDevMetric, or has been freed.");
}
