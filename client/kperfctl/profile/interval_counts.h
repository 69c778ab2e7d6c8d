/* Counts as a report shows them: totals, or what was added between two readings. */
#pragma once

#include "client/kperfctl/profile/spread.h"
#include "lib/base/array.h"

#include <kperf/client.h>

struct interval_count {
    const struct kperf_count *row; /* for the event and the key; its numbers are totals */
    enum kperf_status status;
    bool partial;
    uint64_t value;
    uint64_t raw;
    uint64_t enabled_ns;
    uint64_t running_ns;
    const struct run_values *runs; /* with -r, when the numbers above are means; else NULL */
};

struct interval_counts {
    ARRAY(struct interval_count) rows;
    const struct kperf_counts *counts;     /* borrowed */
    uint64_t span_ns;                      /* the time that the rows cover */
    const struct run_values *elapsed_runs; /* with -r; else NULL */
};

/* `interval` is all zeros. `earlier` is NULL for totals. */
MUST_CHECK int interval_counts_build(struct interval_counts *interval,
                                     const struct kperf_counts *counts,
                                     const struct kperf_counts *earlier);
/* Adds what an earlier session counted, to the rows that both have. */
MUST_CHECK int interval_counts_carry(struct interval_counts *interval,
                                     const struct interval_counts *earlier);
void interval_counts_deinit(struct interval_counts *interval);

static inline bool interval_count_has_value(const struct interval_count *counted) {
    return counted->status == KPERF_STATUS_EXACT || counted->status == KPERF_STATUS_SCALED;
}

#define ROW_KEYS_MAX 3

/* One part of what a row is about: a number, or else a text. */
struct row_key {
    const char *name;  /* in JSON, CSV and Prometheus */
    const char *title; /* of a column */
    int32_t number;
    const char *text;
};

/* The parts of a row's key under `per`. Returns how many; `row` may be NULL to get their names. */
size_t row_keys(enum kperf_per per, const struct kperf_count *row,
                struct row_key keys[ROW_KEYS_MAX]);
bool rows_share_key(const struct kperf_count *a, const struct kperf_count *b);
