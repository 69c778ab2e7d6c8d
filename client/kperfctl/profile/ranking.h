/* A profile's self and total cost by some keys, hottest first. */
#pragma once

#include "client/kperfctl/profile/profile.h"

struct sort_order {
    unsigned keys; /* enum sort_key */
    bool by_total;
    struct sample_split split;
};

/* What the keys leave out is 0. All but the numbers are ids in the profile. */
struct rank_code {
    uint32_t function;
    uint32_t module;
    uint32_t file;
    uint32_t line;
    uint64_t address; /* as linked; for code in no file, at run time */
};

struct rank {
    struct rank_code code;
    struct sample_context context;
    struct sample_sum self;
    struct sample_sum total; /* with callees; recursion counts once */
    uint64_t total_by_activity[ACTIVITY_COUNT];
    uint32_t order; /* of first appearance, which breaks ties */
    size_t last_entry;
};

typedef ARRAY(struct rank) rank_list;

/* What a series is ranked by, when `keys` were asked for. */
static inline unsigned series_keys(const struct profile_series *series, unsigned keys) {
    return series->already_waiting ? KEY_FUNCTION | KEY_THREAD : keys;
}

/* `ranking` is all zeros. The profile must have been split by `sort.keys`. */
MUST_CHECK int ranking_build(rank_list *ranking, const struct profile *profile, uint32_t series,
                             struct sort_order sort);
