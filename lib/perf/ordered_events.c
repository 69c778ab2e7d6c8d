#include "lib/perf/ordered_events.h"

#include "lib/base/clock.h"

#define LOOKAHEAD 1024 /* records scanned ahead in one ring */
#define UPCOMING 4     /* records: about as long as a cache miss takes */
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
    struct ring_reader reader = {.ring = ring,
                                 .cpu = cpu,
                                 .largest_record = largest_record,
                                 .delivered_to = ring->tail,
                                 .scanned_to = ring->tail};

    if (array_reserve(&ordered->readers, 1) < 0 ||
        array_reserve(&ordered->heap, ordered->readers.count + 1) < 0 ||
        array_reserve(&reader.ahead, LOOKAHEAD) < 0)
        return -ENOMEM;
    ordered->readers.items[ordered->readers.count++] = reader;
    return 0;
}

void ordered_events_deinit(struct ordered_events *ordered) {
    ARRAY_FOREACH (reader, &ordered->readers) {
        array_deinit(&reader->ahead);
        buffer_deinit(&reader->backlog);
    }
    charge_deinit(&ordered->backlog_charge);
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
        entry->ip = sample.ip;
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

static const struct perf_event_header *backlog_record(const struct ring_reader *reader,
                                                      uint64_t position) {
    const struct ring copy = {.data = reader->backlog.data, .size = UINT64_C(1) << 63};
    uint64_t size = reader->backlog.size;

    return ring_record(&copy, size - (reader->ring->tail - position), size, NULL);
}

static inline const struct perf_event_header *reader_record(const struct ordered_events *ordered,
                                                            const struct ring_reader *reader,
                                                            uint64_t position, uint64_t head) {
    return UNLIKELY(reader->ring->tail - position - 1 < reader->backlog.size)
               ? backlog_record(reader, position)
               : ring_record(reader->ring, position, head, ordered->scratch);
}

static bool reader_note_full(struct ring_reader *reader, uint64_t tail) {
    if (!ring_may_have_overflowed(reader->ring, tail, reader->largest_record))
        return false;
    reader->full_at = ring_head(reader->ring);
    reader->full_time = clock_now_ns();
    return true;
}

static void reader_move_tail(struct ring_reader *reader, uint64_t position) {
    uint64_t old_tail = reader->ring->tail;

    ring_release(reader->ring, position);
    reader->overflowed |= reader_note_full(reader, old_tail);
}

static void reader_make_room(struct ring_reader *reader, struct charge *charge) {
    const struct ring *ring = reader->ring;
    uint64_t size = ring_head(ring) - ring->tail;
    uint64_t at = ring->tail & (ring->size - 1);
    uint64_t total = charge->amount + size;

    if (size < ring->size / 4 || size > ring->size || total > ORDERED_BACKLOG_MAX ||
        total + size > quota_room(charge->quota) || charge_set(charge, total, NULL) < 0)
        return;

    uint8_t *end = buffer_reserve(&reader->backlog, size);

    if (!end) {
        reader->backlog.failed = false;
        charge_force(charge, total - size);
        return;
    }
    if (at + size > ring->size)
        ring_copy_wrapped(ring, at, size, end);
    else
        memcpy(end, ring->data + at, size);
    reader->backlog.size += size;
    reader_move_tail(reader, ring->tail + size);
}

void ordered_events_make_room(struct ordered_events *ordered) {
    ARRAY_FOREACH (reader, &ordered->readers)
        reader_make_room(reader, &ordered->backlog_charge);
}

/* Drops the delivered part once that is half, so that each byte is moved about once. */
static void reader_trim_backlog(struct ring_reader *reader, struct charge *charge) {
    uint64_t left = reader->ring->tail - MIN(reader->delivered_to, reader->ring->tail);

    if (left > reader->backlog.size / 2)
        return;
    charge_force(charge, charge->amount - (reader->backlog.size - left));
    buffer_consume(&reader->backlog, reader->backlog.size - left);
    if (!left)
        buffer_deinit(&reader->backlog);
}

static void reader_scan(const struct ordered_events *ordered, struct ring_reader *reader) {
    uint64_t head = ring_head(reader->ring);

    while (reader->scanned_to != head && reader->ahead.count < LOOKAHEAD) {
        const struct perf_event_header *header =
            reader_record(ordered, reader, reader->scanned_to, head);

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
        pending |= reader->delivered_to < reader->goal;
    if (!pending)
        return false;
    /* The rings go on filling while the backlog is worked off. */
    if (ordered->backlog_charge.amount)
        ordered_events_make_room(ordered);
    *limit = 0;
    ARRAY_FOREACH (reader, &ordered->readers) {
        reader_scan(ordered, reader);
        *limit = MAX(*limit, reader->latest);
    }
    ARRAY_FOREACH (reader, &ordered->readers) {
        reader_scan(ordered, reader);
        if (reader->behind)
            *limit = MIN(*limit, reader->latest);
        reader_note_full(reader, reader->ring->tail);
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

static void reader_release(struct ring_reader *reader, struct charge *backlog_charge) {
    size_t left = reader->ahead.count - reader->next;

    memmove(reader->ahead.items, reader->ahead.items + reader->next,
            left * sizeof(struct ordered_entry));
    reader->ahead.count = left;
    reader->next = 0;
    reader->delivered_to = left ? reader->ahead.items[0].position : reader->scanned_to;
    if (reader->backlog.size)
        reader_trim_backlog(reader, backlog_charge);
    reader_move_tail(reader, reader->backlog.size ? reader->ring->tail : reader->delivered_to);
}

/*
 * Until when records may be missing after `position`, in a ring that has been full since: 0 if none
 * are, and UINT64_MAX if that ends only when the ring is released.
 */
static uint64_t reader_loss_after(const struct ordered_events *ordered,
                                  const struct ring_reader *reader, uint64_t position) {
    uint64_t head = ring_head(reader->ring);
    const struct perf_event_header *next =
        position == head ? NULL : reader_record(ordered, reader, position, head);
    struct ordered_entry lost = {.time = reader->full_time};

    if (!next)
        return UINT64_MAX;
    if (next->type != PERF_RECORD_LOST)
        return 0;
    entry_fill(ordered, next, &lost);
    return MIN(lost.time, reader->full_time);
}

void ordered_events_deliver(struct ordered_events *ordered, uint64_t limit,
                            void (*deliver)(void *context, const struct ordered_event *record),
                            void *context) {
    struct ring_reader **heap = ordered->heap.items;
    uint64_t lost_until = ordered->lost_until;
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
            .header = reader_record(ordered, reader, entry->position, reader->scanned_to),
            .chain_hash = entry->chain_hash,
            .upcoming = reader->next + UPCOMING <= reader->ahead.count ? entry + UPCOMING : NULL,
            .lost_until = lost_until,
        };
        uint64_t end = record.header ? entry->position + record.header->size : UINT64_MAX;

        if (record.header)
            deliver(context, &record);
        if (UNLIKELY(end <= reader->full_at)) {
            uint64_t until = reader_loss_after(ordered, reader, end);

            lost_until = MAX(lost_until, until);
        }
        if (!reader_is_due(reader, limit))
            heap[0] = heap[--count];
        if (count > 1)
            heap_sift_down(heap, count, 0);
    }
    ARRAY_FOREACH (reader, &ordered->readers)
        reader_release(reader, &ordered->backlog_charge);
    ordered->lost_until = lost_until == UINT64_MAX ? clock_now_ns() : lost_until;
}
