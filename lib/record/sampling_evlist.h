/*
 * The kernel's side of a sampling session: the open events, and two rings on each CPU.
 *
 * One ring has the samples and the switch records, and wakes its reader when it is partly full.
 * The other has the sideband (MMAP2, COMM, FORK, EXIT) and wakes it at once, so that a mapped file
 * is opened before it can be deleted, and so that a flood of samples never costs their names.
 */
#pragma once

#include "lib/perf/record.h"
#include "lib/perf/ring_set.h"
#include "lib/record/sampling_plan.h"
#include "lib/target/evlist.h"

#include <pthread.h>

struct lost_counts {
    uint64_t samples, switches;
};

/* What an event's read_format lacks is 0. */
struct event_reading {
    uint64_t count, running_ns, lost;
};

struct sampling_evlist {
    struct evlist evlist;
    ARRAY(int32_t) roles; /* by spec */
    struct ring_sizes sizes;
    struct id_map id_map;
    bool has_format_lost; /* else only PERF_RECORD_LOST tells, as before Linux 6.0 */

    struct ring_set samples, sideband; /* the same CPUs, in rising order */
    struct lost_counts *lost;          /* by sample ring: the events' counts when last read */

    pthread_mutex_t lock; /* so that sampling_evlist_restart_cpu cannot undo a stop */
    bool enabled;
};

/* Plans and opens the events. On failure it must still be given to sampling_evlist_deinit. */
MUST_CHECK int sampling_evlist_init(struct sampling_evlist *sampling,
                                    const struct sampler_config *config, const char *filter,
                                    bool on_exec, struct error *error);
/* Takes all zeros. */
void sampling_evlist_deinit(struct sampling_evlist *sampling);
void sampling_evlist_save(const struct sampling_evlist *sampling, struct snapshot *out);
/* Makes new rings for the saved events. Fails as sampling_evlist_init does. */
MUST_CHECK int sampling_evlist_restore(struct sampling_evlist *sampling, struct snapshot_reader *in,
                                       const struct quotas *quotas);

/* Enables or disables the sampled events, or the dummy events. */
MUST_CHECK int sampling_evlist_enable_events(struct sampling_evlist *sampling, bool enable);
MUST_CHECK int sampling_evlist_enable_dummies(struct sampling_evlist *sampling, bool enable);
/* The new events are disabled. Nobody may be reading the rings. */
MUST_CHECK int sampling_evlist_reopen_cpu(struct sampling_evlist *sampling,
                                          const struct target *target, int cpu);
/* Whether the event with this index is open on any CPU. */
bool sampling_evlist_has_event(const struct sampling_evlist *sampling, size_t event);

/* The first of them whose samples stand for CPU time; or NO_TIMED_EVENT. */
uint32_t sampling_evlist_find_timed(const struct sampling_evlist *sampling,
                                    const struct sampler_config *config);
/*
 * For a stopped session that was to start at an exec. No ioctl takes back enable_on_exec, so this
 * opens new events without it on the tasks that are still to exec.
 */
void sampling_evlist_cancel_on_exec(struct sampling_evlist *sampling, const struct target *target);
/* Empties the rings of a stopped session, which a child's exec can fill all the same. */
void sampling_evlist_discard(struct sampling_evlist *sampling);

/* One spec's sums over every attach point. */
struct event_reading sampling_evlist_read(const struct evlist *evlist, size_t spec);

/* These two may be called while another thread enables or disables. */
/* What a sample ring has lost since the last call. It reads an fd for each attach point. */
struct lost_counts sampling_evlist_take_lost(struct sampling_evlist *sampling, size_t ring);
/* Disables and enables the events on a CPU, which also makes a PMU emit PERF_RECORD_AUX. */
void sampling_evlist_restart_cpu(struct sampling_evlist *sampling, int cpu);
