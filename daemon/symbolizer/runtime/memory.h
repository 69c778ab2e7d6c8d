/*
 * Reads of a target's memory, through an fd of /proc/PID/mem. The target runs meanwhile, and may be
 * hostile: what cannot be read comes back as zeros, and the number of reads is bounded.
 */
#pragma once

#include "lib/base/macro.h"

#define MEMORY_BLOCK_BYTES 4096
#define MEMORY_BLOCKS 64

struct target_memory {
    int fd;
    bool gone;           /* the process has exited or called exec */
    unsigned reads_left; /* system calls; the caller refills this */
    uint64_t starts[MEMORY_BLOCKS];
    bool readable[MEMORY_BLOCKS];
    uint8_t blocks[MEMORY_BLOCKS][MEMORY_BLOCK_BYTES];
};

/* Drops the blocks that have been read, so that the next reads see the present. */
void memory_forget(struct target_memory *memory);
/* False, and zeros, if any of it cannot be read. */
bool memory_read(struct target_memory *memory, uint64_t address, void *out, size_t size);
/* The same for a few bytes whose neighbours are of no use: it copies no more, and keeps none. */
bool memory_read_once(struct target_memory *memory, uint64_t address, void *out, size_t size);
/* An unsigned number of 1 to 8 bytes. */
uint64_t memory_number(struct target_memory *memory, uint64_t address, size_t size);
/* A string that ends in a NUL. "" if it does not fit. Returns `out`. */
const char *memory_string(struct target_memory *memory, uint64_t address, char *out, size_t size);

static inline uint64_t memory_word(struct target_memory *memory, uint64_t address) {
    return memory_number(memory, address, sizeof(uint64_t));
}

static inline int32_t memory_int(struct target_memory *memory, uint64_t address) {
    return (int32_t)memory_number(memory, address, sizeof(int32_t));
}

static inline bool is_user_address(uint64_t address) {
    return address >= 16 * MEMORY_BLOCK_BYTES && address >> 56 == 0;
}
