/* What the fuzz targets share. */
#pragma once

#include "lib/base/macro.h"

#include <fcntl.h>
#include <stdio.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A property that must hold for every input. */
#define REQUIRE(condition)                                                         \
    do {                                                                           \
        if (!(condition)) {                                                        \
            fprintf(stderr, "%s:%d: false: %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                               \
        }                                                                          \
    } while (0)

/* The kernel gives out the lowest free fd, so leaked ones soon show among the first few. */
static inline unsigned count_low_fds(void) {
    unsigned count = 0;

    for (int fd = 0; fd < 64; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

/* The first byte of an input to the reply target is a method's number, or one of these. */
enum reply_input {
    INPUT_PACKED_COUNTS = 0x40, /* a payload, before base64 */
    INPUT_PACKED_BATCH,
};
