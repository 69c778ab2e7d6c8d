/* What a plan's metrics come to, for each key of one reading. */
#pragma once

#include "client/kperfctl/metrics/plan.h"
#include "client/kperfctl/profile/interval_counts.h"

struct metric_value {
    const struct metric *metric;
    const struct kperf_count *row; /* for the key */
    double value;                  /* in its unit; NaN if it has none */
    enum kperf_status status;      /* the worst of its counts' */
    bool partial;                  /* one of its counts is a lower bound */
    bool narrowed;                 /* one of them is of user mode only, for want of a right */
    double least_running;          /* the smallest share of the time that one of them ran */
    double over_threshold;         /* 1 or 0; NaN if unknown */
    bool largest;                  /* of the top-down shares of its key */
};

/* All zeros is empty. */
struct metric_values {
    ARRAY(struct metric_value) list; /* by key, then in the order of the metrics */
    enum kperf_per per;
    uint64_t elapsed_ns; /* of the session */
    uint64_t span_ns;    /* that they cover */
};

/* Replaces the values, which point into `plan` and `interval`. `info` has passed the plan's check.
 */
MUST_CHECK int metric_values_compute(struct metric_values *values, const struct metric_plan *plan,
                                     const struct kperf_session_info *info,
                                     const struct interval_counts *interval);

static inline void metric_values_deinit(struct metric_values *values) {
    array_deinit(&values->list);
}

bool metric_has_value(const struct metric_value *value);
/* A count's status, or "undefined" where the counts are there and the formula has no answer. */
const char *metric_status_name(const struct metric_value *value);
