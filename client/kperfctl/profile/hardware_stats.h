/* What branch stacks and Arm SPE records add to a profile. All zeros is empty. */
#pragma once

#include "client/kperfctl/profile/profile.h"

#define CACHE_LINE_BYTES 64
#define CACHE_LINES_MAX (1U << 20)

/* The branch stack entries from one frame to another. */
struct branch_stats {
    uint32_t from; /* frames */
    uint32_t to;
    uint64_t count;
    uint64_t mispredicted;
    uint64_t cycles;
    uint64_t timed; /* how many gave their cycles */
};

/* The SPE records of one instruction, or of one cache line. */
struct spe_stats {
    uint32_t frame; /* for a cache line: the slowest instruction that touched it */
    int32_t pid;    /* only for a cache line */
    uint64_t address;
    uint64_t count;
    uint64_t latency; /* cycles, in all */
    uint32_t worst_latency;
    uint64_t l1d_misses;
    uint64_t llc_misses;
    uint64_t tlb_misses;
    uint64_t mispredicted;
};

struct spe_stats_list {
    ARRAY(struct spe_stats) rows;
    struct intern index;
};

struct hardware_stats {
    ARRAY(struct branch_stats) branches;
    struct table branch_index;
    uint64_t branch_count;
    struct spe_stats_list code, lines;
    uint64_t latency;
    uint64_t records_omitted; /* records left out of `lines`, once it had CACHE_LINES_MAX */
};

void hardware_deinit(struct hardware_stats *hardware);
/* Call it after profile_add, with the same sample. */
MUST_CHECK int hardware_add(struct hardware_stats *hardware, struct profile *profile,
                            const struct kperf_sample *sample);

/* These sort the rows, worst first; nothing may be added afterwards. */
void hardware_sort_branches(struct hardware_stats *hardware, bool by_mispredictions);
void spe_stats_sort(struct spe_stats_list *list, bool by_misses);

static inline uint64_t spe_stats_misses(const struct spe_stats *row) {
    return row->l1d_misses + row->llc_misses + row->tlb_misses;
}
