/*
 * Measures the targets' CPU time beside their samples. It takes no fd of its own: a software event
 * that is bound to a CPU has, as its time_running, the time that its tasks spent there. For one
 * thread at a time.
 */
#pragma once

#include "lib/profile/coverage.h"
#include "lib/record/record_processor.h"
#include "lib/record/sampling_evlist.h"

struct timed_reading {
    uint64_t count, enabled_ns, running_ns;
};

struct coverage_meter {
    const struct sampler_config *config;
    const struct sampling_evlist *sampling;
    struct record_processor *processor;
    struct coverage totals;

    /* By event: the latest reading, the one before, and the time without a counter. */
    struct metered_event {
        struct timed_reading now, before;
        int64_t unscheduled_ns;
    } * events;
    struct cpu_times ticks;
    uint64_t read_at, cost_ns;
};

/* Borrows all three. It goes on from the totals in the store. */
MUST_CHECK int coverage_meter_init(struct coverage_meter *meter,
                                   const struct sampler_config *config,
                                   const struct sampling_evlist *sampling,
                                   struct record_processor *processor);
/* Takes all zeros. */
void coverage_meter_deinit(struct coverage_meter *meter);
/* Leaves out all that was counted since the last reading. */
void coverage_meter_skip(struct coverage_meter *meter);
/* After a restart: counts the CPU time since the stored reading as a gap. */
void coverage_meter_add_gap(struct coverage_meter *meter);
void coverage_meter_reset(struct coverage_meter *meter);

/* Whether a reading now would keep their cost within one part in `parts` of the time. */
bool coverage_meter_is_due(const struct coverage_meter *meter, uint64_t now, uint64_t parts);
/* Read, then drain the rings, then add the samples: so none of the time read lacks its samples. */
void coverage_meter_read(struct coverage_meter *meter);
void coverage_meter_add_samples(struct coverage_meter *meter);
