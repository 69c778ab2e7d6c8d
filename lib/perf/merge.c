#include "lib/perf/merge.h"

/* With less than this to scan, waking helpers costs more than it saves. */
#define CREW_WORTH_BYTES (256 * KIB)
#define PREFETCH_BYTES 512
#define CACHE_LINE_BYTES 64

void lane_deinit(struct lane *lane) {
    ring_deinit(&lane->ring);
    array_deinit(&lane->ahead);
}

int merge_init(struct merge *merge, struct lane *lanes, size_t count, const struct streams *streams,
               uint64_t seed) {
    CLEANUP(merge_deinit)
    struct merge made = {
        .lanes = lanes,
        .lane_count = count,
        .streams = streams,
        .seed = seed,
        .heap = (struct lane **)calloc(count + 1, sizeof(struct lane *)),
        .scratch = malloc(RING_RECORD_MAX),
    };

    if (!made.heap || !made.scratch)
        return -ENOMEM;
    for (struct lane *lane = lanes; lane < lanes + count; lane++) {
        lane->ahead.count = lane->next = 0;
        lane->scanned_to = lane->ring.tail;
        if (array_reserve(&lane->ahead, MERGE_LOOKAHEAD) < 0)
            return -ENOMEM;
    }
    if (count > MERGE_RINGS_PER_THREAD) {
        int r = crew_new((count - 1) / MERGE_RINGS_PER_THREAD, &made.crew);

        if (r < 0)
            return r;
    }
    *merge = made;
    made = (struct merge){0};
    return 0;
}

void merge_deinit(struct merge *merge) {
    crew_free(merge->crew);
    free((void *)merge->heap);
    free(merge->scratch);
    *merge = (struct merge){0};
}

/* A record with no readable time keeps its place behind the one before it. */
static void merge_examine(const struct merge *merge, const struct perf_event_header *header,
                          struct scanned *entry) {
    const struct stream *stream = streams_find(merge->streams, header);
    struct record_sideband sideband;
    struct record_sample sample;

    if (!stream)
        return;
    if (header->type != PERF_RECORD_SAMPLE) {
        if (record_decode_sideband(&stream->layout, header, &sideband) >= 0)
            entry->time = sideband.time;
    } else if (!(stream->layout.sample_type & PERF_SAMPLE_CALLCHAIN)) {
        entry->time = record_sample_time(&stream->layout, header);
    } else if (record_decode_sample(&stream->layout, header, &sample) >= 0) {
        entry->time = sample.time;
        if (sample.chain_length)
            entry->chain_hash = hash_bytes(merge->seed, sample.chain, sample.chain_length * 8UL);
    }
}

/* Another CPU wrote the ring. Its records are mostly of one size, and are read from their start. */
static void lane_prefetch(const struct lane *lane, size_t record_size) {
    uint64_t ahead = lane->scanned_to + MAX(2 * record_size, PREFETCH_BYTES);

    for (size_t at = 0; at < MIN(record_size, PREFETCH_BYTES); at += CACHE_LINE_BYTES)
        __builtin_prefetch(lane->ring.data + ((ahead + at) & (lane->ring.size - 1)));
}

static void lane_scan(void *context, size_t index) {
    const struct merge *merge = context;
    struct lane *lane = &merge->lanes[index];
    uint64_t head = ring_head(&lane->ring);
    uint64_t scratch[RING_RECORD_MAX / 8];

    while (lane->scanned_to != head && lane->ahead.count < MERGE_LOOKAHEAD) {
        const struct perf_event_header *header =
            ring_record(&lane->ring, lane->scanned_to, head, scratch);

        if (!header) {
            lane->damaged = true;
            lane->scanned_to = head;
            break;
        }

        struct scanned *entry = &lane->ahead.items[lane->ahead.count++];

        *entry = (struct scanned){.position = lane->scanned_to};
        lane->scanned_to += header->size;
        lane_prefetch(lane, header->size);
        merge_examine(merge, header, entry);
        lane->latest = MAX(lane->latest, entry->time);
    }
    lane->behind = lane->scanned_to != head;
}

static void merge_scan_all(struct merge *merge) {
    uint64_t unread = 0;

    for (size_t i = 0; merge->crew && i < merge->lane_count; i++)
        unread += ring_head(&merge->lanes[i].ring) - merge->lanes[i].scanned_to;
    crew_run(unread >= CREW_WORTH_BYTES ? merge->crew : NULL, lane_scan, merge, merge->lane_count);
}

void merge_begin(struct merge *merge) {
    for (size_t i = 0; i < merge->lane_count; i++)
        merge->lanes[i].goal = ring_head(&merge->lanes[i].ring);
}

bool merge_scan(struct merge *merge, uint64_t *limit) {
    struct lane *end = merge->lanes + merge->lane_count;
    bool pending = false;

    for (struct lane *lane = merge->lanes; lane < end; lane++)
        pending |= lane->ring.tail < lane->goal;
    if (!pending)
        return false;
    merge_scan_all(merge);
    *limit = 0;
    for (struct lane *lane = merge->lanes; lane < end; lane++)
        *limit = MAX(*limit, lane->latest);
    merge_scan_all(merge);
    for (struct lane *lane = merge->lanes; lane < end; lane++)
        if (lane->behind)
            *limit = MIN(*limit, lane->latest);
    return true;
}

static uint64_t lane_time(const struct lane *lane) {
    return lane->ahead.items[lane->next].time;
}

static bool lane_is_due(const struct lane *lane, uint64_t limit) {
    return lane->next < lane->ahead.count && lane_time(lane) <= limit;
}

static void heap_sink(struct lane **heap, size_t count, size_t at) {
    struct lane *sinking = heap[at];

    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && lane_time(heap[child + 1]) < lane_time(heap[child]))
            child++;
        if (lane_time(sinking) <= lane_time(heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = sinking;
}

static void lane_release(struct lane *lane) {
    size_t left = lane->ahead.count - lane->next;
    uint64_t old_tail = lane->ring.tail;

    memmove(lane->ahead.items, lane->ahead.items + lane->next, left * sizeof(struct scanned));
    lane->ahead.count = left;
    lane->next = 0;
    ring_release(&lane->ring, left ? lane->ahead.items[0].position : lane->scanned_to);
    /* Read after the release, so that it covers all the time in which the old tail held. */
    if (ring_head(&lane->ring) - old_tail + lane->largest_record >= lane->ring.size)
        lane->crowded = true;
}

void merge_deliver(struct merge *merge, uint64_t limit,
                   void (*deliver)(void *context, const struct merged *record), void *context) {
    struct lane **heap = merge->heap;
    size_t count = 0;

    for (size_t i = 0; i < merge->lane_count; i++)
        if (lane_is_due(&merge->lanes[i], limit))
            heap[count++] = &merge->lanes[i];
    for (size_t i = count / 2; i-- > 0;)
        heap_sink(heap, count, i);
    while (count) {
        struct lane *lane = heap[0];
        const struct scanned *entry = &lane->ahead.items[lane->next++];
        struct merged record = {
            .lane = lane,
            .header = ring_record(&lane->ring, entry->position, lane->scanned_to, merge->scratch),
            .chain_hash = entry->chain_hash,
        };

        if (record.header)
            deliver(context, &record);
        if (!lane_is_due(lane, limit))
            heap[0] = heap[--count];
        if (count > 1)
            heap_sink(heap, count, 0);
    }
    for (size_t i = 0; i < merge->lane_count; i++)
        lane_release(&merge->lanes[i]);
}
