/* What the parts of a sampler work with. All is borrowed, and must outlive the sampler. */
#pragma once

#include "lib/event/event.h"
#include "lib/perf/arch_regs.h"
#include "lib/profile/store.h"
#include "lib/record/resolver.h"
#include "lib/record/stack_faults.h"
#include "lib/target/target.h"

/* What a sampling session collects, after the check of the caller's rights. */
struct sampling_options {
    enum kperf_call_graph call_graph; /* KPERF_CALL_GRAPH_AUTO until the sampler has chosen */
    uint32_t stack_bytes;             /* 0 for the default */
    uint64_t branch_type;             /* PERF_SAMPLE_BRANCH_ bits; or 0 */
    uint64_t ring_bytes;              /* 0 for the default; with `spe`, of the AUX area */
    struct retention retention;
    bool kernel; /* kernel frames may be kept */
    bool lines;
    bool switches;
    bool off_cpu; /* the last event is context-switches, whose samples begin the waits */
    bool spe;     /* the only event is the SPE PMU */
    bool trace;
    bool buffered;           /* `stored` is called less often; not kept through a restart */
    uint64_t slower_than_ns; /* in a trace, shorter calls have no stack */
};

#define NO_TIMED_EVENT UINT32_MAX

/* Whether an event goes on for as long as a task runs, so that its samples stand for CPU time. */
static inline bool event_is_timed(const struct event *event) {
    return event_is_clock(event) || event_traits(event)->core_pmu;
}

/*
 * Tracepoints and software events fire under the kernel's locks, the run queue's among them. A page
 * fault on a bad frame pointer then deadlocks the CPU. Interrupts are safe, as is the stack's copy.
 */
static inline bool event_allows_user_callchain(const struct event *event) {
    const struct arch_regs *machine = arch_regs_native();

    return !machine || !machine->user_walk_may_fault || event_is_clock(event) ||
           (event->class != EVENT_SOFTWARE && event->class != EVENT_TRACEPOINT);
}

struct sampler_config {
    struct sampling_options *options; /* sampler_new fills in the defaults */
    const struct event_list *events;  /* each has either its period or its frequency set */
    const struct event_list *calls;   /* in a trace, what its samples name; else NULL */
    const struct target *target;
    const struct topology *topology;
    const struct quotas *quotas;
    struct warnings *warnings;
    struct resolver *resolver;
    struct store *store;
    struct stack_faults *faults;
    void (*stored)(void *context); /* there is more to read; called from any thread */
    void *context;
};

/* A trace's sources are raw_syscalls:sys_enter and sys_exit, if it has those, and then probes. */
static inline bool trace_source_is_entry(const struct event_list *sources,
                                         const struct event *source) {
    return source == sources->events.items && source->class == EVENT_TRACEPOINT;
}
