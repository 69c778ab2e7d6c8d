/*
 * The functions as programs that were built against an earlier release call them. This file is in
 * the shared library only.
 */
#include "client/libkperf-pmu/internal.h"

/* With LTO, gcc understands only the attribute, which clang lacks. */
#if __has_attribute(symver)
#define OLD_VERSION(function, symbol) __attribute__((symver(symbol))) __typeof__(function) function
#else
#define OLD_VERSION(function, symbol) __asm__(".symver " #function ", " symbol)
#endif

#define ERR_NO_FIELD_0_1 2002
#define ERR_FIELD_SIZE_0_1 2003

/*
 * The bits after enableOnExec were padding, and may hold anything. A numEvtAttr of 0 stood for
 * every event. An event's rate beat the task's, the default was the daemon's, and `op` was from 0
 * to 3.
 */
int pmu_open_0_1(enum PmuTaskType type, struct PmuAttr *old);
OLD_VERSION(pmu_open_0_1, "PmuOpen@KPERF_PMU_0.1");

int pmu_open_0_1(enum PmuTaskType type, struct PmuAttr *old) {
    if (!old)
        return PmuOpen(type, NULL);

    struct PmuAttr attr = *old;

    attr.excludeGuest = attr.excludeHost = attr.perThread = 0;
    attr.enableUserAccess = attr.enableBpf = attr.enableHwMetric = 0;
    if (attr.evtAttr && !attr.numEvtAttr)
        attr.numEvtAttr = attr.numEvt;
    return pmu_open(type, &attr, true);
}

int pmu_get_field_0_1(struct SampleRawData *raw, const char *name, void *value, uint32_t size);
OLD_VERSION(pmu_get_field_0_1, "PmuGetField@KPERF_PMU_0.1");

int pmu_get_field_0_1(struct SampleRawData *raw, const char *name, void *value, uint32_t size) {
    int code = PmuGetField(raw, name ?: "", value, size);

    if (code == LIBPERF_ERR_INVALID_FIELD_ARGS)
        status_set_code(raw ? ERR_FIELD_SIZE_0_1 : LIBPERF_ERR_INVALID_PMU_DATA);
    if (code == LIBPERF_ERR_FIND_FIELD_LOSS)
        status_set_code(ERR_NO_FIELD_0_1);
    return code ? -1 : 0;
}
