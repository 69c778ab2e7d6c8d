#include "client/kperfctl/formats/flamegraph/timeline.h"

#define FIRST_COARSE_SHIFT 10
#define TICK_SHIFT_MAX 62

void timeline_deinit(struct timeline *timeline) {
    array_deinit(&timeline->cells);
}

static int compare_cells(const void *left, const void *right) {
    const struct timeline_cell *a = left, *b = right;

    return descending(b->time_us, a->time_us) ?: descending(b->entry, a->entry);
}

void timeline_sort(struct timeline *timeline) {
    for (size_t i = 1; i < timeline->cells.count; i++) {
        if (timeline->cells.items[i].time_us < timeline->cells.items[i - 1].time_us) {
            array_sort(&timeline->cells, compare_cells);
            return;
        }
    }
}

/* The cells are in order of time. `latest` is where each entry's last cell went, plus 1. */
static void timeline_merge(struct timeline *timeline, uint32_t *latest) {
    struct timeline_cell *cells = timeline->cells.items;
    uint32_t kept = 0;

    for (size_t i = 0; i < timeline->cells.count; i++) {
        struct timeline_cell cell = cells[i];
        struct timeline_cell *same = latest[cell.entry] ? &cells[latest[cell.entry] - 1] : NULL;

        cell.time_us = cell.time_us >> timeline->tick_shift << timeline->tick_shift;
        if (same && same->time_us == cell.time_us && cell.samples <= UINT32_MAX - same->samples) {
            same->samples += cell.samples;
            same->weight += cell.weight;
        } else {
            cells[kept++] = cell;
            latest[cell.entry] = kept;
        }
    }
    timeline->cells.count = kept;
}

/* An entry always keeps a cell, so the limit is on the cells beyond those. */
static int timeline_coarsen(struct timeline *timeline) {
    CLEANUP(freep) uint32_t *latest = calloc(timeline->entries, sizeof(*latest));

    if (!latest)
        return -ENOMEM;
    timeline_sort(timeline);
    for (;;) {
        timeline_merge(timeline, latest);
        if (timeline->cells.count <= timeline->entries + TIMELINE_CELLS_MAX / 4 * 3)
            return 0;
        if (timeline->tick_shift == TICK_SHIFT_MAX)
            return -EOVERFLOW;
        timeline->tick_shift = MAX(timeline->tick_shift + 1, FIRST_COARSE_SHIFT);
        memset(latest, 0, timeline->entries * sizeof(*latest));
    }
}

int timeline_add(struct timeline *timeline, uint64_t time_ns, uint32_t entry,
                 struct sample_sum amount) {
    struct timeline_cell cell = {
        .time_us = time_ns / NS_PER_US >> timeline->tick_shift << timeline->tick_shift,
        .weight = amount.weight,
        .entry = entry,
        .samples = (uint32_t)MIN(amount.samples, UINT32_MAX),
    };

    timeline->entries = MAX(timeline->entries, (size_t)entry + 1);
    if (array_push(&timeline->cells, cell) < 0)
        return -ENOMEM;
    return timeline->cells.count < timeline->entries + TIMELINE_CELLS_MAX
               ? 0
               : timeline_coarsen(timeline);
}
