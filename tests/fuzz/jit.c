/* A JIT map must give the same names whether it comes whole or in pieces. */
#include "daemon/symbolizer/runtime/jit_map.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CLEANUP(jit_map_deinit) struct jit_map whole = {0};
    CLEANUP(jit_map_deinit) struct jit_map pieces = {0};
    size_t piece = 1 + size % 61;

    REQUIRE(jit_map_feed(&whole, data, size) == 0);
    for (size_t at = 0; at < size; at += piece)
        REQUIRE(jit_map_feed(&pieces, data + at, MIN(piece, size - at)) == 0);
    REQUIRE(whole.entries.count == pieces.entries.count);

    ARRAY_FOREACH (entry, &whole.entries) {
        uint64_t last = entry->start + entry->size - 1;
        struct symbol a, b;
        uint32_t number = jit_map_find(&whole, last, &a);

        /* It is this entry, or a later one that overlaps it. */
        REQUIRE(number > (uint32_t)(entry - whole.entries.items));
        REQUIRE(last - a.start < a.size);
        REQUIRE(jit_map_find(&pieces, last, &b) == number && strcmp(a.name, b.name) == 0);
    }
    return 0;
}
