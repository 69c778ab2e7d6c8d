/* Scenarios for libkperf-pmu in which something is wrong, or the test plays the daemon. */
#include "tests/clients/tasks.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

const char *latest_error(void) {
    return Perror();
}

static void bad_arguments_have_their_codes(void) {
    const struct PmuAttr plain = {0};
    int pd = open_counter(SELF);
    struct child gone = child_start(0);
    struct PmuData foreign = {0}, *data = &foreign;

    child_release(gone);
    child_wait(gone);
    EXPECT_ERROR(try_open(MAX_TASK_TYPE, "cs", SELF, plain), LIBPERF_ERR_INVALID_TASK_TYPE);
    EXPECT_ERROR(PmuOpen(COUNTING, NULL), LIBPERF_ERR_INVALID_EVTLIST);
    EXPECT_ERROR(PmuOpen(COUNTING, &(struct PmuAttr){0}), LIBPERF_ERR_INVALID_EVTLIST);
    EXPECT_ERROR(try_open(COUNTING, NULL, SELF, plain), LIBPERF_ERR_INVALID_EVTLIST);
    EXPECT_ERROR(try_open(COUNTING, "page-fualts", SELF, plain), LIBPERF_ERR_INVALID_EVENT);
    EXPECT(strstr(Perror(), "page-faults"));
    EXPECT_ERROR(try_open(COUNTING, "cs", -2, plain), LIBPERF_ERR_INVALID_PIDLIST);
    EXPECT_ERROR(try_open(COUNTING, "cs", gone.pid, plain), LIBPERF_ERR_NO_PROC);
    EXPECT_ERROR(try_open(COUNTING, "cs", 1, plain), LIBPERF_ERR_NO_PERMISSION);
    EXPECT_ERROR(try_open(COUNTING, "cs", SELF, (struct PmuAttr){.numCpu = 1}),
                 LIBPERF_ERR_INVALID_CPULIST);
    EXPECT_ERROR(
        try_open(COUNTING, "cs", SELF, (struct PmuAttr){.cpuList = (int[]){8000}, .numCpu = 1}),
        LIBPERF_ERR_INVALID_CPULIST);
    EXPECT_ERROR(
        try_open(SAMPLING, "cpu-clock", SELF, (struct PmuAttr){.freq = 2000000000, .useFreq = 1}),
        LIBPERF_ERR_DEVICE_INVAL);
    EXPECT_ERROR(try_open(SAMPLING, "cpu-clock", SELF,
                          (struct PmuAttr){.branchSampleFilter = KPERF_SAMPLE_BRANCH_ANY}),
                 LIBPERF_ERR_KERNEL_NOT_SUPPORT);
    if (access("/sys/bus/event_source/devices/arm_spe_0", F_OK) < 0)
        EXPECT_ERROR(try_open(SPE_SAMPLING, "", SELF, (struct PmuAttr){.dataFilter = SPE_DATA_ALL}),
                     LIBPERF_ERR_SPE_UNAVAIL);
    EXPECT_ERROR(try_open(COUNTING, "cs", SELF, (struct PmuAttr){.perThread = 1}),
                 LIBPERF_ERR_NOT_SUPPORT_PER_THREAD);
    EXPECT_ERROR(try_open(SAMPLING, "cs", SELF, (struct PmuAttr){.enableBpf = 1}),
                 LIBPERF_ERR_INVALID_BPF_PARAM);
    EXPECT_ERROR(try_open(SAMPLING, "cs", SELF, (struct PmuAttr){.enableHwMetric = 1}),
                 LIBPERF_ERR_NOT_SUPPORT_HWMETRIC);
    EXPECT_ERROR(PmuCollect(pd, -2), LIBPERF_ERR_INVALID_TIME);
    EXPECT_ERROR(PmuCollect(pd, 1, 99), LIBPERF_ERR_INVALID_TIME);
    EXPECT_ERROR(PmuCollectV((int[]){pd, -1}, 2, 1), LIBPERF_ERR_INVALID_PD);
    EXPECT_ERROR(PmuAppendData(&foreign, &data), LIBPERF_ERR_INVALID_PMU_DATA);
    EXPECT_ERROR((PmuDataFree(&foreign), -1), LIBPERF_ERR_INVALID_PMU_DATA);
    PmuClose(pd);
    EXPECT_ERROR(PmuRead(pd, &data), LIBPERF_ERR_INVALID_PD);
    EXPECT_EQ(try_open(COUNTING, "cs", SELF, plain), pd + 1);
    PmuClose(pd + 1);
}

static void running_out_of_fds_has_its_code(void) {
    struct rlimit usual;

    EXPECT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
    EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}), 0);
    EXPECT_ERROR(try_open(COUNTING, "cs", SELF, (struct PmuAttr){0}), LIBPERF_ERR_TOO_MANY_FD);
    EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
}

/* Prints the code of each step on a task, which the test may meddle with after it is open. */
static void report(void) {
    int pd = try_open(COUNTING, "task-clock", SELF, (struct PmuAttr){0});
    struct PmuData *data;

    printf("%d %s\n", Perrorno(), Perror());
    if (pd < 0)
        return;
    pause_for_test();
    printf("%d", (PmuEnable(pd), Perrorno()));
    printf(" %d", (PmuDisable(pd), Perrorno()));
    printf(" %d", (PmuRead(pd, &data), Perrorno()));
    printf(" %d %llu\n", GetWarn(), data ? (unsigned long long)data->count : 0);
    PmuDataFree(data);
    PmuClose(pd);
}

/* Prints the warning and each row's count, for as many reads as there are arguments. */
static void report_reads(void) {
    int pd = open_task(COUNTING, "e", SELF, (struct PmuAttr){.includeNewFork = 1});
    struct PmuData *data;

    for (char **each = arguments; *each; each++, PmuDataFree(data)) {
        int count = PmuRead(pd, &data);

        printf("%d", GetWarn());
        for (int i = 0; i < count; i++)
            printf(" %d:%llu", data[i].tid, (unsigned long long)data[i].count);
        putchar('\n');
    }
    PmuClose(pd);
}

static void spe_and_branch_records_reach_the_rows(void) {
    struct PmuAttr spe = {
        .dataFilter = SPE_DATA_ALL, .evFilter = SPE_EVENT_RETIRED, .minLatency = 64};
    struct PmuAttr branches = {.branchSampleFilter =
                                   KPERF_SAMPLE_BRANCH_USER | KPERF_SAMPLE_BRANCH_COND};
    struct PmuData *data;

    PmuClose(open_task(SAMPLING, "e", SELF, branches));

    int pd = open_task(SPE_SAMPLING, "", SELF, spe);
    EXPECT_EQ(GetWarn(), KPERF_WARN_NARROWED);
    EXPECT_EQ(PmuRead(pd, &data), 1);
    EXPECT_EQ(GetWarn(), KPERF_WARN_THROTTLED);
    PmuClose(pd);

    const struct PmuDataExt *ext = data->ext;
    const struct BranchSampleRecord *record = ext->branchRecords;
    EXPECT(ext->op == (2 | SPE_OP_LD | SPE_OP_EXCL) && ext->event == 0xa && ext->va == 0x1000 &&
           ext->pa == 0x2000);
    EXPECT(ext->lat == 70 && ext->source == 9 && ext->nr == 1);
    EXPECT(record->fromAddr == 0x10 && record->toAddr == 0x20 && record->cycles == 3);
    EXPECT(record->misPred && !record->predicted);
    PmuDataFree(data);
}

const struct scenario scenarios[] = {
    SCENARIO(bad_arguments_have_their_codes),
    SCENARIO(running_out_of_fds_has_its_code),
    SCENARIO(report),
    SCENARIO(report_reads),
    SCENARIO(spe_and_branch_records_reach_the_rows),
    {0},
};
