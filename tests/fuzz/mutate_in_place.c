/* For formats full of offsets and lengths, which a mutation that moves bytes would only break. */
#include "tests/fuzz/fuzz.h"

#define WINDOW_BYTES 16

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    if (!size || seed % 4 == 0)
        return LLVMFuzzerMutate(data, size, max_size);

    size_t at = seed / 4 % size;
    size_t window = MIN(size - at, WINDOW_BYTES);

    LLVMFuzzerMutate(data + at, window, window);
    return size;
}
