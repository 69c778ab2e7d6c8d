#include "client/libkperf-client/file_format.h"

#include "proto/interface.h"

#include <endian.h>
#include <zlib.h>

#define SUBJECT struct kperf_counts
static const struct schema_field rows_fields[] = {
    LIST("counts", counts, count, OBJECT, .schema = &count_schema),
    MEMBER("per", per, ENUM, .names = &per_names),
    MEMBER("state", state, ENUM, .names = &state_names),
    MEMBER("elapsedNs", elapsed_ns, UINT64),
};
static const struct schema rows_schema = {FIELDS(rows_fields)};
#undef SUBJECT

#define SUBJECT struct kperf_recording
static const struct schema_field recording_fields[] = {
    MEMBER("session", session, OBJECT, .schema = &session_schema),
    MEMBER("host", host, STRING),
    OPTIONAL("command", command, STRING),
    OPTIONAL("subject", subject, STRING),
    OPTIONAL("firstTime", first_time, UINT64),
    OPTIONAL("lastTime", last_time, UINT64),
    OPTIONAL("rows", rows, OBJECT, .schema = &rows_schema),
};
const struct schema recording_schema = {FIELDS(recording_fields)};
#undef SUBJECT

uint32_t section_header_crc(const struct section_header *stored, uint32_t previous) {
    return (uint32_t)crc32(previous, (const Bytef *)stored,
                           offsetof(struct section_header, header_crc));
}

struct section_header section_header_swap(struct section_header header) {
    return (struct section_header){htole32(header.type), htole32(header.size),
                                   htole32(header.inflated_size), htole32(header.payload_crc),
                                   htole32(header.header_crc)};
}

uint32_t section_payload_crc(const void *bytes, size_t size) {
    return (uint32_t)crc32_z(0, bytes, size);
}

void file_header_write(struct buffer *out) {
    uint32_t version = htole32(FILE_VERSION);

    buffer_append(out, FILE_MAGIC, FILE_MAGIC_BYTES);
    buffer_append(out, &version, sizeof(version));
}

void section_write(struct buffer *out, uint32_t *chain, uint32_t type, const struct buffer *payload,
                   bool deflated) {
    uLongf size = deflated ? compressBound(payload->size) : payload->size;
    uint8_t *start = buffer_reserve(out, sizeof(struct section_header) + size);

    out->failed |= payload->failed;
    if (out->failed)
        return;

    uint8_t *stored = start + sizeof(struct section_header);

    if (deflated)
        out->failed = compress2(stored, &size, payload->data, payload->size, Z_BEST_SPEED) != Z_OK;
    else if (size)
        memcpy(stored, payload->data, size);
    if (out->failed)
        return;

    struct section_header header = section_header_swap((struct section_header){
        .type = type,
        .size = (uint32_t)size,
        .inflated_size = deflated ? (uint32_t)payload->size : 0,
        .payload_crc = section_payload_crc(stored, size),
    });

    *chain = section_header_crc(&header, *chain);
    header.header_crc = htole32(*chain);
    memcpy(start, &header, sizeof(header));
    out->size += sizeof(header) + size;
}
