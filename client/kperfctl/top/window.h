/*
 * The samples of the last little while. Two profiles take every sample and are emptied in turn, and
 * the older is the one to show, so memory is bounded however long `top` runs.
 */
#pragma once

#include "client/kperfctl/profile/profile.h"

struct window {
    struct profile profiles[2];
    uint64_t since_ns[2];
    size_t older;
    unsigned keys;
};

/* Empties a window, which is all zeros at first. */
MUST_CHECK int window_reset(struct window *window, const struct kperf_session_info *info,
                            unsigned keys, uint64_t now_ns);
void window_deinit(struct window *window);
MUST_CHECK int window_add(struct window *window, const struct kperf_sample *sample);
/* Forgets old samples, if it is time to. Ids in the profile that was shown then mean nothing. */
MUST_CHECK int window_advance(struct window *window, const struct kperf_session_info *info,
                              uint64_t now_ns);

static inline const struct profile *window_profile(const struct window *window) {
    return &window->profiles[window->older];
}
