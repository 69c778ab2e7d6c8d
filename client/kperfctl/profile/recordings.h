/*
 * Profile files and folders of them, read through the FILTER flags as one recording.
 *
 * The files are put in order of time, on one monotonic clock: that of the first, on which the
 * others' times are placed by the wall clock. A file that lies outside the time window is not read,
 * and is in none of the totals. Generations are renumbered, so each file begins a new one.
 */
#pragma once

#include "client/kperfctl/profile/filter.h"
#include "client/kperfctl/profile/profile.h"

struct recordings;

/*
 * With no paths, the last recording. `filter` and `error` must outlive the result, and every later
 * failure is explained in `error` too.
 */
MUST_CHECK int recordings_open(char *const *paths, size_t count,
                               const struct filter_options *filter, struct recordings **recordings,
                               struct error *error);
void recordings_free(struct recordings *recordings);
/* Refuses outputs of which one would replace a file that is being read. */
MUST_CHECK int recordings_check_outputs(const struct recordings *recordings,
                                        const char *const *paths, size_t count);
DEFINE_CLEANUP(struct recordings, recordings_free)

/*
 * The files' descriptions, added up and narrowed to the window. The pointers stay the same; the
 * warning about the filter is complete once the samples have been read.
 */
const struct kperf_recording *recordings_describe(const struct recordings *recordings);
/* As kperf_file_next. */
MUST_CHECK int recordings_next(struct recordings *recordings, const struct kperf_sample **sample);
/* Initializes `profile`, which is all zeros, with these keys, and adds every sample. */
MUST_CHECK int recordings_load(struct recordings *recordings, struct profile *profile,
                               unsigned keys);
