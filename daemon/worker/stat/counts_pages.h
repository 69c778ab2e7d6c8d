/* One read of a session's counts, kept by the connection until its last page is sent. */
#pragma once

#include "daemon/worker/session/session_ops.h"

/* All zeros, with the charge's quota set, is empty. */
struct counts_pages {
    struct kperf_counts counts;
    struct arena arena;
    struct charge charge;
};

void counts_pages_deinit(struct counts_pages *pages);
/* Turns the table into the counts. With `partial`, all of them are lower bounds. */
MUST_CHECK int counts_pages_fill(struct counts_pages *pages, const struct session_ctx *ctx,
                                 struct count_table *table, bool partial, struct error *error);
/* Appends the reply that begins at count `first`, and empties `pages` if that is the last. */
MUST_CHECK int counts_pages_reply(struct counts_pages *pages, uint64_t first, bool packed,
                                  struct buffer *out, struct error *error);

/* KPERF_PER_DEFAULT gives AGGR_GLOBAL. */
enum aggr_mode aggr_mode_for(enum kperf_per per);
/* Its name in the protocol. */
const char *aggr_mode_name(enum aggr_mode mode);
