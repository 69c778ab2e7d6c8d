/*
 * Samples a target of tasks by way of whole CPUs, for as long as many of its tasks are short.
 *
 * An inherited event begins a whole period in each new task, so the end of every task goes
 * unsampled, and a task that is shorter than a period never is. A CPU's own event has one period
 * for all that runs there. So where the client may sample whole CPUs, the same events are opened on
 * those too, into the same rings, and the record processor keeps their samples of the target in
 * place of the inherited events'. They are never saved: after a stop or a restart they are opened
 * again when they are needed. For the reader thread.
 */
#pragma once

#include "lib/record/record_processor.h"
#include "lib/record/sampling_evlist.h"

struct cpu_wide {
    const struct sampler_config *config;
    struct sampling_evlist *sampling;
    struct record_processor *processor;
    struct evlist evlist; /* empty unless it is in use */
    struct charge rate_charge;
    ARRAY(uint64_t) ids;
    uint64_t lost;
    uint64_t window_began;
    bool failed; /* in this window */
};

/* Borrows all three. */
void cpu_wide_init(struct cpu_wide *wide, const struct sampler_config *config,
                   struct sampling_evlist *sampling, struct record_processor *processor);
/* Opens or closes the events, by how many tasks have exited lately. Call it between passes. */
void cpu_wide_update(struct cpu_wide *wide, uint64_t now);
/* Their samples can still be read afterwards. */
void cpu_wide_close(struct cpu_wide *wide);
/* Once those have been read. It can be updated again. */
void cpu_wide_deinit(struct cpu_wide *wide);
/* What the events have lost since the last call, of any task. */
uint64_t cpu_wide_take_lost(struct cpu_wide *wide);
