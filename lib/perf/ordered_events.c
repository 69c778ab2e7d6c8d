#include "lib/perf/ordered_events.h"

#define LOOKAHEAD 1024 /* records scanned ahead in one ring */
#define PREFETCH_BYTES 512
#define CACHE_LINE_BYTES 64

int ordered_events_init(struct ordered_events *ordered, const struct id_map *id_map,
                        uint64_t seed) {
    *ordered =
        (struct ordered_events){.id_map = id_map, .seed = seed, .scratch = malloc(RING_RECORD_MAX)};
    return ordered->scratch ? 0 : -ENOMEM;
}

int ordered_events_add_ring(struct ordered_events *ordered, struct ring *ring, int cpu,
                            uint32_t largest_record) {
    struct ring_reader reader = {
        .ring = ring, .cpu = cpu, .largest_record = largest_record, .scanned_to = ring->tail};

    if (array_reserve(&ordered->readers, 1) < 0 ||
        array_reserve(&ordered->heap, ordered->readers.count + 1) < 0 ||
        array_reserve(&reader.ahead, LOOKAHEAD) < 0)
        return -ENOMEM;
    ordered->readers.items[ordered->readers.count++] = reader;
    return 0;
}

void ordered_events_deinit(struct ordered_events *ordered) {
    ARRAY_FOREACH (reader, &ordered->readers)
        array_deinit(&reader->ahead);
    array_deinit(&ordered->readers);
    free((void *)ordered->heap.items);
    free(ordered->scratch);
    *ordered = (struct ordered_events){0};
}

/* A record with no readable time keeps its place behind the one before it. */
static void entry_fill(const struct ordered_events *ordered, const struct perf_event_header *header,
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
        __builtin_prefetch(reader->ring->data + ((ahead + at) & (reader->ring->size - 1)));
}

static void reader_scan(const struct ordered_events *ordered, struct ring_reader *reader) {
    uint64_t head = ring_head(reader->ring);

    while (reader->scanned_to != head && reader->ahead.count < LOOKAHEAD) {
        const struct perf_event_header *header =
            ring_record(reader->ring, reader->scanned_to, head, ordered->scratch);

        if (!header) {
            reader->damaged = true;
            reader->scanned_to = head;
            break;
        }

        struct ordered_entry *entry = &reader->ahead.items[reader->ahead.count++];

        *entry = (struct ordered_entry){.position = reader->scanned_to};
        reader->scanned_to += header->size;
        reader_prefetch(reader, header->size);
        entry_fill(ordered, header, entry);
        reader->latest = MAX(reader->latest, entry->time);
    }
    reader->behind = reader->scanned_to != head;
}

void ordered_events_begin(struct ordered_events *ordered) {
    ARRAY_FOREACH (reader, &ordered->readers)
        reader->goal = ring_head(reader->ring);
}

bool ordered_events_scan(struct ordered_events *ordered, uint64_t *limit) {
    bool pending = false;

    ARRAY_FOREACH (reader, &ordered->readers)
        pending |= reader->ring->tail < reader->goal;
    if (!pending)
        return false;
    *limit = 0;
    ARRAY_FOREACH (reader, &ordered->readers) {
        reader_scan(ordered, reader);
        *limit = MAX(*limit, reader->latest);
    }
    ARRAY_FOREACH (reader, &ordered->readers) {
        reader_scan(ordered, reader);
        if (reader->behind)
            *limit = MIN(*limit, reader->latest);
    }
    return true;
}

static uint64_t reader_time(const struct ring_reader *reader) {
    return reader->ahead.items[reader->next].time;
}

static bool reader_is_due(const struct ring_reader *reader, uint64_t limit) {
    return reader->next < reader->ahead.count && reader_time(reader) <= limit;
}

static void heap_sift_down(struct ring_reader **heap, size_t count, size_t at) {
    struct ring_reader *moved = heap[at];

    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && reader_time(heap[child + 1]) < reader_time(heap[child]))
            child++;
        if (reader_time(moved) <= reader_time(heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

static void reader_release(struct ring_reader *reader) {
    size_t left = reader->ahead.count - reader->next;
    uint64_t old_tail = reader->ring->tail;

    memmove(reader->ahead.items, reader->ahead.items + reader->next,
            left * sizeof(struct ordered_entry));
    reader->ahead.count = left;
    reader->next = 0;
    ring_release(reader->ring, left ? reader->ahead.items[0].position : reader->scanned_to);
    reader->overflowed |= ring_may_have_overflowed(reader->ring, old_tail, reader->largest_record);
}

void ordered_events_deliver(struct ordered_events *ordered, uint64_t limit,
                            void (*deliver)(void *context, const struct ordered_event *record),
                            void *context) {
    struct ring_reader **heap = ordered->heap.items;
    size_t count = 0;

    ARRAY_FOREACH (reader, &ordered->readers)
        if (reader_is_due(reader, limit))
            heap[count++] = reader;
    for (size_t i = count / 2; i-- > 0;)
        heap_sift_down(heap, count, i);
    while (count) {
        struct ring_reader *reader = heap[0];
        const struct ordered_entry *entry = &reader->ahead.items[reader->next++];
        struct ordered_event record = {
            .reader = reader,
            .header =
                ring_record(reader->ring, entry->position, reader->scanned_to, ordered->scratch),
            .chain_hash = entry->chain_hash,
        };

        if (record.header)
            deliver(context, &record);
        if (!reader_is_due(reader, limit))
            heap[0] = heap[--count];
        if (count > 1)
            heap_sift_down(heap, count, 0);
    }
    ARRAY_FOREACH (reader, &ordered->readers)
        reader_release(reader);
}
