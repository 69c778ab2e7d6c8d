/* Durations, in memory that does not grow with their number. All zeros is an empty histogram. */
#pragma once

#include "lib/base/array.h"

/* Each power of two has this many buckets, so a quantile is within 0.4% of the true one. */
#define HISTOGRAM_STEPS 128
#define POWERS_OF_TWO 64

struct histogram {
    uint64_t count, total_ns, min_ns, max_ns;
    uint64_t by_power[POWERS_OF_TWO]; /* from 2^i up to 2^(i+1) ns; 0 ns is in the first */
    ARRAY(uint64_t) buckets;
};

/* Keeps all but what quantiles need, and so allocates nothing. */
void histogram_add_coarsely(struct histogram *histogram, uint64_t ns);
MUST_CHECK int histogram_add(struct histogram *histogram, uint64_t ns);
/* The least duration that `percent` of them do not exceed. */
uint64_t histogram_quantile(const struct histogram *histogram, unsigned percent);
void histogram_deinit(struct histogram *histogram);
