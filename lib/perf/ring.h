/*
 * The reading side of a perf ring buffer. One thread reads a ring at a time.
 *
 * Positions are byte counts that never wrap. Records between the tail and the head stay in place
 * until ring_release moves the tail past them.
 */
#pragma once

#include "lib/base/buffer.h"
#include "lib/base/quota.h"

#include <linux/perf_event.h>

#define RING_RECORD_MAX 65536
#define RING_SMALL_RECORD_MAX 128
/* A process has only so many mappings, so the quota on ring memory bounds their number too. */
#define RING_CHARGE_MIN (64 * KIB)

struct ring {
    struct perf_event_mmap_page *page; /* NULL when not mapped */
    uint8_t *data;
    uint64_t size; /* 0, or a power of two */
    uint64_t tail;
    const uint8_t *aux; /* NULL without an AUX area */
    uint64_t aux_size;
    struct charge charge;
};

/* `bytes` rounded up to a size that a ring can have. */
uint64_t ring_size_for(uint64_t bytes);
/* Maps the ring of event `fd`, which stays the caller's, and charges its memory to `quota`. */
MUST_CHECK int ring_init(struct ring *ring, int fd, uint64_t size, struct quota *quota,
                         struct error *error);
/* Adds the AUX area, where a PMU writes by itself. `size` is one that a ring can have. */
MUST_CHECK int ring_add_aux(struct ring *ring, int fd, uint64_t size, struct error *error);
/* Takes all zeros. */
void ring_deinit(struct ring *ring);

static inline uint64_t ring_head(const struct ring *ring) {
    return __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
}

static inline void ring_release(struct ring *ring, uint64_t position) {
    ring->tail = position;
    __atomic_store_n(&ring->page->data_tail, position, __ATOMIC_RELEASE);
}

/*
 * Whether the kernel may have found no room for a record while the tail was `old_tail`. Ask after
 * ring_release, to cover all of that time. PERF_RECORD_LOST is no substitute: it is written only
 * with the next record that fits.
 */
static inline bool ring_may_have_overflowed(const struct ring *ring, uint64_t old_tail,
                                            uint64_t largest_record) {
    return ring_head(ring) - old_tail + largest_record >= ring->size;
}

/* The bytes of the AUX area from `position`, up to `end` or to where the area wraps. */
struct cursor ring_aux_span(const struct ring *ring, uint64_t position, uint64_t end);

static inline void ring_aux_release(struct ring *ring, uint64_t position) {
    __atomic_store_n(&ring->page->aux_tail, position, __ATOMIC_RELEASE);
}

/* Copies `size` bytes that wrap, from offset `at`, to `scratch`, and returns that. */
const void *ring_copy_wrapped(const struct ring *ring, uint64_t at, size_t size, void *scratch);

/*
 * The record at `position`: in place, or copied to `scratch` (RING_RECORD_MAX bytes, aligned to 8)
 * if it wraps. NULL if what lies before `head` is not a whole record.
 */
static inline const struct perf_event_header *
ring_record(const struct ring *ring, uint64_t position, uint64_t head, void *scratch) {
    uint64_t at = position & (ring->size - 1);
    const struct perf_event_header *header = (const void *)(ring->data + at);

    /* Records are multiples of 8 bytes, so a header itself never wraps. */
    if (head - position < sizeof(*header) || at % 8 || header->size < sizeof(*header) ||
        header->size % 8 || header->size > MIN(head - position, ring->size))
        return NULL;
    return UNLIKELY(at + header->size > ring->size)
               ? ring_copy_wrapped(ring, at, header->size, scratch)
               : header;
}

typedef void (*record_handler)(const struct perf_event_header *record, void *context);

/*
 * Hands over and releases all records in a ring that gets only small ones (RING_SMALL_RECORD_MAX).
 * False if it was full or damaged, so that some may be lost.
 */
bool ring_drain(struct ring *ring, record_handler handle, void *context);
