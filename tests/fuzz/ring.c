/* A layout and the content of a ring that wraps, through the ordering and the record decoders. */
#include "lib/base/buffer.h"
#include "lib/perf/ordered_events.h"
#include "tests/fuzz/fuzz.h"

#define RING_BYTES 4096

static volatile uint64_t sink;

static void touch(const void *bytes, size_t size) {
    if (bytes && size)
        sink += ((const uint8_t *)bytes)[0] + ((const uint8_t *)bytes)[size - 1];
}

/* Decodes a copy of just the record's size, so that a read beyond it is seen. */
static void decode(void *layout, const struct ordered_event *event) {
    size_t size = event->header->size;
    CLEANUP(freep) struct perf_event_header *header = memcpy(malloc(size), event->header, size);
    struct perf_sample sample;
    struct record_sideband sideband;

    if (header->type != PERF_RECORD_SAMPLE) {
        if (record_decode_sideband(layout, header, &sideband) == 0 && sideband.text)
            sink += strlen(sideband.text);
    } else if (record_decode_sample(layout, header, &sample) == 0) {
        touch(sample.chain, sample.chain_length * sizeof(*sample.chain));
        touch(sample.raw, sample.raw_size);
        touch(sample.branches, sample.branch_count * sizeof(*sample.branches));
        touch(sample.registers, sample.register_count * sizeof(*sample.registers));
        touch(sample.stack, sample.stack_size);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CLEANUP(freep) uint8_t *memory = calloc(1, RING_BYTES);
    CLEANUP(id_map_deinit) struct id_map id_map = {.fallback = 1};
    CLEANUP(ordered_events_deinit) struct ordered_events ordered = {0};
    struct cursor in = cursor_over(data, size);
    struct perf_event_mmap_page page = {0};
    uint64_t words[6], limit;

    cursor_copy(&in, words, sizeof(words));

    struct evsel evsel = {
        .layout = {words[0], words[1], words[2], words[3], words[4] & 1, words[4] & 2}};
    struct ring ring = {.page = &page, .data = memory, .size = RING_BYTES};

    page.data_head = page.data_tail = ring.tail = words[5] % RING_BYTES / 8 * 8;
    for (size_t i = 0; i < MIN(in.left, RING_BYTES) / 8 * 8; i++)
        memory[page.data_head++ % RING_BYTES] = in.at[i];

    REQUIRE(array_push(&id_map.list, evsel) == 0);
    REQUIRE(ordered_events_init(&ordered, &id_map, 1) == 0);
    REQUIRE(ordered_events_add_ring(&ordered, &ring, 0, 0) == 0);
    ordered_events_begin(&ordered);
    for (int round = 0; ordered_events_scan(&ordered, &limit); round++) {
        REQUIRE(round <= RING_BYTES / 8);
        ordered_events_deliver(&ordered, limit, decode, &evsel.layout);
    }
    REQUIRE(page.data_tail == page.data_head);
    return 0;
}
