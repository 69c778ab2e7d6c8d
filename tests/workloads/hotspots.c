/*
 * hotspots ROUNDS
 *
 * checksum() has a costly line, a cheap one, and one that calls inlined code. Comments name them.
 */
#include <stdint.h>
#include <stdlib.h>

#if defined(__clang__)
#define OWN_FRAME __attribute__((noinline))
#else
#define OWN_FRAME __attribute__((noipa))
#endif

static volatile uint64_t divisor = 7, sink;

static inline __attribute__((always_inline)) uint64_t divide(uint64_t value) {
    for (int i = 0; i < 300; i++)
        value = ~value / divisor;
    return value;
}

static inline __attribute__((always_inline)) uint64_t scramble(uint64_t value) {
    return divide(value) + 1;
}

static OWN_FRAME uint64_t finish(uint64_t value) {
    volatile uint64_t on_the_stack = value;

    return divide(on_the_stack);
}

static OWN_FRAME void checksum(long rounds) {
    for (uint64_t value = 1; rounds > 0; rounds--) {
        value = scramble(value); /* inlined */
        for (int i = 0; i < 100; i++)
            value = ~value / divisor; /* own */
        sink = finish(value);         /* call */
    }
}

int main(int argc, char **argv) {
    checksum(argc > 1 ? strtol(argv[1], NULL, 10) : 0);
    return EXIT_SUCCESS;
}
