/* What the fuzz targets share. */
#pragma once

#include "lib/base/macro.h"

#include <stdio.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A property that must hold for every input. */
#define REQUIRE(condition)                                                         \
    do {                                                                           \
        if (!(condition)) {                                                        \
            fprintf(stderr, "%s:%d: false: %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                               \
        }                                                                          \
    } while (0)

/* The first byte of an input to the reply target is a method's number, or one of these. */
enum reply_input {
    INPUT_PACKED_COUNTS = 0x40, /* a payload, before base64 */
    INPUT_PACKED_BATCH,
};
