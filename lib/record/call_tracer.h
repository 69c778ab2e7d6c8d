/*
 * Pairs the entries and returns of system calls and functions, and emits a sample for each call.
 * For the thread that reads the rings. The code is in calls.c.
 *
 * A system call is known by its thread. A function's call is known by its stack pointer and return
 * address, which are the same at its entry and at its return instruction. So recursion and
 * coroutines need no care, and a call that an exception or longjmp abandons is never matched.
 * Half of a call is emitted as a KPERF_SAMPLE_EVENT with no period.
 */
#pragma once

#include "lib/record/raw_sample.h"
#include "lib/record/sampler_config.h"

#define TRACED_SYSCALLS_MAX 480 /* higher numbers share one name */
#define OTHER_SYSCALL UINT32_MAX
#define OPEN_CALLS_MAX 262144
#define TAIL_CALLS_MAX 4

/* The fields of a call, in a sample's raw data. */
struct call_fields {
    uint64_t common;
    uint64_t value; /* a failed system call's errno, or a Go function's goroutine */
};

/* An entry that awaits its return. Traced functions that end by jumping to one another share it. */
struct open_call {
    uint64_t key;
    int32_t pid, tid, cpu, cgroup;
    uint64_t time;
    uint64_t return_address;
    uint32_t body;      /* that is running, or the system call's number */
    uint32_t next_body; /* 1 + the one that it is jumping to; or 0 */
    uint32_t count;
    uint16_t events[TAIL_CALLS_MAX];
    uint64_t times[TAIL_CALLS_MAX];
};

struct call_tracer {
    const struct event_list *sources, *calls;         /* `calls` is NULL unless this is a trace */
    uint16_t syscall_events[TRACED_SYSCALLS_MAX + 1]; /* by number: 1 + an index into `calls` */
    ARRAY(struct open_call) open;
    struct table index;    /* a key to 1 + an index into `open` */
    size_t function_count; /* among `open` */
    struct charge charge;
    uint64_t seed;

    /* The caller keeps these current. Outside them, records may be missing. */
    uint64_t complete_from, lost_until;
    _Atomic uint64_t complete_until;
    bool awaits_exec; /* nothing before the target's exec is emitted */
};

struct record_processor;
struct sampled_task;

void call_tracer_init(struct call_tracer *tracer, const struct sampler_config *config);
void call_tracer_deinit(struct call_tracer *tracer);
/* Takes a sample of a source event, and changes it. */
void call_tracer_sample(struct record_processor *processor, struct sampled_task *task,
                        struct raw_sample *raw);
/* Takes an EXIT or a COMM record, before the task table does. */
void call_tracer_sideband(struct record_processor *processor,
                          const struct perf_event_header *header,
                          const struct record_sideband *record);
/* Emits all open calls as unpaired. */
void call_tracer_flush(struct record_processor *processor);

/* Records from up to `time` may have been lost, so no call that began by then is timed. */
static inline void call_tracer_lose(struct call_tracer *tracer, uint64_t time) {
    tracer->complete_from = MAX(tracer->complete_from, time);
}
