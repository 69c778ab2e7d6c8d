#include "client/kperfctl/profile/hardware_stats.h"

/* Bits of an SPE events packet. */
#define SPE_L1D_REFILL (1U << 3)
#define SPE_TLB_WALK (1U << 5)
#define SPE_MISPREDICTED (1U << 7)
#define SPE_LLC_MISS (1U << 9)

static void spe_stats_list_deinit(struct spe_stats_list *list) {
    array_deinit(&list->rows);
    intern_deinit(&list->index);
}

void hardware_deinit(struct hardware_stats *hardware) {
    array_deinit(&hardware->branches);
    table_deinit(&hardware->branch_index);
    spe_stats_list_deinit(&hardware->code);
    spe_stats_list_deinit(&hardware->lines);
}

static int hardware_add_branch(struct hardware_stats *hardware, struct profile *profile,
                               const struct kperf_branch *branch) {
    uint32_t from = profile_add_frame(profile, branch->from),
             to = profile_add_frame(profile, branch->to);
    uint64_t key = id_pair(from, to), id = table_get(&hardware->branch_index, key);

    if (!from || !to)
        return -ENOMEM;
    if (!id) {
        id = hardware->branches.count + 1;
        if (array_push(&hardware->branches, (struct branch_stats){.from = from, .to = to}) < 0 ||
            table_add(&hardware->branch_index, key, id) < 0)
            return -ENOMEM;
    }

    struct branch_stats *stats = &hardware->branches.items[id - 1];

    hardware->branch_count++;
    stats->count++;
    stats->mispredicted += branch->mispredicted;
    stats->cycles += branch->cycles;
    stats->timed += branch->cycles > 0;
    return 0;
}

/* -ENOSPC if the list is full. */
static int spe_stats_add(struct spe_stats_list *list, uint64_t address, int32_t pid, uint32_t frame,
                         const struct kperf_spe *spe) {
    uint64_t key[] = {address, (uint32_t)pid};
    bool full = list->rows.count >= CACHE_LINES_MAX;
    uint32_t id = full ? intern_find(&list->index, key, sizeof(key))
                       : intern_add(&list->index, key, sizeof(key));

    if (!id || array_reach(&list->rows, id - 1) < 0)
        return full ? -ENOSPC : -ENOMEM;

    struct spe_stats *row = &list->rows.items[id - 1];

    if (!row->count++ || spe->total_latency > row->worst_latency) {
        row->frame = frame;
        row->worst_latency = spe->total_latency;
    }
    row->address = address;
    row->pid = pid;
    row->latency += spe->total_latency;
    row->l1d_misses += !!(spe->events & SPE_L1D_REFILL);
    row->llc_misses += !!(spe->events & SPE_LLC_MISS);
    row->tlb_misses += !!(spe->events & SPE_TLB_WALK);
    row->mispredicted += !!(spe->events & SPE_MISPREDICTED);
    return 0;
}

static int hardware_add_spe(struct hardware_stats *hardware, struct profile *profile,
                            const struct kperf_sample *sample) {
    const struct kperf_spe *spe = sample->spe;
    uint32_t node = profile_add_stack(profile, sample->stack);

    if (!node)
        return -ENOMEM;

    uint32_t frame = profile_node(profile, node)->frame;
    int r = spe_stats_add(&hardware->code, frame, 0, frame, spe);

    hardware->latency += spe->total_latency;
    if (r < 0 || !spe->virtual_address)
        return r;
    r = spe_stats_add(&hardware->lines, spe->virtual_address / CACHE_LINE_BYTES * CACHE_LINE_BYTES,
                      sample->pid, frame, spe);
    hardware->records_omitted += r == -ENOSPC;
    return r == -ENOSPC ? 0 : r;
}

int hardware_add(struct hardware_stats *hardware, struct profile *profile,
                 const struct kperf_sample *sample) {
    for (size_t i = 0; i < sample->branch_count; i++) {
        const struct kperf_branch *branch = sample->branches[i];

        if (branch->from && branch->to && hardware_add_branch(hardware, profile, branch) < 0)
            return -ENOMEM;
    }
    return sample->spe ? hardware_add_spe(hardware, profile, sample) : 0;
}

static int compare_by_count(const void *left, const void *right) {
    const struct branch_stats *a = left, *b = right;

    return descending(a->count, b->count)
               ?: descending(id_pair(b->from, b->to), id_pair(a->from, a->to));
}

static int compare_by_mispredictions(const void *left, const void *right) {
    const struct branch_stats *a = left, *b = right;

    return descending(a->mispredicted, b->mispredicted) ?: compare_by_count(a, b);
}

void hardware_sort_branches(struct hardware_stats *hardware, bool by_mispredictions) {
    array_sort(&hardware->branches,
               by_mispredictions ? compare_by_mispredictions : compare_by_count);
}

static int compare_by_latency(const void *left, const void *right) {
    const struct spe_stats *a = left, *b = right;

    return descending(a->latency, b->latency) ?: descending(b->address, a->address);
}

static int compare_by_misses(const void *left, const void *right) {
    return descending(spe_stats_misses(left), spe_stats_misses(right))
               ?: compare_by_latency(left, right);
}

void spe_stats_sort(struct spe_stats_list *list, bool by_misses) {
    array_sort(&list->rows, by_misses ? compare_by_misses : compare_by_latency);
}
