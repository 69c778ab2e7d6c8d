#include "client/kperfctl/formats/perf_file.h"

#include "client/kperfctl/output/text.h"
#include "lib/base/file.h"

#include <fcntl.h>
#include <sys/utsname.h>

#define MAGIC UINT64_C(0x32454c4946524550) /* "PERFILE2" */
#define ATTR_BYTES PERF_ATTR_SIZE_VER5     /* old enough for every perf in use */
#define NAME_BYTES_MAX 4000
#define MISC_BUILD_ID_SIZE (1U << 15)

struct perf_file_section {
    uint64_t offset, size;
};

struct perf_file_header {
    uint64_t magic, size, attr_size;
    struct perf_file_section attrs, records, unused;
    uint64_t features[4];
};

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

uint8_t perf_build_id(const char *hex, uint8_t bytes[PERF_FILE_BUILD_ID_MAX]) {
    size_t size = hex ? strlen(hex) / 2 : 0;

    memset(bytes, 0, PERF_FILE_BUILD_ID_MAX);
    if (size > PERF_FILE_BUILD_ID_MAX)
        return 0;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)strtoul((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    return (uint8_t)size;
}

static void put_attr(struct buffer *out, const struct kperf_session_info *info, size_t index) {
    const struct kperf_event_info *event = info->events[index];
    /* For a tracepoint or an SPE unit, perf would want data that only the kernel can give. */
    bool plain = event->type < PERF_TYPE_MAX && event->type != PERF_TYPE_TRACEPOINT;
    struct perf_event_attr attr = {
        .type = plain ? event->type : PERF_TYPE_RAW,
        .size = ATTR_BYTES,
        .config = event->config,
        .sample_period = event->frequency ?: event->period,
        .freq = event->frequency > 0,
        .sample_type = PERF_FILE_SAMPLE_TYPE | (info->call_graph ? PERF_SAMPLE_CALLCHAIN : 0),
        .branch_sample_type = PERF_SAMPLE_BRANCH_ANY,
    };

    buffer_append(out, &attr, ATTR_BYTES);
}

int perf_file_begin(struct perf_file *file, struct report *report) {
    const struct kperf_session_info *info = report->info;
    struct buffer *out = &report->out->buffer;
    struct perf_file_header blank = {0};

    if (lseek(report->out->fd, 0, SEEK_CUR) != 0 || (fcntl(report->out->fd, F_GETFL) & O_APPEND))
        return error_set(report->error, ERROR_INVALID_ARGUMENT, "Name a file with -o.",
                         "The format perf needs a file of its own, which %s is not.",
                         report->out->name);
    buffer_append(out, &blank, sizeof(blank));
    for (size_t i = 0; i < info->event_count; i++)
        perf_u64(out, i + 1);
    file->attrs_at = output_position(report->out);
    for (size_t i = 0; i < info->event_count; i++) {
        put_attr(out, info, i);
        perf_u64(out, sizeof(blank) + i * sizeof(uint64_t));
        perf_u64(out, sizeof(uint64_t));
    }
    file->records_at = output_position(report->out);
    return 0;
}

static void put_string(struct buffer *out, const char *text) {
    CLEANUP(buffer_deinit) struct buffer padded = {0};

    put_name(&padded, 0, text);
    perf_u32(out, (uint32_t)padded.size);
    buffer_append(out, padded.data, padded.size);
    out->failed |= padded.failed;
}

static void put_build_ids(struct buffer *out, const struct profile *profile,
                          const struct intern *layout) {
    for (uint32_t id = 1; id <= layout->entries.count; id++) {
        const struct layout_module *module = layout_module(layout, id);
        uint8_t field[PERF_FILE_BUILD_ID_MAX + 4] = {0};

        field[PERF_FILE_BUILD_ID_MAX] =
            perf_build_id(profile_string(profile, module->build_id), field);
        if (!field[PERF_FILE_BUILD_ID_MAX])
            continue;

        size_t start = perf_record_begin(out, 0, PERF_RECORD_MISC_USER | MISC_BUILD_ID_SIZE);

        perf_u32(out, UINT32_MAX); /* the host, and no guest */
        buffer_append(out, field, sizeof(field));
        perf_record_end(out, start, profile_string(profile, module->path));
    }
}

static void put_event_names(struct buffer *out, const struct kperf_session_info *info) {
    perf_u32(out, (uint32_t)info->event_count);
    perf_u32(out, ATTR_BYTES);
    for (size_t i = 0; i < info->event_count; i++) {
        put_attr(out, info, i);
        perf_u32(out, 1);
        put_string(out, info->events[i]->name);
        perf_u64(out, i + 1);
    }
}

/* An index of the sections follows the records, and the sections follow it. */
static uint64_t put_features(struct perf_file *file, struct report *report,
                             const struct intern *layout) {
    static const enum perf_file_feature features[] = {FEATURE_BUILD_IDS, FEATURE_ARCHITECTURE,
                                                      FEATURE_EVENT_NAMES, FEATURE_BRANCHES};
    CLEANUP(buffer_deinit) struct buffer sections = {0};
    struct buffer *out = &report->out->buffer;
    size_t count = COUNT_OF(features) - !file->has_branches;
    uint64_t sections_at = output_position(report->out) + count * sizeof(struct perf_file_section),
             bits = 0;
    struct utsname host = {0};

    uname(&host);
    for (size_t i = 0; i < count; i++) {
        size_t start = sections.size;

        if (features[i] == FEATURE_BUILD_IDS)
            put_build_ids(&sections, &report->profile, layout);
        else if (features[i] == FEATURE_ARCHITECTURE)
            put_string(&sections, host.machine);
        else if (features[i] == FEATURE_EVENT_NAMES)
            put_event_names(&sections, report->info);
        perf_u64(out, sections_at + start);
        perf_u64(out, sections.size - start);
        bits |= UINT64_C(1) << features[i];
    }
    buffer_append(out, sections.data, sections.size);
    out->failed |= sections.failed;
    return bits;
}

int perf_file_end(struct perf_file *file, struct report *report, const struct intern *layout) {
    struct output *out = report->out;
    struct perf_file_header header = {
        .magic = MAGIC,
        .size = sizeof(header),
        .attr_size = ATTR_BYTES + sizeof(struct perf_file_section),
        .attrs = {file->attrs_at, file->records_at - file->attrs_at},
        .records = {file->records_at, output_position(out) - file->records_at},
    };

    header.features[0] = put_features(file, report, layout);

    int r = output_flush(out, report->error);

    if (r < 0)
        return r;
    out->failure = file_pwrite_all(out->fd, &header, sizeof(header), 0);
    return 0;
}
