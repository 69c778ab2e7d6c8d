/* System calls and functions, traced in this process. */
#include <limits.h>
#include <sys/syscall.h>
#include <time.h>

#include "check.h"

static int self;

static int64_t now(void) {
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void nap(void) {
    syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){0, 20000000}, NULL);
}

static int descend(int depth) {
    return depth > 1 ? descend(depth - 1) + 1 : 1;
}

static void named_calls(void) {
    const char *funcs[] = {"clock_nanosleep", "getppid"};
    struct PmuTraceAttr attr = {.funcs = funcs,
                                .numFuncs = 2,
                                .pidList = &self,
                                .numPid = 1,
                                .callStack = 1,
                                .symbolMode = RESOLVE_ELF};
    struct PmuTraceData *rows;
    int naps = 0, from_nap = 0;
    int pd = PmuTraceOpen(TRACE_SYS_CALL, &attr);

    CHECK(pd >= 0);
    getppid();
    EQUAL(PmuTraceEnable(pd), 0);
    int64_t start = now();
    nap();
    nap();
    getppid();
    int64_t end = now();
    EQUAL(PmuTraceDisable(pd), 0);
    getppid();
    EQUAL(PmuTraceRead(pd, &rows), 3);
    for (struct PmuTraceData *row = rows; row < rows + 3; row++) {
        CHECK(row->pid == self && row->tid == self && row->cpu >= 0);
        CHECK(strcmp(row->comm, "program") == 0);
        CHECK(row->startTs >= start && row->startTs + row->elapsedTime * 1e6 <= end);
        naps += strcmp(row->funcs, "clock_nanosleep") == 0 && row->elapsedTime >= 20;
        for (struct Stack *frame = row->stack; frame; frame = frame->next)
            from_nap += strcmp(frame->symbol->symbolName, "nap") == 0;
    }
    EQUAL(naps, 2);
    EQUAL(from_nap, 2);
    PmuTraceDataFree(rows);
    EQUAL(PmuTraceRead(pd, &rows), 0);
    CHECK(rows == NULL);
    PmuTraceClose(pd);

    funcs[1] = "no_such_call";
    REFUSED(PmuTraceOpen(TRACE_SYS_CALL, &attr), -1, 1039);
    REFUSED(PmuTraceOpen((enum PmuTraceType)1, &attr), -1, 1038);
    REFUSED(PmuTraceOpen(TRACE_SYS_CALL, NULL), -1, 1081);
}

static void every_call(void) {
    struct PmuTraceData *rows;
    unsigned count;
    int listed = 0, seen = 0;
    const char **names = PmuSysCallFuncList(&count);
    int pd = PmuTraceOpen(TRACE_SYS_CALL, &(struct PmuTraceAttr){.pidList = &self, .numPid = 1});

    CHECK(names && count > 250 && pd >= 0);
    for (unsigned i = 0; i < count; i++)
        listed += strcmp(names[i], "getppid") == 0;
    EQUAL(listed, 1);
    EQUAL(PmuTraceEnable(pd), 0);
    for (int i = 0; i < 100; i++)
        getppid();
    EQUAL(PmuTraceDisable(pd), 0);
    for (int i = PmuTraceRead(pd, &rows); i-- > 0;)
        seen += strcmp(rows[i].funcs, "getppid") == 0;
    EQUAL(seen, 100);
    PmuTraceClose(pd);
}

static void functions(void) {
    char path[PATH_MAX];
    struct SymbolSource source = {realpath("/proc/self/exe", path), "descend"};
    struct UTraceAttr attr = {.symSrc = &source, .numSym = 1, .pidList = &self, .numPid = 1};
    struct UTraceData *rows;
    unsigned char first_byte = *(volatile unsigned char *)descend;
    int pd = UTraceOpen(&attr);

    CHECK(pd >= 0);
    EQUAL(UTraceEnable(pd), 0);
    EQUAL(descend(3), 3);
    EQUAL(UTraceDisable(pd), 0);
    EQUAL(UTraceRead(pd, &rows), 6);
    for (int i = 0; i < 6; i++) {
        EQUAL(rows[i].isRet, i >= 3);
        CHECK(rows[i].tid == self && rows[i].addr && !rows[i].gPtr);
        CHECK(strcmp(rows[i].module, path) == 0 && strcmp(rows[i].func, "descend") == 0);
        CHECK(i == 0 || rows[i].timestamp > rows[i - 1].timestamp);
    }
    UTraceDataFree(rows);
    UTraceClose(pd);
    EQUAL(*(volatile unsigned char *)descend, first_byte);

    source.symbolName = "no_such_function";
    REFUSED(UTraceOpen(&attr), -1, 1090);
    source = (struct SymbolSource){"[kernel]", "schedule"};
    REFUSED(UTraceOpen(&attr), -1, 1099);
    attr.numPid = 0;
    REFUSED(UTraceOpen(&attr), -1, 1081);
}

int main(void) {
    self = getpid();
    named_calls();
    every_call();
    functions();
    return 0;
}
