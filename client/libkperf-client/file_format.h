/* The layout of a profile file, as docs/formats.md specifies it, for its reader and its writer. */
#pragma once

#include "lib/profile/model.h"
#include "proto/schema.h"

#define FILE_MAGIC "\x89KPERF\r\n"
#define FILE_MAGIC_BYTES 8
#define FILE_VERSION 1

/* The reader's limits, besides those of a batch. The writer stays well within them. */
#define SECTION_BYTES_MAX (16 * MIB) /* stored, and inflated */
#define DESCRIPTION_CONTAINERS_MAX 65536
#define GENERATION_BYTES_MAX GIB /* of memory for strings, frames, stacks and tasks */
#define FILE_STACK_DEPTH_MAX 65536

enum section_type {
    SECTION_DESCRIPTION = 1, /* a struct kperf_recording in JSON; the last one holds */
    SECTION_SAMPLES,         /* a generation as a varint, and a batch */
    SECTION_END,
};

/* A reader that does not know such a type refuses the file. It skips any other. */
#define SECTION_REQUIRED UINT32_C(0x80000000)

/* Both are stored little-endian. */
struct file_header {
    char magic[FILE_MAGIC_BYTES];
    uint32_t version;
};

struct section_header {
    uint32_t type;
    uint32_t size;
    uint32_t inflated_size; /* 0 if the payload is not compressed */
    uint32_t payload_crc;
    uint32_t header_crc;
};

/* A header's CRC goes on from that of the one before, so that no section can be lost or moved. */
uint32_t section_header_crc(const struct section_header *stored, uint32_t previous);
/* Converts a header to or from its stored byte order. */
struct section_header section_header_swap(struct section_header header);
uint32_t section_payload_crc(const void *bytes, size_t size);

void file_header_write(struct buffer *out);
/* `chain` is 0 before the first section, and is updated. Failure shows in `out`. */
void section_write(struct buffer *out, uint32_t *chain, uint32_t type, const struct buffer *payload,
                   bool deflated);

extern const struct schema recording_schema;

/* Widens first_time and last_time to a sample. */
static inline void recording_cover(struct kperf_recording *recording,
                                   const struct kperf_sample *sample) {
    uint64_t end = sample->time + (sample_kind_is_wait(sample->kind) ? sample->period : 0);

    recording->first_time = MIN(recording->first_time ?: UINT64_MAX, sample->time);
    recording->last_time = MAX(recording->last_time, end);
}
