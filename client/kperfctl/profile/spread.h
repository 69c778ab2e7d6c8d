/* The mean and spread of repeated measurements, and whether two means differ by more than noise. */
#pragma once

#include "lib/base/macro.h"

/* What each run of `stat -r` measured. */
struct run_values {
    uint64_t *items; /* as ARRAY(uint64_t) */
    size_t count;
    size_t capacity;
};

struct spread {
    size_t count;
    double mean;
    double stddev; /* of a sample; 0 for one value */
};

struct spread run_values_spread(const struct run_values *values);
/*
 * Drops the values that lie far above most others, as does the time of a run that was interrupted.
 * Gives how many; none of fewer than five. It sorts the rest.
 */
size_t run_values_drop_outliers(struct run_values *values);
double spread_standard_error(struct spread spread);
/*
 * How far two means may differ by chance: Welch's t-test at 99%, two-sided. A side with one value
 * is taken to vary as the other does, so at least one must have two.
 */
double spreads_noise(struct spread a, struct spread b);

/* For what was measured only once. */
#define ASSUMED_RUN_SPREAD 0.02
#define NOISE_SIGMAS 3.3
