/*
 * The FILTER flags, as a stage between a source of samples and whatever uses them. Where no flag
 * is given there is no filter, and every function here takes NULL for that.
 */
#pragma once

#include "client/kperfctl/profile/time_window.h"
#include "lib/base/array.h"

#define WARNING_FILTERED "filtered"

typedef ARRAY(int32_t) id_list;

/* As the user typed them; NULL or empty where not given. */
struct filter_options {
    const char *since, *until;
    const char *comm, *focus, *ignore, *show, *hide;
    id_list pids, tids;
    const char *debug_dir;
    bool debuginfod;
};

struct filter;

/* `options` must outlive the filter. Sets it to NULL if they ask for nothing. */
MUST_CHECK int filter_new(const struct filter_options *options, struct filter **filter,
                          struct error *error);
void filter_free(struct filter *filter);
/* Whether it can leave anything out, and does not just add names. */
bool filter_narrows(const struct filter *filter);
/* Whether it has a time that is counted back from the recording's end. */
bool filter_needs_end(const struct filter *filter);
/* Fits it to a recording, before the first sample. `ahead` is time_window_resolve's. */
MUST_CHECK int filter_start(struct filter *filter, const struct kperf_session_info *info,
                            bool ahead, struct error *error);
/* As time_window_clip. */
uint64_t filter_clip(const struct filter *filter, const struct kperf_session_info *info,
                     struct time_range *span);
/*
 * 1 if the sample stays, 0 if it goes, or -ENOMEM. One that stays may be replaced by a copy with
 * fewer frames, or with a wait cut to the window. The copy lasts as the original does.
 */
MUST_CHECK int filter_apply(struct filter *filter, const struct kperf_session_info *info,
                            const struct kperf_sample **sample);
/*
 * `info` with its times narrowed to the window, and a warning that says what has been left out.
 * It lasts until the next call, and no longer than `info`. NULL if out of memory.
 */
const struct kperf_session_info *filter_describe(struct filter *filter,
                                                 const struct kperf_session_info *info);
/* Counts the samples that stay and go from zero again. */
void filter_recount(struct filter *filter);
