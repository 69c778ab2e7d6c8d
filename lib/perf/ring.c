#include "lib/perf/ring.h"

#include <string.h>
#include <sys/mman.h>

static uint64_t page_bytes(void) {
    return (uint64_t)sysconf(_SC_PAGESIZE);
}

uint64_t ring_size_for(uint64_t bytes) {
    uint64_t size = page_bytes();

    while (size < bytes && size < GIB)
        size *= 2;
    return size;
}

static int map_errno_explain(int r, struct error *error) {
    if (r != -EPERM)
        return error_from_errno(error, r, "map a ring buffer");
    return error_set(error, ERROR_OUT_OF_RESOURCES,
                     "Ask for smaller rings, or run the daemon with CAP_IPC_LOCK.",
                     "The kernel will not lock more ring memory for the daemon.");
}

int ring_init(struct ring *ring, int fd, uint64_t size, struct quota *quota, struct error *error) {
    CLEANUP(charge_deinit) struct charge charge = {.quota = quota};
    int r = charge_set(&charge, MAX(page_bytes() + size, RING_CHARGE_MIN), error);

    if (r < 0)
        return r;

    void *memory = mmap(NULL, page_bytes() + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (memory == MAP_FAILED)
        return map_errno_explain(negative_errno(), error);
    *ring = (struct ring){
        .page = memory,
        .data = (uint8_t *)memory + page_bytes(),
        .size = size,
        .tail = ((struct perf_event_mmap_page *)memory)->data_tail,
        .charge = charge,
    };
    charge.amount = 0;
    return 0;
}

int ring_add_aux(struct ring *ring, int fd, uint64_t size, struct error *error) {
    uint64_t offset = page_bytes() + ring->size;
    int r = charge_add(&ring->charge, size, error);

    if (r < 0)
        return r;
    ring->page->aux_offset = offset;
    ring->page->aux_size = size;

    /* Mapped read-only, the area would be overwritten without regard to its tail. */
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);

    if (memory == MAP_FAILED)
        return map_errno_explain(negative_errno(), error);
    ring->aux = memory;
    ring->aux_size = size;
    return 0;
}

struct cursor ring_aux_span(const struct ring *ring, uint64_t position, uint64_t end) {
    uint64_t at = position & (ring->aux_size - 1);

    return cursor_over(ring->aux + at, MIN(end - position, ring->aux_size - at));
}

void ring_deinit(struct ring *ring) {
    if (ring->aux)
        munmap((void *)ring->aux, ring->aux_size);
    if (ring->page)
        munmap(ring->page, page_bytes() + ring->size);
    charge_deinit(&ring->charge);
    *ring = (struct ring){0};
}

const void *ring_copy_wrapped(const struct ring *ring, uint64_t at, size_t size, void *scratch) {
    size_t first = ring->size - at;

    memcpy(scratch, ring->data + at, first);
    memcpy((uint8_t *)scratch + first, ring->data, size - first);
    return scratch;
}

bool ring_drain(struct ring *ring, record_handler handle, void *context) {
    uint64_t scratch[RING_RECORD_MAX / sizeof(uint64_t)];
    uint64_t head = ring_head(ring);
    uint64_t tail = ring->tail;
    uint64_t position = tail;

    for (const struct perf_event_header *record;
         (record = ring_record(ring, position, head, scratch)); position += record->size)
        handle(record, context);
    ring_release(ring, head);
    return position == head && !ring_may_have_overflowed(ring, tail, RING_SMALL_RECORD_MAX);
}
