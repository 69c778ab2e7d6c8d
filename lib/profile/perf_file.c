#include "lib/profile/perf_file.h"

#include "lib/base/compat.h"
#include "lib/base/utf8.h"

#include <sys/mman.h>
#include <sys/utsname.h>

#define MAGIC UINT64_C(0x32454c4946524550) /* "PERFILE2" */
#define ATTR_BYTES PERF_ATTR_SIZE_VER5     /* old enough for every perf in use */
#define NAME_BYTES_MAX 4000
#define MISC_BUILD_ID_SIZE (1U << 15)

enum perf_file_feature {
    FEATURE_BUILD_IDS = 2,
    FEATURE_ARCHITECTURE = 6,
    FEATURE_EVENT_NAMES = 12,
    FEATURE_BRANCHES = 15,
};

size_t perf_record_begin(struct buffer *out, uint32_t type, uint16_t misc) {
    struct perf_event_header header = {.type = type, .misc = misc};
    size_t start = out->size;

    buffer_append(out, &header, sizeof(header));
    return start;
}

/* perf prints names as they are, so they are made safe here. Pads from `start` to 8 bytes. */
static void put_name(struct buffer *out, size_t start, const char *name) {
    size_t before = out->size;

    text_safe(out, name);
    out->size = MIN(out->size, before + NAME_BYTES_MAX);
    do
        buffer_byte(out, 0);
    while ((out->size - start) % 8 && !out->failed);
}

void perf_record_end(struct buffer *out, size_t start, const char *name) {
    if (name)
        put_name(out, start, name);

    uint16_t size = (uint16_t)(out->size - start);

    if (!out->failed)
        memcpy(out->data + start + offsetof(struct perf_event_header, size), &size, sizeof(size));
}

/* Returns the number of bytes; 0 for NULL, or for a build id that perf cannot hold. */
static uint8_t perf_build_id(const char *hex, uint8_t bytes[PERF_FILE_BUILD_ID_MAX]) {
    size_t size = hex ? strlen(hex) / 2 : 0;

    memset(bytes, 0, PERF_FILE_BUILD_ID_MAX);
    if (size > PERF_FILE_BUILD_ID_MAX)
        return 0;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)strtoul((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    return (uint8_t)size;
}

size_t perf_comm_begin(struct buffer *out, int32_t pid, int32_t tid, const char *comm) {
    size_t record = perf_record_begin(out, PERF_RECORD_COMM, 0);

    perf_u32(out, (uint32_t)pid);
    perf_u32(out, (uint32_t)tid);
    put_name(out, record, comm);
    return record;
}

size_t perf_mmap_begin(struct buffer *out, int32_t pid, const struct perf_mapping *mapping) {
    uint8_t identity[4 + PERF_FILE_BUILD_ID_MAX] = {0};

    identity[0] = perf_build_id(mapping->build_id, identity + 4);

    size_t record = perf_record_begin(out, PERF_RECORD_MMAP2,
                                      PERF_RECORD_MISC_USER |
                                          (identity[0] ? PERF_RECORD_MISC_MMAP_BUILD_ID : 0));

    perf_u32(out, (uint32_t)pid);
    perf_u32(out, (uint32_t)pid);
    perf_u64(out, mapping->start);
    perf_u64(out, mapping->length);
    perf_u64(out, mapping->offset);
    buffer_append(out, identity, sizeof(identity));
    perf_u32(out, PROT_READ | PROT_EXEC);
    perf_u32(out, MAP_PRIVATE);
    put_name(out, record, mapping->path);
    return record;
}

static void put_attr(struct buffer *out, const struct perf_file *file, size_t index) {
    const struct kperf_event_info *event = file->events[index];
    /* For a tracepoint or an SPE unit, perf would want data that only the kernel can give. */
    bool plain = event->type < PERF_TYPE_MAX && event->type != PERF_TYPE_TRACEPOINT;
    struct perf_event_attr attr = {
        .type = plain ? event->type : PERF_TYPE_RAW,
        .size = ATTR_BYTES,
        .config = event->config,
        .sample_period = event->frequency ?: event->period,
        .freq = event->frequency > 0,
        .sample_type = file->sample_type,
        .sample_id_all = file->sample_id_all,
        .branch_sample_type = PERF_SAMPLE_BRANCH_ANY,
    };

    buffer_append(out, &attr, ATTR_BYTES);
}

void perf_file_deinit(struct perf_file *file) {
    buffer_deinit(&file->build_ids);
}

void perf_file_begin(struct perf_file *file, struct buffer *out) {
    struct perf_file_header blank = {0};
    size_t start = out->size;

    buffer_append(out, &blank, sizeof(blank));
    for (size_t i = 0; i < file->event_count; i++)
        perf_u64(out, i + 1);
    file->attrs_at = out->size - start;
    for (size_t i = 0; i < file->event_count; i++) {
        put_attr(out, file, i);
        perf_u64(out, sizeof(blank) + i * sizeof(uint64_t));
        perf_u64(out, sizeof(uint64_t));
    }
    file->records_at = out->size - start;
}

static void put_string(struct buffer *out, const char *text) {
    CLEANUP(buffer_deinit) struct buffer padded = {0};

    put_name(&padded, 0, text);
    perf_u32(out, (uint32_t)padded.size);
    buffer_append(out, padded.data, padded.size);
    out->failed |= padded.failed;
}

void perf_file_add_build_id(struct perf_file *file, const char *hex, const char *path) {
    struct buffer *out = &file->build_ids;
    uint8_t field[PERF_FILE_BUILD_ID_MAX + 4] = {0};

    field[PERF_FILE_BUILD_ID_MAX] = perf_build_id(hex, field);
    if (!field[PERF_FILE_BUILD_ID_MAX])
        return;

    size_t start = perf_record_begin(out, 0, PERF_RECORD_MISC_USER | MISC_BUILD_ID_SIZE);

    perf_u32(out, UINT32_MAX); /* the host, and no guest */
    buffer_append(out, field, sizeof(field));
    perf_record_end(out, start, path);
}

static void put_event_names(struct buffer *out, const struct perf_file *file) {
    perf_u32(out, (uint32_t)file->event_count);
    perf_u32(out, ATTR_BYTES);
    for (size_t i = 0; i < file->event_count; i++) {
        put_attr(out, file, i);
        perf_u32(out, 1);
        put_string(out, file->events[i]->name);
        perf_u64(out, i + 1);
    }
}

/* An index of the sections follows the records, and the sections follow it. */
struct perf_file_header perf_file_end(const struct perf_file *file, struct buffer *out,
                                      uint64_t position) {
    static const enum perf_file_feature features[] = {FEATURE_BUILD_IDS, FEATURE_ARCHITECTURE,
                                                      FEATURE_EVENT_NAMES, FEATURE_BRANCHES};
    CLEANUP(buffer_deinit) struct buffer sections = {0};
    size_t count = COUNT_OF(features) - !file->has_branches;
    uint64_t sections_at = position + count * sizeof(struct perf_file_section);
    struct utsname host = {0};
    struct perf_file_header header = {
        .magic = MAGIC,
        .size = sizeof(header),
        .attr_size = ATTR_BYTES + sizeof(struct perf_file_section),
        .attrs = {file->attrs_at, file->records_at - file->attrs_at},
        .records = {file->records_at, position - file->records_at},
    };

    uname(&host);
    for (size_t i = 0; i < count; i++) {
        size_t start = sections.size;

        if (features[i] == FEATURE_BUILD_IDS)
            buffer_append(&sections, file->build_ids.data, file->build_ids.size);
        else if (features[i] == FEATURE_ARCHITECTURE)
            put_string(&sections, host.machine);
        else if (features[i] == FEATURE_EVENT_NAMES)
            put_event_names(&sections, file);
        perf_u64(out, sections_at + start);
        perf_u64(out, sections.size - start);
        header.features[0] |= UINT64_C(1) << features[i];
    }
    buffer_append(out, sections.data, sections.size);
    out->failed |= sections.failed || file->build_ids.failed;
    return header;
}
