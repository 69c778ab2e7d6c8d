/* A layout and the content of a ring that wraps, through the merge and the record decoders. */
#include "lib/base/buffer.h"
#include "lib/perf/merge.h"
#include "tests/fuzz/fuzz.h"

#define RING_BYTES 4096

static volatile uint64_t sink;

static void touch(const void *bytes, size_t size) {
    if (bytes && size)
        sink += ((const uint8_t *)bytes)[0] + ((const uint8_t *)bytes)[size - 1];
}

/* Decodes a copy of just the record's size, so that a read beyond it is seen. */
static void decode(void *layout, const struct merged *merged) {
    size_t size = merged->header->size;
    CLEANUP(freep) struct perf_event_header *header = memcpy(malloc(size), merged->header, size);
    struct record_sample sample;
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
    CLEANUP(streams_deinit) struct streams streams = {.strays = 1};
    CLEANUP(merge_deinit) struct merge merge = {0};
    struct cursor in = cursor_over(data, size);
    struct perf_event_mmap_page page = {0};
    uint64_t words[6], limit;

    cursor_copy(&in, words, sizeof(words));

    struct stream stream = {.layout = {words[0], words[1], words[2], words[3], words[4] & 1}};
    struct lane lane = {.ring = {.page = &page, .data = memory, .size = RING_BYTES}};

    page.data_head = page.data_tail = lane.ring.tail = words[5] % RING_BYTES / 8 * 8;
    for (size_t i = 0; i < MIN(in.left, RING_BYTES) / 8 * 8; i++)
        memory[page.data_head++ % RING_BYTES] = in.at[i];

    REQUIRE(array_push(&streams.list, stream) == 0);
    REQUIRE(merge_init(&merge, &lane, 1, &streams, 1) == 0);
    merge_begin(&merge);
    for (int round = 0; merge_scan(&merge, &limit); round++) {
        REQUIRE(round <= RING_BYTES / 8);
        merge_deliver(&merge, limit, decode, &stream.layout);
    }
    REQUIRE(page.data_tail == page.data_head);
    array_deinit(&lane.ahead);
    return 0;
}
