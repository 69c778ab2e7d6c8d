/* Works out what to ask of the kernel: the attrs, and the sizes of the rings. */
#pragma once

#include "lib/record/sampler_config.h"

#define RING_FOR_SIDEBAND (256 * KIB)

/* Copying stacks from every CPU of a larger machine costs too much to be done unasked. */
#define AUTO_DWARF_CPUS_MAX 16

/* The sysctl perf_event_max_sample_rate, until slow interrupts make the kernel lower it. */
#define KERNEL_SAMPLE_RATE_DEFAULT 100000

#define STACK_BYTES_DEFAULT 8192
#define STACK_BYTES_MAX 65528

/* A spec's role is one of these, or the index of its event. */
enum {
    ROLE_SIDEBAND = -1, /* MMAP2, COMM, FORK and EXIT */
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
struct sampling_plan {
    ARRAY(struct event_spec) specs;
    ARRAY(int32_t) roles; /* by spec */
    struct ring_sizes sizes;
};

/*
 * Events that this machine lacks get no spec, and a warning. It is an error if that leaves none.
 * `filter` is for the tracepoints, is borrowed, and may be NULL. Deinit the plan even on failure.
 */
MUST_CHECK int sampling_plan_init(struct sampling_plan *plan, const struct sampler_config *config,
                                  const char *filter, bool on_exec, struct error *error);
void sampling_plan_deinit(struct sampling_plan *plan);
MUST_CHECK int sampling_plan_add(struct sampling_plan *plan, struct event_spec spec, int32_t role);

/* Whether sampling whole CPUs could stand in for a session's inherited events: see cpu_wide.h. */
bool sampling_suits_cpus(const struct sampler_config *config);
/* Whether it may, too. */
bool sampling_may_use_cpus(const struct sampler_config *config);

/* Whether the quota has room for rings of full size with a copy of STACK_BYTES_MAX. */
bool sampling_plan_fits_largest_copy(const struct sampler_config *config);

/* Samples a second on a busy CPU; the most for a hardware period; else a nominal figure. */
uint64_t event_rate(const struct event *event);
uint64_t event_list_rate(const struct event_list *list);
/* The kernel's limits, as they are now. */
uint64_t kernel_max_sample_rate(void);
size_t kernel_max_stack(void);
