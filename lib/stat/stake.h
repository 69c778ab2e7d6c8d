/* One session's use of one bank, and what it has counted there. All zeros is empty. */
#pragma once

#include "lib/stat/bank.h"

struct stake {
    struct bank *bank; /* NULL once the session has finished */
    struct tap tap;
    size_t point_count;
    size_t spec_count;
    /* A sheet per site: the totals when stopped, and short of an end when running. */
    struct reading *sums;
    /* The same size. An edge is worked out here, so that it is all or nothing. */
    struct reading *draft;
};

/* Takes a reference. Add the feeds, then call stake_prepare. */
void stake_init(struct stake *stake, struct bank *bank);
MUST_CHECK int stake_prepare(struct stake *stake);
void stake_deinit(struct stake *stake);

static inline size_t stake_cells(const struct stake *stake) {
    return stake->point_count * stake->spec_count;
}

MUST_CHECK int stake_demand(struct stake *stake, bool needed);
/* Begins a draft from the sums, or from zero. */
void stake_draft(struct stake *stake, bool from_zero);
MUST_CHECK int stake_draft_edge(struct stake *stake, enum edge edge);
void stake_commit(struct stake *stake);
/* Adds the draft to `rows`. What was counted on the `missed` CPUs, or all if `unsure`, is partial.
 */
MUST_CHECK int stake_report(struct stake *stake, const struct count_request *request,
                            const struct cpus *missed, bool unsure, struct count_table *rows);

void stake_save(struct stake *stake, struct snapshot *out);
MUST_CHECK int stake_restore(struct stake *stake, const struct count_request *request,
                             struct snapshot_reader *in);
