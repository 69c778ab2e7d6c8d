/* An SPE stream must give the same records whether it comes whole or in pieces. */
#include "lib/perf/spe_decoder.h"
#include "tests/fuzz/fuzz.h"

static bool records_match(const struct spe_record *a, const struct spe_record *b) {
    return a->pc == b->pc && a->target == b->target && a->virtual_address == b->virtual_address &&
           a->physical_address == b->physical_address && a->events == b->events &&
           a->timestamp == b->timestamp && a->total_latency == b->total_latency &&
           a->context == b->context && a->op_class == b->op_class && a->subclass == b->subclass &&
           a->source == b->source;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct spe_decoder whole = {0}, pieces = {0};
    struct cursor all = cursor_over(data, size);
    struct spe_record a, b;
    size_t piece = 1 + size % 13;

    for (size_t at = 0; at < size; at += piece) {
        struct cursor some = cursor_over(data + at, MIN(piece, size - at));

        while (spe_decoder_record(&pieces, &some, &a))
            REQUIRE(spe_decoder_record(&whole, &all, &b) && records_match(&a, &b));
        REQUIRE(some.left == 0);
    }
    REQUIRE(!spe_decoder_record(&whole, &all, &b));
    REQUIRE(whole.bad_packets == pieces.bad_packets);
    return 0;
}
