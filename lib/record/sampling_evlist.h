/*
 * The kernel's side of a sampling session: the attached probes, and two rings on each CPU.
 *
 * One ring has the samples, and wakes its reader when it is partly full. The other has the records
 * of mappings and tasks, and wakes it at once, so that a file is taken hold of before it can go,
 * and so that a flood of samples never costs their names. Each ring belongs to a disabled event of
 * the daemon's own, which never hangs up; the probes are redirected to it.
 */
#pragma once

#include "lib/perf/ordered_events.h"
#include "lib/record/sampling_plan.h"

#include <pthread.h>

struct losses {
    uint64_t samples, switches;
};

struct outlet {
    int fd;             /* of the event that owns the ring */
    struct losses seen; /* the probes' counts, when last read */
};

struct source {
    struct evlist evlist;
    ARRAY(int32_t) roles;
    struct ring_sizes sizes;
    struct id_map id_map;
    bool counts_losses; /* else only LOST records tell, as before Linux 6.0 */

    /* The samples' lanes by rising CPU, and then the sideband's likewise. */
    ARRAY(struct ring_reader) readers;
    ARRAY(struct outlet) outlets; /* by lane */
    size_t cpu_count;
    struct charge fd_charge;

    pthread_mutex_t lock; /* so that source_revive cannot undo a stop */
    bool sampling;
};

/* On failure the source must still be given to source_deinit. */
MUST_CHECK int source_init(struct source *source, const struct plan *plan,
                           const struct target *target, const struct quotas *quotas,
                           struct warnings *warnings, struct error *error);
/* Takes all zeros. */
void source_deinit(struct source *source);
void source_save(const struct source *source, struct snapshot *out);
/* Makes new rings for the saved probes. Fails as source_init does. */
MUST_CHECK int source_restore(struct source *source, struct snapshot_reader *in,
                              const struct quotas *quotas);

/* Enables or disables the probes of the events, or the dummies. */
MUST_CHECK int source_switch_events(struct source *source, bool enable);
MUST_CHECK int source_switch_dummies(struct source *source, bool enable);
/* The new probes are disabled. Nobody may be reading the source. */
MUST_CHECK int source_reopen_cpu(struct source *source, const struct target *target, int cpu);
/* Whether any probe is for this event. */
bool source_has_event(const struct source *source, size_t event);

/* These two may be called while another thread switches. */
/* What a lane of samples has lost since the last call. It reads an fd for each site. */
struct losses source_take_losses(struct source *source, size_t reader);
/* Restarts the events on a CPU, which also makes a PMU close its chunk of AUX data. */
void source_revive(struct source *source, int cpu);
