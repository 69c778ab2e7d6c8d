#include "tests/unit/fake_ring.h"

#include <sys/mman.h>

int fake_ring_init(struct ring *ring, uint64_t size, uint64_t aux_size) {
    CLEANUP(closep) int fd = memfd_create("ring", MFD_CLOEXEC);

    if (fd < 0 || ftruncate(fd, (off_t)(ring_size_for(1) + size + aux_size)) < 0)
        return negative_errno();

    int r = ring_init(ring, fd, size, NULL, NULL);

    return r < 0 || !aux_size ? r : ring_add_aux(ring, fd, aux_size, NULL);
}

static bool circle_write(uint8_t *circle, uint64_t capacity, __u64 *head, const __u64 *tail,
                         const uint8_t *bytes, size_t size) {
    uint64_t at = *head & (capacity - 1);
    size_t first = MIN(size, capacity - at);

    if (*head - __atomic_load_n(tail, __ATOMIC_ACQUIRE) + size >= capacity)
        return false;
    memcpy(circle + at, bytes, first);
    memcpy(circle, bytes + first, size - first);
    __atomic_store_n(head, *head + size, __ATOMIC_RELEASE);
    return true;
}

bool fake_ring_write(const struct ring *ring, const void *record, size_t size) {
    return circle_write(ring->data, ring->size, &ring->page->data_head, &ring->page->data_tail,
                        record, size);
}

bool fake_ring_write_aux(const struct ring *ring, const void *bytes, size_t size) {
    return circle_write((uint8_t *)ring->aux, ring->aux_size, &ring->page->aux_head,
                        &ring->page->aux_tail, bytes, size);
}

bool fake_ring_record(const struct ring *ring, uint32_t type, uint16_t misc, const uint64_t *words,
                      size_t count) {
    struct perf_event_header header = {type, misc, (uint16_t)(8 + 8 * count)};
    uint64_t record[RING_RECORD_MAX / 8];

    memcpy(record, &header, sizeof(header));
    memcpy(record + 1, words, 8 * count);
    return fake_ring_write(ring, record, header.size);
}
