/*
 * libkperf-pmu: the interface of openEuler's libkperf, served by kperfd, so that its programs can
 * be recompiled and run with no privileges.
 *
 * A failure is -1, with Perrorno() and Perror(). Every function is safe from any thread. After
 * fork the child keeps its PmuData and may open tasks, but the parent's descriptors are not its
 * own. The daemon's socket is $KPERF_SOCKET, else /run/kperfd/kperfd.sock.
 */
#ifndef KPERF_PMU_H
#define KPERF_PMU_H

#include "pcerrc.h"
#include "symbol.h"

#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

enum PmuTaskType {
    COUNTING,
    SAMPLING,
    SPE_SAMPLING,
    MAX_TASK_TYPE,
};

enum PmuEventType {
    CORE_EVENT,
    UNCORE_EVENT,
    TRACE_EVENT,
    ALL_EVENT,
};

enum AggregateType {
    PER_SYSTEM,
    PER_CORE, /* a logical CPU */
    PER_NUMA,
    PER_SOCKET,
    PER_THREAD,
};

__extension__ enum SpeFilter {
    SPE_FILTER_NONE = 0,
    TS_ENABLE = 1ULL << 0,  /* timestamps */
    PA_ENABLE = 1ULL << 1,  /* physical addresses, with the right 'addresses' */
    PCT_ENABLE = 1ULL << 2, /* physical timestamps */
    JITTER = 1ULL << 16,
    BRANCH_FILTER = 1ULL << 32,
    LOAD_FILTER = 1ULL << 33,
    STORE_FILTER = 1ULL << 34,
    SPE_DATA_ALL =
        TS_ENABLE | PA_ENABLE | PCT_ENABLE | JITTER | BRANCH_FILTER | LOAD_FILTER | STORE_FILTER,
};

enum SpeEventFilter {
    SPE_EVENT_NONE = 0,
    SPE_EVENT_RETIRED = 0x2,
    SPE_EVENT_L1DMISS = 0x8,
    SPE_EVENT_TLB_WALK = 0x20,
    SPE_EVENT_MISPREDICTED = 0x80,
};

enum SymbolMode {
    NO_SYMBOL_RESOLVE, /* `stack` is NULL */
    RESOLVE_ELF,
    RESOLVE_ELF_DWARF, /* with files and lines */
};

/* The bits of the kernel's PERF_SAMPLE_BRANCH_*. */
enum BranchSampleFilter {
    KPERF_NO_BRANCH_SAMPLE = 0,
    KPERF_SAMPLE_BRANCH_USER = 1 << 0,
    KPERF_SAMPLE_BRANCH_KERNEL = 1 << 1,
    KPERF_SAMPLE_BRANCH_HV = 1 << 2,
    KPERF_SAMPLE_BRANCH_ANY = 1 << 3,
    KPERF_SAMPLE_BRANCH_ANY_CALL = 1 << 4,
    KPERF_SAMPLE_BRANCH_ANY_RETURN = 1 << 5,
    KPERF_SAMPLE_BRANCH_IND_CALL = 1 << 6,
    KPERF_SAMPLE_BRANCH_ABORT_TX = 1 << 7,
    KPERF_SAMPLE_BRANCH_IN_TX = 1 << 8,
    KPERF_SAMPLE_BRANCH_NO_TX = 1 << 9,
    KPERF_SAMPLE_BRANCH_COND = 1 << 10,
    KPERF_SAMPLE_BRANCH_CALL_STACK = 1 << 11,
    KPERF_SAMPLE_BRANCH_IND_JUMP = 1 << 12,
    KPERF_SAMPLE_BRANCH_CALL = 1 << 13,
    KPERF_SAMPLE_BRANCH_NO_FLAGS = 1 << 14,
    KPERF_SAMPLE_BRANCH_NO_CYCLES = 1 << 15,
    KPERF_SAMPLE_BRANCH_TYPE_SAVE = 1 << 16,
    KPERF_SAMPLE_BRANCH_HW_INDEX = 1 << 17,
    KPERF_SAMPLE_BRANCH_PRIV_SAVE = 1 << 18,
};

struct EvtAttr {
    int groupId;     /* events with the same one are scheduled together; -1 for none */
    unsigned period; /* replaces the task's period or frequency, unless 0 */
    unsigned excludeUser : 1;
    unsigned excludeKernel : 1;
};

/* All zeros is a valid start. */
struct PmuAttr {
    char **evtList; /* as `kperfctl events` has them; none for SPE */
    unsigned numEvt;
    int *pidList; /* with their threads and later children; 0 is the caller. None: the system */
    unsigned numPid;
    int *cpuList; /* none: every CPU */
    unsigned numCpu;
    struct EvtAttr *evtAttr; /* for the first `numEvtAttr` events; for all of them if that is 0 */
    unsigned numEvtAttr;
    __extension__ union {
        unsigned period;
        unsigned freq;
    };
    unsigned useFreq : 1;
    unsigned excludeUser : 1;
    unsigned excludeKernel : 1;
    enum SymbolMode symbolMode;
    unsigned callStack : 1;
    unsigned blockedSample : 1; /* off-CPU time too, as "context-switches" with a period in ns */
    enum SpeFilter dataFilter;
    enum SpeEventFilter evFilter;
    unsigned long minLatency;
    unsigned includeNewFork : 1; /* threads born later are counted in rows of their own */
    unsigned long branchSampleFilter;
    char **cgroupNameList;
    unsigned numCgroup;
    unsigned enableOnExec : 1;
    unsigned excludeGuest : 1; /* these three are refused */
    unsigned excludeHost : 1;
    unsigned perThread : 1;
    /* Counts the calling thread, and reads with no round trip. pidList is {0} and cpuList {-1}. */
    unsigned enableUserAccess : 1;
    unsigned enableBpf : 1; /* these two are refused */
    unsigned enableHwMetric : 1;
};

/* -1 where unknown, or where a row is not one CPU's. */
struct CpuTopology {
    int coreId; /* the logical CPU */
    int numaId;
    int socketId;
};

struct BranchSampleRecord {
    unsigned long fromAddr;
    unsigned long toAddr;
    unsigned long cycles;
    uint8_t misPred;
    uint8_t predicted;
};

struct PmuDataExt {
    /* SPE */
    unsigned long pa;
    unsigned long va;
    unsigned long event;   /* the architecture's bits, as in enum SpeEventFilter */
    unsigned short lat;    /* cycles in all */
    unsigned short source; /* 0xffff if absent */
    unsigned op;           /* 0 other, 1 load, 2 store, 3 branch */
    /* Branch stacks, newest first */
    unsigned long nr;
    struct BranchSampleRecord *branchRecords;
};

/* A tracepoint sample's fields, for PmuGetField. */
struct SampleRawData;

/* A sample, or one event's count on one CPU, thread or cgroup. */
struct PmuData {
    struct Stack *stack;
    const char *evt; /* as given in evtList */
    int64_t ts;      /* nanoseconds on CLOCK_MONOTONIC */
    pid_t pid;       /* pid, tid and cpu are -1 where they do not apply */
    int tid;
    int cpu;
    int groupId;
    struct CpuTopology *cpuTopo;
    const char *comm;
    uint64_t period;
    uint64_t count;
    double countPercent; /* the fraction of the time that it ran; -1 when the count is 0 */
    struct PmuDataExt *ext;
    struct SampleRawData *rawData;
    const char *cgroupName;
};

/* A descriptor for a new, disabled task. */
int PmuOpen(enum PmuTaskType collectType, struct PmuAttr *attr);
/* Starts a disabled task afresh: what was not read is discarded. */
int PmuEnable(int pd);
int PmuDisable(int pd);

/*
 * Enables, waits and disables. The wait ends after `milliseconds` (-1: never), when every target
 * has exited, or at PmuStop. `interval` may be left out; it is at least 100, and has no effect.
 */
#ifdef __cplusplus
int PmuCollect(int pd, int milliseconds, unsigned interval = 100);
#else
int PmuCollect(int pd, int milliseconds, unsigned interval);
#define KPERF_PMU_COLLECT(pd, milliseconds, interval, ...) (PmuCollect)(pd, milliseconds, interval)
#define PmuCollect(...) KPERF_PMU_COLLECT(__VA_ARGS__, 100, 0)
#endif
int PmuCollectV(int *pd, unsigned len, int milliseconds);
/* Ends the collect that this task is in, if any. */
void PmuStop(int pd);

/* The number of rows since the last enable or read. With none, *pmuData is NULL. */
int PmuRead(int pd, struct PmuData **pmuData);
/* Copies rows onto *toData, which may be NULL and may move. Gives its new length. */
int PmuAppendData(struct PmuData *fromData, struct PmuData **toData);
/* Data and its task may be released in either order. Takes NULL. */
void PmuDataFree(struct PmuData *pmuData);
void PmuClose(int pd);

/* The events that the caller can use, or NULL on failure. The list lasts as long as the process. */
const char **PmuEventList(enum PmuEventType eventType, unsigned *numEvt);
/* Copies a field. An integer is widened to `vSize`, and a string ends with a NUL. */
int PmuGetField(struct SampleRawData *rawData, const char *fieldName, void *value, uint32_t vSize);

#ifdef __cplusplus
}
#endif

#endif
