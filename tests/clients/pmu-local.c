/* Scenarios for what libkperf-pmu does in the caller: files, frequencies and the resolver. */
#include "tests/clients/tasks.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPECT_NULL(call, code) (EXPECT(!(call)), EXPECT_EQ(Perrorno(), code))
#define WATCHED ((unsigned long)write_watched)

const char *latest_error(void) {
    return Perror();
}

static void expect_write_watched(const struct Symbol *symbol, int lines) {
    EXPECT(symbol);
    EXPECT_TEXT(symbol->symbolName, "write_watched");
    EXPECT_TEXT(basename(symbol->module), "pmu-local");
    EXPECT_TEXT(basename(symbol->fileName), lines ? "scenario.c" : "UNKNOWN");
    EXPECT_EQ(symbol->firstLine, lines ? watched_line - 2 : 0);
    EXPECT(symbol->offset == 1 && symbol->codeMapEndAddr > symbol->codeMapAddr);
}

static void a_recorded_process_is_named_after_it_exits(void) {
    struct child child = child_start(0);
    unsigned long addresses[] = {WATCHED + 1, 16, (unsigned long)latest_error};

    write_watched(0);
    SymResolverInit();
    EXPECT_NULL(SymResolverMapAddr(child.pid, WATCHED), LIBSYM_ERR_NOT_FIND_PID);
    EXPECT_EQ(SymResolverRecordModule(child.pid), SUCCESS);
    EXPECT_EQ(SymResolverRecordModuleNoDwarf(getpid()), SUCCESS);
    child_release(child);
    child_wait(child);
    expect_write_watched(SymResolverMapAddr(child.pid, WATCHED + 1), 1);
    expect_write_watched(SymResolverMapAddr(getpid(), WATCHED + 1), 0);
    EXPECT_NULL(SymResolverMapAddr(child.pid, 16), LIBSYM_ERR_MAP_ADDR_MODULE_FAILED);

    const struct Stack *stack = StackToHash(child.pid, addresses, 3);
    expect_write_watched(stack->symbol, 1);
    EXPECT_TEXT(stack->next->symbol->module, "UNKNOWN");
    EXPECT_TEXT(stack->next->next->symbol->symbolName, "latest_error");
    EXPECT(!stack->next->next->next && stack->next->prev == stack);
    EXPECT(StackToHash(child.pid, addresses, 3) == stack);

    FreeModuleData(child.pid);
    EXPECT_NULL(StackToHash(child.pid, addresses, 3), LIBSYM_ERR_NOT_FIND_PID);
    EXPECT_EQ(SymResolverRecordModule(child.pid), LIBSYM_ERR_OPEN_FILE_FAILED);
    EXPECT_EQ(SymResolverRecordModule(-1), LIBSYM_ERR_PARAM_PID_INVALID);
    SymResolverDestroy();
}

static void later_code_is_named_after_an_update(void) {
    int pid = getpid();
    char path[64];
    Dl_info own;

    write_watched(0);
    EXPECT_EQ(SymResolverRecordModule(pid), SUCCESS);

    unsigned long loaded = (unsigned long)dlsym(dlopen("libcap.so.2", RTLD_NOW), "cap_from_text");
    char *jit = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    snprintf(path, sizeof(path), "/tmp/perf-%d.map", pid);

    FILE *map = fopen(path, "w");
    fprintf(map, "%p 100 old\r\n%lx 20 the new one\r\n", (void *)jit, (unsigned long)jit);
    fclose(map);
    EXPECT_NULL(SymResolverMapAddr(pid, loaded), LIBSYM_ERR_MAP_ADDR_MODULE_FAILED);
    EXPECT_EQ(SymResolverIncrUpdateModule(pid), SUCCESS);
    unlink(path);
    EXPECT_TEXT(SymResolverMapAddr(pid, loaded)->symbolName, "cap_from_text");
    EXPECT_TEXT(SymResolverMapAddr(pid, (unsigned long)jit + 4)->symbolName, "the new one");
    EXPECT_TEXT(SymResolverMapAddr(pid, (unsigned long)jit + 0x20)->symbolName, "old");

    EXPECT(dladdr((void *)write_watched, &own));
    EXPECT_EQ(SymResolverUpdateModule(1, own.dli_fname, 0x10000), SUCCESS);
    expect_write_watched(SymResolverMapAddr(1, 0x10001 + WATCHED - (unsigned long)own.dli_fbase),
                         1);
    EXPECT_EQ(SymResolverUpdateModule(1, "/tmp", 0), LIBSYM_ERR_FILE_NOT_RGE);
    SymResolverDestroy();
}

/* Prints the code, and then the name of the address in the arguments. */
static void name_in_the_kernel(void) {
    printf("%d ", SymResolverRecordKernel());

    const struct Symbol *symbol = SymResolverMapAddr(0, strtoul(arguments[0], NULL, 16));
    if (symbol)
        printf("%s %s %lu\n", symbol->module, symbol->symbolName, symbol->offset);
    else
        printf("%d\n", Perrorno());
    SymResolverDestroy();
}

/* Arguments: a file, and the start and end of a function in it. */
static void describe_code(void) {
    unsigned long start = strtoul(arguments[1], NULL, 16), end = strtoul(arguments[2], NULL, 16);
    struct Symbol *symbol = SymResolverMapCodeAddr(arguments[0], start);
    struct StackAsm *code = SymResolverAsmCode(arguments[0], start, end);
    char *build_id, *text;

    EXPECT(symbol && code);
    EXPECT_EQ(SymGetBuildId(arguments[0], &build_id) |
                  GetAsmCodeByAddr(arguments[0], start, end, &text),
              0);
    printf("%s\n%s\n%s\n", build_id, symbol->mangleName, symbol->symbolName);
    for (const struct StackAsm *at = code; at; at = at->next) {
        EXPECT(at->funcStartAddr == start && strstr(at->funcName, symbol->symbolName) &&
               strstr(text, at->asmCode->code));
        printf("%lx %s:%u\n", at->asmCode->addr, at->asmCode->fileName, at->asmCode->lineNum);
    }
    FreeSymbolPtr(symbol);
    FreeAsmStack(code);
    free(build_id);
    free(text);

    EXPECT_NULL(SymResolverAsmCode(arguments[0], end, start), LIBSYM_ERR_START_SMALLER_END);
    EXPECT_NULL(SymResolverAsmCode("absent", start, end), LIBSYM_ERR_FILE_INVALID);
    EXPECT_EQ(GetAsmCodeByAddr("/etc/passwd", start, end, &text), LIBSYM_ERR_ASM_RESOLVE_FAILED);
    EXPECT_NULL(SymResolverMapCodeAddr("[kernel]", start), LIBSYM_ERR_MAP_CODE_KERNEL_NOT_SUPPORT);
    EXPECT_NULL(SymResolverMapCodeAddr("absent", start), LIBSYM_ERR_FILE_NOT_RGE);
    EXPECT_EQ(SymGetBuildId("absent", &build_id), LIBSYM_ERR_OPEN_FILE_FAILED);
    EXPECT_EQ(setenv("PATH", "/nonexistent", 1), 0);
    EXPECT_NULL(SymResolverAsmCode(arguments[0], start, end), LIBSYM_ERR_CMD_OPERATE_FAILED);
}

static void rows_are_dumped_as_text(void) {
    struct Symbol leaf = {0xabc, "/bin/a", "leaf\n", "", "a.c", 7, .offset = 0x10};
    struct Stack frames[] = {{&leaf, &frames[1], NULL}, {&leaf, NULL, frames}};
    struct PmuData rows[] = {
        {.evt = "cs", .pid = 1, .tid = 2, .cpu = -1, .count = 5},
        {&frames[1], "e", .comm = "a", .period = 9,
         .ext = &(struct PmuDataExt){0xa, 0xb, .event = 0xc}},
        {frames, "e", .comm = "a"},
    };

    EXPECT_EQ(PmuDumpData(rows, 2, "dump", 0) | PmuDumpData(rows + 2, 1, "dump", 1), 0);
    EXPECT_ERROR(PmuDumpData(rows, 1, "/dev/full", 0), LIBPERF_ERR_PATH_INACCESSIBLE);
    EXPECT_ERROR(PmuDumpData(rows, 1, NULL, 0), LIBPERF_ERR_NULL_POINTER);
}

/* Argument: addIdHdr. The file gets 30 samples of this process, with a branch each, and 20 of a
 * child. */
static void rows_are_written_as_perf_data(void) {
    struct child child = child_start(20);
    struct PmuAttr attr = {(char *[]){watched_event()}, 1, (int[]){SELF, child.pid}, 2, .period = 1,
                           .symbolMode = RESOLVE_ELF};
    struct BranchSampleRecord branch = {WATCHED, (unsigned long)latest_error, .cycles = 3};
    struct PmuDataExt ext = {.nr = 1, .branchRecords = &branch};
    PmuFile file = PmuBeginWrite("perf.data", &attr, atoi(arguments[0]));
    int pd = PmuOpen(SAMPLING, &attr);
    struct PmuData *data;

    EXPECT(file && PmuEnable(pd) == 0);
    write_watched(30);
    child_release(child);
    child_wait(child);
    EXPECT_EQ(PmuRead(pd, &data), 50);
    for (int i = 0; i < 30; i++)
        data[i].ext = &ext;
    EXPECT_EQ(PmuWriteData(file, data, 10) | PmuWriteData(file, data + 10, 40) | GetWarn(), 0);
    data->evt = "another";
    EXPECT(PmuWriteData(file, data, 1) == SUCCESS && GetWarn() == KPERF_WARN_LOST);
    EXPECT_EQ((PmuEndWrite(file), Perrorno()), SUCCESS);
    EXPECT_EQ(PmuWriteData(file, data, 1), LIBPERF_ERR_INVALID_PMU_FILE);
    EXPECT_NULL(PmuBeginWrite("/dev/full", &attr, 0), COMMON_ERR_WRITE);
    EXPECT_NULL(PmuBeginWrite(NULL, &attr, 0), LIBPERF_ERR_NULL_POINTER);
    attr.period = 0;
    EXPECT_NULL(PmuBeginWrite("perf.data", &attr, 0), LIBPERF_ERR_NOT_SUPPORT_PMU_FILE);
    PmuDataFree(data);
    PmuClose(pd);
}

/* Every CPU is at 1 GHz. During the pause CPU 0 goes to 3 GHz. */
static void frequencies_are_followed(void) {
    const struct PmuCpuFreqDetail *cpus;
    unsigned count;

    EXPECT_EQ(PmuGetCpuFreq(0), 1000000000);
    EXPECT_ERROR(PmuGetCpuFreq(100000), LIBPERF_ERR_CPUFREQ_NOT_CONFIG);
    EXPECT_ERROR(PmuOpenCpuFreqSampling(0), LIBPERF_ERR_INVALID_CPU_FREQ_PERIOD);
    EXPECT_ERROR(PmuOpenCpuFreqSampling(10001), LIBPERF_ERR_INVALID_CPU_FREQ_PERIOD);
    EXPECT_EQ(PmuOpenCpuFreqSampling(1) | PmuOpenCpuFreqSampling(10000), 0);
    pause_for_test();
    cpus = PmuReadCpuFreqDetail(&count);
    EXPECT_EQ(count, sysconf(_SC_NPROCESSORS_CONF));
    EXPECT(cpus->cpuId == 0 && cpus->minFreq == 1000000000 && cpus->maxFreq == 3000000000);
    EXPECT(cpus->avgFreq > cpus->minFreq && cpus->avgFreq < cpus->maxFreq);
    EXPECT_EQ(PmuReadCpuFreqDetail(&count)->minFreq, 3000000000);
    PmuCloseCpuFreqSampling();
    EXPECT_EQ(PmuReadCpuFreqDetail(&count)->avgFreq, 3000000000);
}

const struct scenario scenarios[] = {
    SCENARIO(a_recorded_process_is_named_after_it_exits),
    SCENARIO(later_code_is_named_after_an_update),
    SCENARIO(name_in_the_kernel),
    SCENARIO(describe_code),
    SCENARIO(rows_are_dumped_as_text),
    SCENARIO(rows_are_written_as_perf_data),
    SCENARIO(frequencies_are_followed),
    {0},
};
