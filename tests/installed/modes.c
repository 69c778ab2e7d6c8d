/* Rates, modes, late names and raw records. */
#include <stdint.h>
#include <sys/wait.h>

#include "check.h"

_Static_assert(SPE_OP_LD == 1 << 20 && SPE_OP_ST == 1 << 21 && SPE_OP_AR == 1 << 24, "op");
_Static_assert(SPE_EV_RETIRED == 1 << 1 && SPE_EV_EMPTY_PRED == 1 << 18 &&
                   SPE_STRUCTURE_HAZARD == 1 << 25,
               "event");
_Static_assert(HIP_PEER_CPU == 0 && HIP_NC_DEV == 13 && HIP_L1 == 18, "source");
_Static_assert(KPERF_SAMPLE_BRANCH_NO_FLAGES == 1 << 14, "branch");
_Static_assert(RESOLVE_DELAY_ELF == 3 && RESOLVE_DELAY_DWARF == 4, "symbol mode");

static char *faults[] = {"page-faults"};
static int self, zero, any = -1;

static struct PmuAttr own_faults(void) {
    return (struct PmuAttr){.evtList = faults, .numEvt = 1, .pidList = &self, .numPid = 1};
}

static uint64_t period_of(struct PmuAttr *attr) {
    struct PmuData *rows;

    collect(SAMPLING, attr, &rows);
    uint64_t period = rows[0].period;
    PmuDataFree(rows);
    return period;
}

static void rates(void) {
    struct EvtAttr each = {.groupId = -1, .period = 20};
    struct PmuAttr attr = own_faults();

    attr.evtAttr = &each;
    attr.numEvtAttr = 1;
    EQUAL(period_of(&attr), 20);
    attr.period = 10;
    EQUAL(period_of(&attr), 10);

    /* These faults are all in user mode, so there would be none if evtAttr applied. */
    each.excludeUser = 1;
    attr.numEvtAttr = 0;
    attr.cpuList = &any;
    attr.numCpu = 1;
    attr.excludeGuest = 1;
    EQUAL(period_of(&attr), 10);
}

static void per_thread_and_bpf(void) {
    struct PmuAttr attr = own_faults();
    struct PmuData *rows;

    attr.perThread = 1;
    REFUSED(PmuOpen(COUNTING, &attr), -1, 1089);
    attr.period = 10;
    EQUAL(period_of(&attr), 10);

    attr = own_faults();
    attr.enableBpf = 1;
    EQUAL(collect(COUNTING, &attr, &rows), 1);
    CHECK(rows[0].count >= 1000 && rows[0].count < 1200);
    PmuDataFree(rows);
    REFUSED(PmuOpen(SAMPLING, &attr), -1, 1080);

    attr = own_faults();
    attr.enableHwMetric = 1;
    REFUSED(PmuOpen(SAMPLING, &attr), -1, 1083);
}

static void user_access(void) {
    struct PmuAttr attr = own_faults();
    struct PmuData *rows;
    int status;

    attr.enableUserAccess = 1;
    REFUSED(PmuOpen(COUNTING, &attr), -1, 1077);
    attr.pidList = &zero;
    attr.cpuList = &any;
    attr.numCpu = 1;
    int pd = PmuOpen(COUNTING, &attr);
    CHECK(pd >= 0);
    EQUAL(PmuEnable(pd), 0);
    for (int round = 0; round < 3; round++) {
        touch_pages(1000);
        EQUAL(PmuRead(pd, &rows), 1);
        CHECK(rows[0].count >= 1000 && rows[0].count < 1200);
        CHECK(strcmp(rows[0].evt, "page-faults") == 0);
        PmuDataFree(rows);
        /* A child that tidies up takes nothing from its parent. */
        if (fork() == 0) {
            PmuClose(pd);
            _exit(0);
        }
        CHECK(wait(&status) > 0 && status == 0);
    }
    PmuClose(pd);
}

static void late_names(void) {
    struct PmuAttr attr = own_faults();
    struct PmuData *rows, foreign = {0};
    int named = 0;

    attr.period = 10;
    attr.symbolMode = RESOLVE_DELAY_DWARF;
    int length = collect(SAMPLING, &attr, &rows);
    EQUAL(ResolvePmuDataSymbol(rows), 0);
    for (int i = 0; i < length; i++) {
        const struct Symbol *symbol = rows[i].stack->symbol;

        if (strcmp(symbol->symbolName, "touch_pages") == 0) {
            CHECK(strstr(symbol->fileName, "check.h"));
            CHECK(symbol->firstLine < symbol->lineNum && symbol->firstLine + 10 > symbol->lineNum);
            named++;
        }
    }
    CHECK(named >= 90);
    PmuDataFree(rows);
    EQUAL(ResolvePmuDataSymbol(&foreign), 1068);
}

static void fields(void) {
    char *events[] = {"syscalls:sys_enter_lseek"};
    struct PmuAttr attr = {
        .evtList = events, .numEvt = 1, .pidList = &self, .numPid = 1, .period = 1};
    struct PmuData *rows;
    int64_t offset = 0;
    int pd = PmuOpen(SAMPLING, &attr);

    CHECK(pd >= 0);
    EQUAL(PmuEnable(pd), 0);
    lseek(999, 12345, SEEK_SET);
    EQUAL(PmuDisable(pd), 0);
    EQUAL(PmuRead(pd, &rows), 1);
    EQUAL(PmuGetField(rows[0].rawData, "offset", &offset, sizeof offset), 0);
    EQUAL(offset, 12345);
    EQUAL(PmuGetField(rows[0].rawData, "nothing", &offset, sizeof offset), 1034);
    EQUAL(PmuGetField(NULL, "offset", &offset, sizeof offset), 1033);

    struct SampleRawField *field = PmuGetFieldExp(rows[0].rawData, "offset");
    CHECK(field && strcmp(field->fieldName, "offset") == 0 &&
          strstr(field->fieldStr, "off_t offset"));
    EQUAL(field->size, 8);
    CHECK(memcmp(rows[0].rawData->data + field->offset, &offset, field->size) == 0);
    PmuDataFree(rows);
    PmuExit(pd);
    PmuClose(pd);
}

int main(void) {
    self = getpid();
    rates();
    per_thread_and_bpf();
    user_access();
    late_names();
    fields();
    return 0;
}
