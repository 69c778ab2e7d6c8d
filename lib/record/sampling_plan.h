/* Works out what to ask of the kernel: the probes, and the sizes of the rings that they write to.
 */
#pragma once

#include "lib/event/event.h"
#include "lib/record/options.h"
#include "lib/target/target.h"

#define STACK_BYTES_DEFAULT 8192
#define STACK_BYTES_MAX 65528

/* A probe's role is one of these, or the index of its event. */
enum {
    ROLE_SIDEBAND = -1, /* mappings, names, forks and exits */
    ROLE_SWITCHES = -2,
};

/* For each CPU. */
struct ring_sizes {
    uint64_t samples;
    uint64_t sideband;
    uint64_t aux; /* or 0 */
    uint64_t largest_record;
};

/* All zeros is empty. */
struct plan {
    ARRAY(struct event_spec) specs;
    ARRAY(int32_t) roles; /* by probe */
    struct ring_sizes sizes;
};

/* All is borrowed. Each event has either its period or its frequency set. */
struct plan_request {
    const struct sampling_options *options;
    const struct event_list *events;
    const struct target *target;
    const struct topology *topology;
    const char *filter; /* for the tracepoints; or NULL */
    bool on_exec;
    uint64_t ring_room; /* what the quota has left */
    struct warnings *warnings;
};

/* Events that this machine lacks get no probe, and a note. It is an error if that leaves none. */
MUST_CHECK int plan_init(struct plan *plan, const struct plan_request *request,
                         struct error *error);
void plan_deinit(struct plan *plan);

/* Samples a second on a busy CPU; a nominal figure where that depends on the workload. */
uint64_t event_rate(const struct event *event);
/* The kernel's limits, as they are now. */
uint64_t kernel_max_sample_rate(void);
size_t kernel_max_stack(void);
