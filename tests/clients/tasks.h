/* What the scenarios for libkperf-pmu share. */
#pragma once

#include "pcerrc.h"
#include "pmu.h"
#include "symbol.h"
#include "tests/clients/scenario.h"

#define EXPECT_ERROR(call, code) (EXPECT_EQ(call, -1), EXPECT_EQ(Perrorno(), code))

#define SELF 0

static inline int try_open(enum PmuTaskType type, char *event, int pid, struct PmuAttr attr) {
    attr.evtList = &event;
    attr.numEvt = 1;
    attr.pidList = &pid;
    attr.numPid = 1;
    return PmuOpen(type, &attr);
}

static inline int open_task(enum PmuTaskType type, char *event, int pid, struct PmuAttr attr) {
    int pd = try_open(type, event, pid, attr);

    EXPECT(pd >= 0);
    return pd;
}

static inline int open_counter(int pid) {
    return open_task(COUNTING, watched_event(), pid, (struct PmuAttr){0});
}
