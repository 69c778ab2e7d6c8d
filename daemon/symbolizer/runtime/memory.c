#include "daemon/symbolizer/runtime/memory.h"

#include <string.h>

void memory_forget(struct target_memory *memory) {
    memset(memory->starts, 0, sizeof(memory->starts));
}

static bool memory_may_read(const struct target_memory *memory, uint64_t address) {
    return is_user_address(address) && memory->reads_left && !memory->gone;
}

static bool memory_pread(struct target_memory *memory, uint64_t address, void *out, size_t size) {
    ssize_t got = pread(memory->fd, out, size, (off_t)address);

    memory->reads_left--;
    /* An address that is not mapped gives EIO. */
    memory->gone = got == 0;
    return got == (ssize_t)size;
}

static const uint8_t *memory_block(struct target_memory *memory, uint64_t start) {
    size_t slot = start / MEMORY_BLOCK_BYTES % MEMORY_BLOCKS;

    if (!start || memory->starts[slot] != start) {
        if (!memory_may_read(memory, start))
            return NULL;
        memory->readable[slot] =
            memory_pread(memory, start, memory->blocks[slot], MEMORY_BLOCK_BYTES);
        memory->starts[slot] = start;
    }
    return memory->readable[slot] ? memory->blocks[slot] : NULL;
}

bool memory_read_once(struct target_memory *memory, uint64_t address, void *out, size_t size) {
    if (memory_may_read(memory, address) && memory_pread(memory, address, out, size))
        return true;
    memset(out, 0, size);
    return false;
}

bool memory_read(struct target_memory *memory, uint64_t address, void *out, size_t size) {
    for (size_t done = 0; done < size;) {
        size_t offset = (address + done) % MEMORY_BLOCK_BYTES;
        size_t part = MIN(size - done, MEMORY_BLOCK_BYTES - offset);
        const uint8_t *block = memory_block(memory, address + done - offset);

        if (!block) {
            memset(out, 0, size);
            return false;
        }
        memcpy((uint8_t *)out + done, block + offset, part);
        done += part;
    }
    return true;
}

uint64_t memory_number(struct target_memory *memory, uint64_t address, size_t size) {
    uint64_t number = 0; /* all three architectures are little-endian */

    memory_read(memory, address, &number, size);
    return number;
}

const char *memory_string(struct target_memory *memory, uint64_t address, char *out, size_t size) {
    for (size_t i = 0; i < size && memory_read(memory, address + i, &out[i], 1); i++)
        if (!out[i])
            return out;
    *out = 0;
    return out;
}
