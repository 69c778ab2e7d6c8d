#include "lib/perf/ordered_events.h"

/* With less than this to scan, waking helpers costs more than it saves. */
#define CREW_WORTH_BYTES (256 * KIB)
#define PREFETCH_BYTES 512
#define CACHE_LINE_BYTES 64

void ring_reader_deinit(struct ring_reader *reader) {
    ring_deinit(&reader->ring);
    array_deinit(&reader->ahead);
}

int ordered_events_init(struct ordered_events *ordered, struct ring_reader *readers, size_t count,
                        const struct id_map *id_map, uint64_t seed) {
    CLEANUP(ordered_events_deinit)
    struct ordered_events made = {
        .readers = readers,
        .reader_count = count,
        .id_map = id_map,
        .seed = seed,
        .heap = (struct ring_reader **)calloc(count + 1, sizeof(struct ring_reader *)),
        .scratch = malloc(RING_RECORD_MAX),
    };

    if (!made.heap || !made.scratch)
        return -ENOMEM;
    for (struct ring_reader *reader = readers; reader < readers + count; reader++) {
        reader->ahead.count = reader->next = 0;
        reader->scanned_to = reader->ring.tail;
        if (array_reserve(&reader->ahead, ORDERED_EVENTS_LOOKAHEAD) < 0)
            return -ENOMEM;
    }
    if (count > ORDERED_EVENTS_RINGS_PER_THREAD) {
        int r = crew_new((count - 1) / ORDERED_EVENTS_RINGS_PER_THREAD, &made.crew);

        if (r < 0)
            return r;
    }
    *ordered = made;
    made = (struct ordered_events){0};
    return 0;
}

void ordered_events_deinit(struct ordered_events *ordered) {
    crew_free(ordered->crew);
    free((void *)ordered->heap);
    free(ordered->scratch);
    *ordered = (struct ordered_events){0};
}

/* A record with no readable time keeps its place behind the one before it. */
static void ordered_events_examine(const struct ordered_events *ordered,
                                   const struct perf_event_header *header,
                                   struct ordered_entry *entry) {
    const struct evsel *evsel = id_map_find(ordered->id_map, header);
    struct record_sideband sideband;
    struct perf_sample sample;

    if (!evsel)
        return;
    if (header->type != PERF_RECORD_SAMPLE) {
        if (record_decode_sideband(&evsel->layout, header, &sideband) >= 0)
            entry->time = sideband.time;
    } else if (!(evsel->layout.sample_type & PERF_SAMPLE_CALLCHAIN)) {
        entry->time = record_sample_time(&evsel->layout, header);
    } else if (record_decode_sample(&evsel->layout, header, &sample) >= 0) {
        entry->time = sample.time;
        if (sample.chain_length)
            entry->chain_hash = hash_bytes(ordered->seed, sample.chain, sample.chain_length * 8UL);
    }
}

/* Another CPU wrote the ring. Its records are mostly of one size, and are read from their start. */
static void reader_prefetch(const struct ring_reader *reader, size_t record_size) {
    uint64_t ahead = reader->scanned_to + MAX(2 * record_size, PREFETCH_BYTES);

    for (size_t at = 0; at < MIN(record_size, PREFETCH_BYTES); at += CACHE_LINE_BYTES)
        __builtin_prefetch(reader->ring.data + ((ahead + at) & (reader->ring.size - 1)));
}

static void reader_scan(void *context, size_t index) {
    const struct ordered_events *ordered = context;
    struct ring_reader *reader = &ordered->readers[index];
    uint64_t head = ring_head(&reader->ring);
    uint64_t scratch[RING_RECORD_MAX / 8];

    while (reader->scanned_to != head && reader->ahead.count < ORDERED_EVENTS_LOOKAHEAD) {
        const struct perf_event_header *header =
            ring_record(&reader->ring, reader->scanned_to, head, scratch);

        if (!header) {
            reader->damaged = true;
            reader->scanned_to = head;
            break;
        }

        struct ordered_entry *entry = &reader->ahead.items[reader->ahead.count++];

        *entry = (struct ordered_entry){.position = reader->scanned_to};
        reader->scanned_to += header->size;
        reader_prefetch(reader, header->size);
        ordered_events_examine(ordered, header, entry);
        reader->latest = MAX(reader->latest, entry->time);
    }
    reader->behind = reader->scanned_to != head;
}

static void ordered_events_scan_all(struct ordered_events *ordered) {
    uint64_t unread = 0;

    for (size_t i = 0; ordered->crew && i < ordered->reader_count; i++)
        unread += ring_head(&ordered->readers[i].ring) - ordered->readers[i].scanned_to;
    crew_run(unread >= CREW_WORTH_BYTES ? ordered->crew : NULL, reader_scan, ordered,
             ordered->reader_count);
}

void ordered_events_begin(struct ordered_events *ordered) {
    for (size_t i = 0; i < ordered->reader_count; i++)
        ordered->readers[i].goal = ring_head(&ordered->readers[i].ring);
}

bool ordered_events_scan(struct ordered_events *ordered, uint64_t *limit) {
    struct ring_reader *end = ordered->readers + ordered->reader_count;
    bool pending = false;

    for (struct ring_reader *reader = ordered->readers; reader < end; reader++)
        pending |= reader->ring.tail < reader->goal;
    if (!pending)
        return false;
    ordered_events_scan_all(ordered);
    *limit = 0;
    for (struct ring_reader *reader = ordered->readers; reader < end; reader++)
        *limit = MAX(*limit, reader->latest);
    ordered_events_scan_all(ordered);
    for (struct ring_reader *reader = ordered->readers; reader < end; reader++)
        if (reader->behind)
            *limit = MIN(*limit, reader->latest);
    return true;
}

static uint64_t reader_time(const struct ring_reader *reader) {
    return reader->ahead.items[reader->next].time;
}

static bool reader_is_due(const struct ring_reader *reader, uint64_t limit) {
    return reader->next < reader->ahead.count && reader_time(reader) <= limit;
}

static void heap_sink(struct ring_reader **heap, size_t count, size_t at) {
    struct ring_reader *sinking = heap[at];

    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && reader_time(heap[child + 1]) < reader_time(heap[child]))
            child++;
        if (reader_time(sinking) <= reader_time(heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = sinking;
}

static void reader_release(struct ring_reader *reader) {
    size_t left = reader->ahead.count - reader->next;
    uint64_t old_tail = reader->ring.tail;

    memmove(reader->ahead.items, reader->ahead.items + reader->next,
            left * sizeof(struct ordered_entry));
    reader->ahead.count = left;
    reader->next = 0;
    ring_release(&reader->ring, left ? reader->ahead.items[0].position : reader->scanned_to);
    /* Read after the release, so that it covers all the time in which the old tail held. */
    if (ring_head(&reader->ring) - old_tail + reader->largest_record >= reader->ring.size)
        reader->overflowed = true;
}

void ordered_events_deliver(struct ordered_events *ordered, uint64_t limit,
                            void (*deliver)(void *context, const struct ordered_event *record),
                            void *context) {
    struct ring_reader **heap = ordered->heap;
    size_t count = 0;

    for (size_t i = 0; i < ordered->reader_count; i++)
        if (reader_is_due(&ordered->readers[i], limit))
            heap[count++] = &ordered->readers[i];
    for (size_t i = count / 2; i-- > 0;)
        heap_sink(heap, count, i);
    while (count) {
        struct ring_reader *reader = heap[0];
        const struct ordered_entry *entry = &reader->ahead.items[reader->next++];
        struct ordered_event record = {
            .reader = reader,
            .header =
                ring_record(&reader->ring, entry->position, reader->scanned_to, ordered->scratch),
            .chain_hash = entry->chain_hash,
        };

        if (record.header)
            deliver(context, &record);
        if (!reader_is_due(reader, limit))
            heap[0] = heap[--count];
        if (count > 1)
            heap_sink(heap, count, 0);
    }
    for (size_t i = 0; i < ordered->reader_count; i++)
        reader_release(&ordered->readers[i]);
}
