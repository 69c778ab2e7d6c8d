/*
 * What kperfd reports. Include <kperf/client.h> rather than this file.
 *
 * The library allocates every struct here and hands out pointers to const. A later release may add
 * members at the end of a struct and values at the end of an enum, which is why lists are arrays
 * of pointers: never allocate, copy or take the size of these. Strings are UTF-8, with U+FFFD for
 * bytes that were not; they can hold control characters. Times are nanoseconds, and points in time
 * are on CLOCK_MONOTONIC.
 */
#ifndef KPERF_TYPES_H
#define KPERF_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum kperf_kind {
    KPERF_KIND_COUNTING,
    KPERF_KIND_SAMPLING,
    KPERF_KIND_SPE,
};

enum kperf_state {
    KPERF_STATE_STOPPED, /* opened, and not collecting */
    KPERF_STATE_RUNNING,
    KPERF_STATE_FINISHED, /* its targets have exited */
    KPERF_STATE_REVOKED,  /* ended, because its owner may no longer observe the target */
};

enum kperf_per {
    KPERF_PER_DEFAULT, /* the key that the session was opened with */
    KPERF_PER_SYSTEM,
    KPERF_PER_CPU,  /* logical */
    KPERF_PER_CORE, /* physical */
    KPERF_PER_NUMA,
    KPERF_PER_SOCKET,
    KPERF_PER_THREAD,
    KPERF_PER_PROCESS,
    KPERF_PER_CGROUP,
};

enum kperf_call_graph {
    KPERF_CALL_GRAPH_NONE,
    KPERF_CALL_GRAPH_AUTO, /* only in a request: whichever gives whole stacks for the target */
    KPERF_CALL_GRAPH_FP,
    KPERF_CALL_GRAPH_DWARF,
};

struct kperf_error {
    const char *name; /* stable, as "io.kperf.PermissionDenied" */
    const char *cause;
    const char *remedy;
};

/* Something was narrowed, lost or left out. Show these beside the result. */
struct kperf_warning {
    const char *code; /* stable, as "narrowed" */
    const char *message;
};

enum kperf_field_type {
    KPERF_FIELD_SIGNED,
    KPERF_FIELD_UNSIGNED,
    KPERF_FIELD_POINTER,
    KPERF_FIELD_STRING,
    KPERF_FIELD_SIGNED_ARRAY,
    KPERF_FIELD_UNSIGNED_ARRAY,
};

/* A field of a tracepoint. */
struct kperf_field_info {
    const char *name;
    enum kperf_field_type type;
    uint32_t size; /* bytes in the kernel's integer, or in one element of an array */
    /* Its line in tracefs's format file, which has its offset; NULL in a session that was restored.
     */
    const char *format;
};

/* An event of a session. Globs are expanded, so there can be more than were asked for. */
struct kperf_event_info {
    const char *name; /* as collected: "cycles:u" where "cycles" was narrowed */
    const char *unit; /* "ns" for the clocks, or as sysfs gives it; NULL for a plain count */
    double scale;     /* a value times this is in `unit` */
    bool supported;
    bool narrowed;
    int32_t group; /* equal within a {group}; -1 outside any */
    uint32_t type; /* perf_event_attr's type and config */
    uint64_t config;
    uint64_t frequency; /* sampling: one of these two is set */
    uint64_t period;
    const struct kperf_field_info *const *fields;
    size_t field_count;
};

/* samples + lost + dropped is what the kernel produced since the start or the last reset. */
struct kperf_summary {
    uint64_t samples;     /* stored, including those since released by a reader */
    uint64_t lost;        /* the ring was full */
    uint64_t dropped;     /* the store was full, or they were overwritten or withheld */
    uint64_t throttled;   /* times that the kernel paused an event for sampling too fast */
    uint64_t overwritten; /* the part of `dropped` that aged out of a flight recorder */
    uint64_t stored_bytes;
    uint64_t stacks; /* samples with a user call stack */
    uint64_t whole_stacks;
    uint64_t frames; /* in all samples' stacks, counting repeats */
    uint64_t named_frames;
    uint64_t gap_ns; /* not sampled, while the daemon restarted */
    uint64_t spe_bad_packets;
    uint64_t spe_truncations;
    uint64_t spe_collisions;
    uint64_t switches; /* switch records stored; they are not samples */
    /* These three are -1 where they were not measured. */
    int64_t cpu_ns;     /* the targets' CPU time, from a counter */
    int64_t sampled_ns; /* the part of it that the samples stand for */
    int64_t kernel_ns; /* the part of it spent in the kernel, if that is not sampled; an estimate */
};

/* A reading of both clocks. Their difference holds until the next one: see kperf_wall_time(). */
struct kperf_clock {
    uint64_t time;
    uint64_t wall_time; /* since 1970-01-01T00:00:00Z */
};

struct kperf_session_info {
    const char *id;
    const char *name; /* or NULL */
    uint32_t uid;
    enum kperf_kind kind;
    enum kperf_state state;
    bool detached;
    const char *target; /* for people: "pid 12", "all CPUs" */
    enum kperf_per per;
    enum kperf_call_graph call_graph; /* the method in use */
    bool off_cpu;
    bool aggregate;
    uint64_t elapsed_ns;    /* spent running, since the start or the last reset */
    uint64_t expires_in_ns; /* until an unread, ended session is discarded; else 0 */
    const struct kperf_event_info *const *events;
    size_t event_count;
    const struct kperf_warning *const *warnings;
    size_t warning_count;
    const struct kperf_summary *summary; /* NULL in a counting session */
    uint64_t start_time;                 /* when it first ran, since it was opened or last reset */
    uint64_t end_time;                   /* when it last ran */
    /* In order: the first, and one more whenever the clock was set or the machine resumed. */
    const struct kperf_clock *const *clocks;
    size_t clock_count;
    bool trace;              /* its samples are calls, and its events their names */
    uint64_t slower_than_ns; /* in a trace, only calls of at least this have a stack */
};

enum kperf_status {
    KPERF_STATUS_EXACT,
    KPERF_STATUS_SCALED, /* the counter missed part of the time, so the value is an estimate */
    KPERF_STATUS_NOT_COUNTED,
    KPERF_STATUS_UNSUPPORTED,
};

/* One event in one row. In a sampling session, `value` and `raw` are the samples held. */
struct kperf_count {
    const char *event;
    uint32_t event_index;
    enum kperf_status status;
    bool partial;   /* with SCALED: what was missed is unknown, so `value` is a lower bound */
    uint64_t value; /* 0, and meaningless, when not counted or unsupported */
    uint64_t raw;
    uint64_t enabled_ns;
    uint64_t running_ns;
    uint64_t period; /* sampling: the sum of the samples' periods */
    /* The row's key: -1 or NULL where it does not apply. */
    int32_t cpu;
    int32_t core; /* with `socket` */
    int32_t numa;
    int32_t socket;
    int32_t pid; /* pid and tid are 0 in the row for what belongs to no known thread */
    int32_t tid;
    const char *comm;
    const char *cgroup;
    uint32_t reuse; /* how many earlier rows' tasks had this tid, or per process this pid */
    bool snapshot;  /* the value is a level, as of a cache's occupancy: never subtract two */
};

struct kperf_counts {
    const struct kperf_count *const *counts; /* by key, then in the order of the events */
    size_t count;
    enum kperf_per per;
    enum kperf_state state;
    uint64_t elapsed_ns;
    const struct kperf_warning *const *warnings;
    size_t warning_count;
};

/* What a profile file says besides its samples. */
struct kperf_recording {
    const struct kperf_session_info *session; /* it has a summary and at least one clock */
    const char *host;
    const char *command; /* what kperfctl ran, quoted for a shell; or NULL */
    const char *subject; /* what was measured, for people; NULL for the session's target */
    uint64_t first_time; /* of the samples; 0 if none has a time */
    uint64_t last_time;
    const struct kperf_counts *rows; /* the samples by some key, if those were saved; or NULL */
    bool whole;                      /* else it is cut short, and the session has a warning */
};

enum kperf_frame_kind {
    KPERF_FRAME_USER,
    KPERF_FRAME_KERNEL,
    KPERF_FRAME_JIT,
    KPERF_FRAME_UNKNOWN, /* in no known mapping */
    /* A function of Python or Java, with no address. Without a file, it is the runtime's own. */
    KPERF_FRAME_RUNTIME,
};

/* A place in a file. Ids are small and dense, from 1, and hold for one generation. */
struct kperf_frame {
    uint32_t id;
    enum kperf_frame_kind kind;
    const char *name;   /* always set: the demangled function, else "file+0xoffset" or "[kernel]" */
    bool named;         /* `name` is a function's */
    const char *symbol; /* as in the symbol table; NULL if that is `name` */
    const char *module; /* the file's path as the target saw it, or "[kernel]", "[vdso]"... */
    const char *build_id; /* hexadecimal; or NULL */
    const char *file;     /* source, when lines were asked for and found; or NULL */
    uint32_t line;
    /* Callers' addresses are return addresses. All five are 0 for kernel frames without the
     * right 'addresses'. */
    uint64_t offset;       /* in the file */
    uint64_t address;      /* at run time, in the first process where this frame was seen */
    uint64_t file_address; /* as linked: what addr2line takes */
    uint64_t symbol_start; /* as linked */
    uint64_t symbol_size;
    const struct kperf_frame *inlined_in; /* the function that this one was inlined into, or NULL */
    uint32_t first_line; /* where the function is declared, when lines were asked for; or 0 */
};

/* A call stack, leaf first. Equal stacks mostly share an id; ids are as for frames. */
struct kperf_stack {
    uint32_t id;
    uint32_t depth; /* of this list, not counting inlined functions */
    const struct kperf_frame *frame;
    const struct kperf_stack *caller;
};

struct kperf_field {
    const struct kperf_field_info *info;
    bool hidden;              /* a kernel or physical address, without the right 'addresses' */
    uint64_t number;          /* cast to int64_t if signed */
    const char *string;       /* for a string */
    const uint64_t *elements; /* for an array; cast each to int64_t if signed */
    size_t length;            /* of the string or array */
};

struct kperf_branch {
    const struct kperf_frame *from; /* NULL for an empty entry */
    const struct kperf_frame *to;
    uint64_t from_address; /* 0 if in the kernel, without the right 'addresses' */
    uint64_t to_address;
    uint32_t cycles;
    bool mispredicted;
    bool predicted;
};

enum kperf_spe_operation {
    KPERF_SPE_OTHER,
    KPERF_SPE_LOAD,
    KPERF_SPE_STORE,
    KPERF_SPE_BRANCH,
};

/* An Arm SPE record. What it lacks, or the caller may not see, is 0. */
struct kperf_spe {
    enum kperf_spe_operation operation;
    uint32_t subclass; /* the operation packet's payload */
    uint64_t events;   /* the architecture's bits: 0x2 retired, 0x8 L1D refill, 0x20 TLB walk... */
    uint64_t virtual_address;
    uint64_t physical_address;
    uint64_t target_address;
    uint32_t total_latency; /* cycles */
    uint32_t issue_latency;
    uint32_t translation_latency;
    int64_t source; /* the data source; -1 if absent */
};

enum kperf_sample_kind {
    KPERF_SAMPLE_EVENT,
    KPERF_SAMPLE_BLOCKED,   /* off the CPU from `time` for `period` ns, waiting */
    KPERF_SAMPLE_PREEMPTED, /* the same, but ready to run */
    KPERF_SAMPLE_SWITCH_IN, /* switch records have no event, period or stack */
    KPERF_SAMPLE_SWITCH_OUT,
    KPERF_SAMPLE_SWITCH_OUT_PREEMPTED,
    /*
     * In a trace: a call of `event` that began at `time` and took `period` ns. There, a
     * KPERF_SAMPLE_EVENT is half of a call that could not be paired, or, if the event has no unit,
     * a hit of a USDT site.
     */
    KPERF_SAMPLE_CALL,
    KPERF_SAMPLE_FAILED_CALL, /* a system call that gave an error, which is in its field "errno" */
};

struct kperf_sample {
    enum kperf_sample_kind kind;
    uint32_t generation; /* when this changes, earlier frames, stacks and their ids are gone */
    uint64_t time;       /* time, pid and tid are 0 and cpu is -1 in an aggregating session */
    int32_t pid;
    int32_t tid;
    int32_t cpu;
    const char *comm;
    const char *cgroup; /* with cgroup targets; or NULL */
    uint32_t event_index;
    const struct kperf_event_info *event; /* NULL for a switch record */
    uint64_t count;                       /* samples that this stands for: 1 unless aggregating */
    uint64_t period;                      /* their sum */
    const struct kperf_stack *stack;      /* one frame without a call graph; NULL if unknown */
    bool cut;                             /* the stack does not reach the outermost frame */
    const struct kperf_field *const *fields;
    size_t field_count;
    const struct kperf_branch *const *branches; /* newest first */
    size_t branch_count;
    const struct kperf_spe *spe;
};

/* An event that can be named on the daemon's host. */
struct kperf_catalog_event {
    const char *name;
    const char *kind; /* "software", "hardware", "cache", "vendor", "pmu", "uncore", "tracepoint" */
    const char *description;
    const char *aliases; /* separated by commas; or NULL */
    bool usable;         /* by this caller, on this host */
    const char *reason;  /* why not; or NULL */
};

struct kperf_catalog {
    const struct kperf_catalog_event *const *events;
    size_t count;
};

/* The perf_event_attr that a name stands for. */
struct kperf_encoding {
    const char *event;
    const char *pmu;  /* or NULL */
    const char *cpus; /* where it would be opened, as "0,18"; NULL for anywhere */
    uint32_t type;
    uint64_t config;
    uint64_t config1;
    uint64_t config2;
    bool exclude_user;
    bool exclude_kernel;
    bool exclude_hv;
    bool exclude_host;
    bool exclude_guest;
    uint32_t precise;
    uint64_t period;
    uint64_t config3;
};

struct kperf_encodings {
    const struct kperf_encoding *const *encodings; /* one per event and PMU instance */
    size_t count;
};

struct kperf_cpu {
    int32_t cpu;
    bool online;
    int32_t core; /* -1 where unknown */
    int32_t numa;
    int32_t socket;
};

struct kperf_quota {
    const char *name;
    uint64_t used;
    uint64_t limit;
};

/* One thing that this host and this caller can or cannot do. */
struct kperf_check {
    const char *name;
    bool ok;
    const char *detail;
    const char *remedy; /* NULL if ok */
};

struct kperf_host {
    const char *version; /* the daemon's */
    const char *architecture;
    const char *const *rights; /* the caller's */
    size_t right_count;
    const struct kperf_quota *const *quotas;
    size_t quota_count;
    const struct kperf_cpu *const *cpus;
    size_t cpu_count;
    const struct kperf_check *const *checks; /* only when asked for */
    size_t check_count;
};

#endif
