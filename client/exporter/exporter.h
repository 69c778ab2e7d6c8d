/* What the exporter's pages show. Both may be called from any thread, and write to `out`. */
#pragma once

#include "client/kperfctl/cli/run.h"

#include <stdatomic.h>

#define PROFILES_AT_ONCE 2

/* A reading, and the rows that point into it. */
struct exporter_counts {
    const struct kperf_counts *counts;
    struct interval_counts interval; /* since the start */
    struct interval_counts window;   /* since the last scrape */
};

struct exporter {
    pthread_mutex_t lock;
    struct run *run; /* under `lock`, but for its options; holds the counting session */
    struct exporter_counts totals; /* under `lock`: the last reading, and the sums until then */
    bool renewed;                  /* under `lock`: that reading was of an earlier session */
    uint64_t renew_at_ns;          /* under `lock` */
    atomic_int profiles;
};

void exporter_init(struct exporter *exporter, struct run *run);
/* Opens the counting session. */
MUST_CHECK int exporter_start(struct exporter *exporter);
void exporter_deinit(struct exporter *exporter);
/* Opens a new session if the daemon has restarted or the target has gone. */
MUST_CHECK int exporter_metrics(struct exporter *exporter, struct output *out, struct error *error);
/* Blocks while it samples. -EBUSY beyond PROFILES_AT_ONCE. */
MUST_CHECK int exporter_profile(struct exporter *exporter, uint64_t duration_ns, struct output *out,
                                struct error *error);
