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

/* The bits of PmuDataExt.event. */
enum SPE_EVENTS {
    SPE_EV_EXCEPT = 1 << 0,
    SPE_EV_RETIRED = 1 << 1,
    SPE_EV_L1D_ACCESS = 1 << 2,
    SPE_EV_L1D_REFILL = 1 << 3,
    SPE_EV_TLB_ACCESS = 1 << 4,
    SPE_EV_TLB_WALK = 1 << 5,
    SPE_EV_NOT_TAKEN = 1 << 6,
    SPE_EV_MISPRED = 1 << 7,
    SPE_EV_LLC_ACCESS = 1 << 8,
    SPE_EV_LLC_MISS = 1 << 9,
    SPE_EV_REMOTE_ACCESS = 1 << 10,
    SPE_EV_ALIGNMENT = 1 << 11,
    SPE_EV_PARTIAL_PRED = 1 << 17,
    SPE_EV_EMPTY_PRED = 1 << 18,
    SPE_FORWARD_HAZARD = 1 << 24,
    SPE_STRUCTURE_HAZARD = 1 << 25,
};

/* The bits of PmuDataExt.op for a load or store, which also has the bit 1 << 1. */
enum SpeLdStOpType {
    SPE_OP_LD = 1 << 20,
    SPE_OP_ST = 1 << 21,
    SPE_OP_ATOMIC = 1 << 22,
    SPE_OP_EXCL = 1 << 23,
    SPE_OP_AR = 1 << 24, /* acquire or release */
};

/* PmuDataExt.source on HiSilicon's processors. */
enum HIP_DATA_SOURCE {
    HIP_PEER_CPU = 0,
    HIP_PEER_CPU_HITM = 1,
    HIP_L3 = 2,
    HIP_L3_HITM = 3,
    HIP_PEER_CLUSTER = 4,
    HIP_PEER_CLUSTER_HITM = 5,
    HIP_REMOTE_SOCKET = 6,
    HIP_REMOTE_SOCKET_HITM = 7,
    HIP_LOCAL_MEM = 8,
    HIP_REMOTE_MEM = 9,
    HIP_NC_DEV = 13,
    HIP_L2 = 16,
    HIP_L2_HITM = 17,
    HIP_L1 = 18,
};

enum SymbolMode {
    NO_SYMBOL_RESOLVE, /* `stack` is NULL */
    RESOLVE_ELF,
    RESOLVE_ELF_DWARF, /* with files and lines */
    RESOLVE_DELAY_ELF, /* the same as those two: the daemon names frames as they come */
    RESOLVE_DELAY_DWARF,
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
    KPERF_SAMPLE_BRANCH_NO_FLAGES = KPERF_SAMPLE_BRANCH_NO_FLAGS,
    KPERF_SAMPLE_BRANCH_NO_CYCLES = 1 << 15,
    KPERF_SAMPLE_BRANCH_TYPE_SAVE = 1 << 16,
    KPERF_SAMPLE_BRANCH_HW_INDEX = 1 << 17,
    KPERF_SAMPLE_BRANCH_PRIV_SAVE = 1 << 18,
};

struct EvtAttr {
    int groupId;     /* events with the same one are scheduled together; -1 for none */
    unsigned period; /* or frequency; used where the task's is 0 */
    unsigned excludeUser : 1;
    unsigned excludeKernel : 1;
};

/* All zeros is a valid start. */
struct PmuAttr {
    char **evtList; /* as `kperfctl events` has them; none for SPE */
    unsigned numEvt;
    int *pidList; /* with their threads and later children; 0 is the caller. None: the system */
    unsigned numPid;
    int *cpuList; /* none, or with a -1: every CPU */
    unsigned numCpu;
    struct EvtAttr *evtAttr; /* for the first `numEvtAttr` events */
    unsigned numEvtAttr;
    __extension__ union { /* 0: each event's own, or else 4000 */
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
    unsigned excludeGuest : 1;
    unsigned excludeHost : 1;
    unsigned perThread : 1; /* checked, and changes nothing */
    /* Counts the calling thread, and reads with no round trip. pidList is {0} and cpuList {-1}. */
    unsigned enableUserAccess : 1;
    unsigned enableBpf : 1;      /* checked, and changes nothing */
    unsigned enableHwMetric : 1; /* refused */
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
    unsigned long event;   /* enum SPE_EVENTS */
    unsigned short lat;    /* cycles in all */
    unsigned short source; /* 0xffff if absent */
    unsigned op;           /* enum SpeLdStOpType; 1 if it is neither load nor store */
    /* Branch stacks, newest first */
    unsigned long nr;
    struct BranchSampleRecord *branchRecords;
};

struct SampleRawData {
    char *data; /* the tracepoint's record, with zeros for the addresses that you may not see */
};

struct SampleRawField {
    char *fieldName;
    char *fieldStr; /* its line in tracefs's format file */
    unsigned offset;
    unsigned size;
    unsigned isSigned;
};

struct PmuCpuFreqDetail {
    int cpuId;
    uint64_t minFreq; /* Hz; all three are 0 for a CPU that could not be read */
    uint64_t maxFreq;
    uint64_t avgFreq;
};

typedef void *PmuFile;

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

/* For HiSilicon's Kunpeng processors. */
enum PmuDeviceMetric {
    PMU_DDR_READ_BW, /* bytes, by channel: not a rate */
    PMU_DDR_WRITE_BW,
    PMU_L3_TRAFFIC, /* bytes, by CPU */
    PMU_L3_MISS,    /* a count, by CPU */
    PMU_L3_REF,
    PMU_L3_LAT,         /* nanoseconds, by cluster; -1 with no accesses */
    PMU_PCIE_RX_MRD_BW, /* bytes per microsecond, of `bdf` */
    PMU_PCIE_RX_MWR_BW,
    PMU_PCIE_TX_MRD_BW,
    PMU_PCIE_TX_MWR_BW,
    PMU_PCIE_RX_MRD_LAT, /* nanoseconds, of `port`; 0 with no packets */
    PMU_PCIE_RX_MWR_LAT,
    PMU_PCIE_TX_MRD_LAT,
    PMU_SMMU_TRAN,      /* transactions of `bdf` */
    PMU_HHA_CROSS_NUMA, /* a fraction of the operations, by node; -1 with none */
    PMU_HHA_CROSS_SOCKET,
};

enum PmuMetricMode {
    PMU_METRIC_INVALID,
    PMU_METRIC_CORE,
    PMU_METRIC_NUMA,
    PMU_METRIC_CLUSTER,
    PMU_METRIC_BDF, /* or a port */
    PMU_METRIC_CHANNEL,
};

enum PmuBdfType {
    PMU_BDF_TYPE_PCIE,
    PMU_BDF_TYPE_SMMU,
};

struct PmuDeviceAttr {
    enum PmuDeviceMetric metric;
    char *bdf;  /* an endpoint, as "7a:01.0" */
    char *port; /* a root port, written the same way */
};

struct PmuDeviceData {
    enum PmuDeviceMetric metric;
    double count;
    enum PmuMetricMode mode; /* which of the following is set */
    __extension__ union {
        unsigned coreId;
        unsigned numaId;
        unsigned clusterId;
        char *bdf; /* these two are the PmuDeviceAttr's own strings */
        char *port;
        __extension__ struct {
            unsigned channelId;
            unsigned ddrNumaId;
            unsigned socketId;
        };
    };
};

enum PmuTraceType {
    TRACE_SYS_CALL
};

struct PmuTraceAttr {
    const char **funcs; /* NULL for every system call */
    unsigned numFuncs;
    int *pidList;
    unsigned numPid;
    int *cpuList; /* keeps the calls that begin on these */
    unsigned numCpu;
    unsigned callStack : 1;
    enum SymbolMode symbolMode;
};

/* A finished system call. */
struct PmuTraceData {
    const char *funcs;
    int64_t startTs;    /* nanoseconds on CLOCK_MONOTONIC */
    double elapsedTime; /* milliseconds */
    pid_t pid;
    int tid;
    int cpu;
    const char *comm;
    struct Stack *stack;
};

struct SymbolSource {
    char *moduleName; /* the path of a program or a library */
    char *symbolName;
};

struct UTraceAttr {
    struct SymbolSource *symSrc;
    unsigned numSym;
    int *pidList;
    unsigned numPid;
    unsigned fetchG; /* fill in gPtr, for Go */
};

/* The entry or the return of a finished call. */
struct UTraceData {
    unsigned long addr; /* the function's, in its file */
    const char *comm;
    int tid;
    int cpu; /* of the entry */
    int64_t timestamp;
    uint64_t gPtr;
    const char *module;
    const char *func;
    unsigned isRet;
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
/* These two only check their argument, since rows come with their names. The first gives a code. */
int ResolvePmuDataSymbol(struct PmuData *pmuData);
void PmuExit(int pd);

/* The events that the caller can use, or NULL on failure. The list lasts as long as the process. */
const char **PmuEventList(enum PmuEventType eventType, unsigned *numEvt);
/* Copies a field, and gives 0 or a code. An integer is widened to `vSize`; a string gets a NUL. */
int PmuGetField(struct SampleRawData *rawData, const char *fieldName, void *value, uint32_t vSize);
/* Where a field is in the record, or NULL. The result lasts as long as the row. */
struct SampleRawField *PmuGetFieldExp(struct SampleRawData *rawData, const char *fieldName);

/* Times system calls, with the right 'tracepoints'. Enabling and disabling are as above. */
int PmuTraceOpen(enum PmuTraceType traceType, struct PmuTraceAttr *traceAttr);
int PmuTraceEnable(int pd);
int PmuTraceDisable(int pd);
/* The number of calls that have ended since the last enable or read, in that order. */
int PmuTraceRead(int pd, struct PmuTraceData **pmuData);
void PmuTraceDataFree(struct PmuTraceData *pmuTraceData);
/* Also frees the task's data. */
void PmuTraceClose(int pd);
/* The names that `funcs` takes, or NULL. The list lasts as long as the process. */
const char **PmuSysCallFuncList(unsigned *numFunc);

/* Traces functions, with the right 'probes'. */
int UTraceOpen(struct UTraceAttr *attr);
int UTraceEnable(int pd);
int UTraceDisable(int pd);
/* The number of records, in the order of their times: two for each call that has ended. */
int UTraceRead(int pd, struct UTraceData **traceData);
/* Data and its task may be released in either order. */
void UTraceDataFree(struct UTraceData *traceData);
void UTraceClose(int pd);

/* Appends the rows to a text file; with `dumpDwf`, each frame's source line too. */
int PmuDumpData(struct PmuData *pmuData, unsigned len, char *filepath, int dumpDwf);
/* Begins a perf.data for the rows of a task with this attr, while its processes still run; or NULL.
 */
PmuFile PmuBeginWrite(const char *path, const struct PmuAttr *pattr, const int addIdHdr);
/* 0 or a code. Sets the warning. */
int PmuWriteData(PmuFile handle, struct PmuData *data, int len);
/* Perrorno() then says whether the file is whole. */
void PmuEndWrite(PmuFile handle);

/* Hz, from cpufreq. These four need no daemon. */
int64_t PmuGetCpuFreq(unsigned core);
/* Starts a thread that reads every CPU's frequency each `period` ms, from 1 to 10,000. */
int PmuOpenCpuFreqSampling(unsigned period);
/* For each CPU, over the readings since the last call, or else now. Valid until the next call. */
struct PmuCpuFreqDetail *PmuReadCpuFreqDetail(unsigned *cpuNum);
void PmuCloseCpuFreqSampling(void);

/* A COUNTING task on the whole system, with the events of these metrics. Repeats are merged. */
int PmuDeviceOpen(struct PmuDeviceAttr *attr, unsigned len);
/* The number of results that such a task's rows give, in the order of `attr`. Sets the warning. */
int PmuGetDevMetric(struct PmuData *pmuData, unsigned len, struct PmuDeviceAttr *attr,
                    unsigned attrLen, struct PmuDeviceData **data);
/* Takes NULL. */
void DevDataFree(struct PmuDeviceData *data);
/* The devices that `bdf` may name, or NULL. This list and the next two last as long as the process.
 */
const char **PmuDeviceBdfList(enum PmuBdfType bdfType, unsigned *numBdf);
/* The number of CPUs. */
int PmuGetClusterCore(unsigned clusterId, unsigned **coreList);
int PmuGetNumaCore(unsigned nodeId, unsigned **coreList);

#ifdef __cplusplus
}
#endif

#endif
