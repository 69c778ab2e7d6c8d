/*
 * Collects samples from a target into a store. Calls block, and must not overlap.
 *
 * While it runs it has two threads: one reads the rings (reader_thread.h), and one symbolizes and
 * stores the samples (pipeline.h). One on CPUs or cgroups has a third
 * (backlog_thread.h). While it is stopped it has none.
 */
#pragma once

#include "lib/record/sampler_config.h"

struct sampler;

/* Opens stopped; with `on_exec`, running from the target's next exec. `filter` may be NULL. */
MUST_CHECK int sampler_new(const struct sampler_config *config, const char *filter, bool on_exec,
                           struct sampler **sampler, struct error *error);
/* Stores what is in the rings, and closes the events without disabling them. Takes NULL. */
void sampler_free(struct sampler *sampler);
/* False for an event that this machine lacks. */
bool sampler_has_event(const struct sampler *sampler, size_t event);

MUST_CHECK int sampler_start(struct sampler *sampler, struct error *error);
/* Afterwards all that was collected is in the store. */
MUST_CHECK int sampler_stop(struct sampler *sampler);
/* Waits, for a bounded time, until all that has happened so far is in the store. Takes NULL. */
void sampler_flush(struct sampler *sampler);
/* Clears the store, and goes on as it was. */
MUST_CHECK int sampler_reset(struct sampler *sampler);
MUST_CHECK int sampler_cpu_returned(struct sampler *sampler, int cpu);

void sampler_save(const struct sampler *sampler, struct snapshot *out);
/* If `running`, it goes on, and adds the time that it missed to the store's totals. */
MUST_CHECK int sampler_restore(const struct sampler_config *config, struct snapshot_reader *in,
                               bool running, struct sampler **sampler);
