/* All that a reader must know before trusting a result. */
#pragma once

#include "client/kperfctl/profile/interval_counts.h"
#include "lib/base/warnings.h"

/*
 * Replaces `warnings` with the daemon's own, and with what the session's summary and state imply
 * that those leave unsaid. `interval` may be NULL.
 */
void warnings_gather(struct warnings *warnings, const struct kperf_session_info *info,
                     const struct interval_counts *interval);
