/*
 * The functions as programs that were built against an earlier release call them. This file is in
 * the shared library only.
 */
#include <kperf/pmu.h>
#include <stddef.h>

/* With LTO, gcc understands only the attribute, which clang lacks. */
#if __has_attribute(symver)
#define OLD_VERSION(function, symbol) __attribute__((symver(symbol))) __typeof__(function) function
#else
#define OLD_VERSION(function, symbol) __asm__(".symver " #function ", " symbol)
#endif

/* The bits after enableOnExec were padding, and may hold anything. */
int pmu_open_0_1(enum PmuTaskType type, struct PmuAttr *old);
OLD_VERSION(pmu_open_0_1, "PmuOpen@KPERF_PMU_0.1");

int pmu_open_0_1(enum PmuTaskType type, struct PmuAttr *old) {
    if (!old)
        return PmuOpen(type, NULL);

    struct PmuAttr attr = *old;

    attr.excludeGuest = attr.excludeHost = attr.perThread = 0;
    attr.enableUserAccess = attr.enableBpf = attr.enableHwMetric = 0;
    return PmuOpen(type, &attr);
}
