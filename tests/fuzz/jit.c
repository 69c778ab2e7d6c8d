/* A JIT map or a jitdump must give the same names whether it comes whole or in pieces. */
#include "daemon/ipc/symbolizer_protocol.h"
#include "daemon/symbolizer/runtime/jit_dump.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CLEANUP(jit_map_deinit) struct jit_map whole = {0};
    CLEANUP(jit_map_deinit) struct jit_map pieces = {0};
    size_t piece = 1 + size % 61;
    bool is_dump =
        size >= strlen(JIT_DUMP_MAGIC) && memcmp(data, JIT_DUMP_MAGIC, strlen(JIT_DUMP_MAGIC)) == 0;
    typeof(jit_map_feed) *feed = is_dump ? jit_dump_feed : jit_map_feed;
    int r = feed(&whole, data, size), in_pieces = 0;

    for (size_t at = 0; at < size && !in_pieces; at += piece)
        in_pieces = feed(&pieces, data + at, MIN(piece, size - at));
    REQUIRE(r == in_pieces && (r == 0 || (is_dump && r == -EBADMSG)));
    REQUIRE(whole.entries.count == pieces.entries.count);

    ARRAY_FOREACH (entry, &whole.entries) {
        uint64_t last = entry->start + entry->size - 1;
        struct symbol a, b;
        uint32_t number = jit_map_find(&whole, last, &a);

        /* It is this entry, or a later one that overlaps it. */
        REQUIRE(number > (uint32_t)(entry - whole.entries.items));
        REQUIRE(last - a.start < a.size);
        REQUIRE(jit_map_find(&pieces, last, &b) == number && strcmp(a.name, b.name) == 0);

        const struct jit_line *line = jit_map_line(&whole, number, last);

        REQUIRE(!line || strlen((const char *)whole.names.data + line->file) < JIT_LINE_MAX);
    }
    return 0;
}
