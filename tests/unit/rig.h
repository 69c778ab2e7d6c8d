/*
 * A sampling session on a made-up machine of two CPUs, whose kernel is the test: it sees the attrs
 * that were asked for, and writes the records. All between the rings and the client's decoding of
 * a reply is the real code. The kernel's calls are replaced when linking.
 */
#pragma once

#include "daemon/worker/session/session_ops.h"
#include "lib/privileged.h"
#include "tests/unit/fake_ring.h"

#define RIG_PID 5000000 /* above every real one */
#define RIG_TICK_NS 10  /* of the timer that stamps SPE records */
#define RIG_KERNEL_TEXT UINT64_C(0xffffffff81000000)

struct rig_event {
    struct perf_request request;
    int fd; /* a copy of the session's */
    uint64_t id;
    _Atomic int enables;
};

struct rig {
    struct quota quotas[QUOTA_COUNT];
    struct quotas engine;
    struct session_ctx ctx;
    void *session;
    struct error error;
    _Atomic unsigned wakes; /* of the followers */
    uint64_t time;          /* of the latest record; each is a nanosecond after the one before */

    int cpus; /* before rig_init; 0 for two */
    bool lacks_format_lost, lacks_pmu;
    bool has_ibs;            /* precise events follow AMD's rules */
    unsigned max_precise;    /* else this is the highest precise_ip */
    uint32_t exclusive_type; /* of a PMU with PERF_PMU_CAP_EXCLUSIVE; or 0 */
    uint16_t map_misc;       /* of the records that rig_map writes */
    ARRAY(struct rig_event) events;
    ARRAY(struct ring) rings; /* each CPU's for samples, then each one's for sideband */
};

/* Each test has a process of its own. */
extern struct rig rig;

/* The machine's sysfs is the newest tree, to which PMUs may be added. */
void rig_init(unsigned rights);
/* `events` may be NULL. Returns the kind of error, and on success starts the session. */
enum error_kind rig_open(const char *events, struct open_request request);
/* Closes the session, and checks that it gave back all that it had taken. */
void rig_close(void);
/* The nth of the events on CPU 0 that have a period. */
struct rig_event *rig_spec(size_t n);
/* Makes that event's read() say that it has lost this many samples. */
void rig_set_lost(size_t n, uint64_t lost);
void rig_set_reading(const struct rig_event *event, uint64_t count, uint64_t running_ns,
                     uint64_t lost);

void rig_map(int cpu, int32_t pid, uint64_t start, uint64_t end, const char *path);
void rig_exec(int cpu, int32_t pid, const char *comm);
void rig_fork(int cpu, int32_t parent, int32_t child);
/* Any other record for the samples' ring. The trailer is added. */
void rig_record(int cpu, int32_t pid, uint32_t type, uint16_t misc, const uint64_t *words,
                size_t count);

struct rig_sample {
    int cpu;
    int32_t pid;
    size_t spec;
    uint16_t misc;
    uint64_t precise_ip; /* if it is not where the chain begins */
    uint64_t kernel_ip;
    uint64_t user[8];     /* leaf first, up to a 0 */
    size_t stack_padding; /* bytes of copied stack beyond the callers */
    const struct perf_branch_entry *branches;
    size_t branch_count;
};

/* Waits for room, unless it is `try`; returns whether there was any. */
bool rig_write_sample(const struct rig_sample *sample, bool try);
#define rig_sample(...) rig_write_sample(&(struct rig_sample){__VA_ARGS__}, false)

/* Reads all that is held, as a reader with these rights. `see` may be NULL. Returns their count. */
uint64_t rig_read(unsigned rights, bool consume, void (*see)(const struct kperf_sample *sample));
/* Expects a line for each sample: "COMM: LEAF CALLER...", with " (cut)" or " (blocked NS)". */
void rig_expect(unsigned rights, const char *lines);
struct kperf_summary rig_summary(void);
bool rig_has_warning(const char *code);
