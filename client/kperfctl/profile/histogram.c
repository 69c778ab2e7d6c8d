#include "client/kperfctl/profile/histogram.h"

#include "client/kperfctl/profile/profile.h"

#define STEP_BITS 7

_Static_assert(HISTOGRAM_STEPS == 1 << STEP_BITS, "a power of two");

static unsigned power_of(uint64_t ns) {
    return 63U - (unsigned)__builtin_clzll(ns | 1);
}

void histogram_add_coarsely(struct histogram *histogram, uint64_t ns) {
    histogram->min_ns = histogram->count++ ? MIN(histogram->min_ns, ns) : ns;
    histogram->max_ns = MAX(histogram->max_ns, ns);
    histogram->total_ns += ns;
    histogram->by_power[power_of(ns)]++;
}

int histogram_add(struct histogram *histogram, uint64_t ns) {
    size_t shift = MAX(power_of(ns), STEP_BITS) - STEP_BITS;
    size_t bucket = shift * HISTOGRAM_STEPS + (ns >> shift);

    if (array_reach(&histogram->buckets, bucket) < 0)
        return -ENOMEM;
    histogram->buckets.items[bucket]++;
    histogram_add_coarsely(histogram, ns);
    return 0;
}

uint64_t histogram_quantile(const struct histogram *histogram, unsigned percent) {
    uint64_t rank = (histogram->count * percent + 99) / 100, seen = 0;

    for (size_t bucket = 0; rank < histogram->count && bucket < histogram->buckets.count;
         bucket++) {
        seen += histogram->buckets.items[bucket];
        if (seen < rank)
            continue;

        size_t shift = MAX(bucket / HISTOGRAM_STEPS, 1) - 1;
        uint64_t middle =
            ((bucket - shift * HISTOGRAM_STEPS) << shift) + (UINT64_C(1) << shift) / 2;

        return MIN(MAX(middle, histogram->min_ns), histogram->max_ns);
    }
    return histogram->max_ns;
}

void histogram_deinit(struct histogram *histogram) {
    array_deinit(&histogram->buckets);
}
