/*
 * Reads a profile file, which is untrusted. Opening walks the sections' headers and reads the last
 * description; the samples are read and checked later, a section at a time.
 */
#include "client/libkperf-client/file_format.h"
#include "client/libkperf-client/internal.h"
#include "lib/base/file.h"
#include "lib/base/utf8.h"
#include "lib/profile/batch_decoder.h"
#include "lib/profile/wall_clock.h"
#include "proto/decoder.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <json.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <zlib.h>

#define REMEDY_NOT_OURS "Name a file that 'kperfctl record -o FILE.kperf' wrote."
#define REMEDY_UPGRADE "Read it with a later release of kperfctl or libkperf-client."

struct file_position {
    uint64_t offset; /* of a section's header */
    uint32_t chain;  /* the CRC of the header before it */
};

#define FIRST_SECTION ((struct file_position){.offset = sizeof(struct file_header)})

struct file_section {
    uint64_t offset;
    struct section_header header;
};

struct kperf_file {
    struct kperf *client;
    const char *path; /* for messages */
    int fd;
    uint64_t size; /* once open, where the last whole section ends */
    struct arena arena;
    struct kperf_recording recording;

    struct file_position next;
    uint64_t batch_offset;
    struct batch_decoder *batch_decoder;
    struct buffer stored, inflated;
    int failure; /* reading goes no further */
};

PRINTF_LIKE(4, 5)
static int file_fail(const struct kperf_file *file, int r, const char *remedy, const char *problem,
                     ...) {
    char cause[512];
    int used = snprintf(cause, sizeof(cause), "%.300s ", file->path);
    va_list arguments;

    va_start(arguments, problem);
    vsnprintf(cause + used, sizeof(cause) - (size_t)used, problem, arguments);
    va_end(arguments);
    client_set_error(file->client, &(struct kperf_error){"io.kperf.BadFile", cause, remedy});
    return r;
}

static int file_fail_errno(const struct kperf_file *file, int r) {
    char text[128];

    if (r == -ENOMEM)
        return client_fail_errno(file->client, r);
    return file_fail(file, r, "Check its name, and that you may read it.", "cannot be read: %s.",
                     r == -ENODATA ? "it has become shorter" : strerror_r(-r, text, sizeof(text)));
}

static int file_damaged(const struct kperf_file *file, uint64_t offset, const char *problem) {
    char remedy[160];

    snprintf(remedy, sizeof(remedy),
             "Copy it again, as binary data. 'head -c %" PRIu64
             " FILE > part.kperf' keeps what comes before the damage.",
             offset);
    return file_fail(file, -EBADMSG,
                     offset > FIRST_SECTION.offset ? remedy : "Copy it again, as binary data.",
                     "is damaged at byte %" PRIu64 ": %s.", offset, problem);
}

static int file_too_short(const struct kperf_file *file) {
    return file_fail(file, -ENODATA, "Copy it again, or record again.",
                     "is empty, or ends before its first sample.");
}

static int file_check_header(const struct kperf_file *file) {
    struct file_header header = {0};
    size_t size = MIN(file->size, sizeof(header));
    int r = file_pread_all(file->fd, &header, size, 0);

    if (r < 0)
        return file_fail_errno(file, r);
    if (memcmp(header.magic, "PERFILE2", FILE_MAGIC_BYTES) == 0)
        return file_fail(file, -ENOEXEC, "Read it with 'perf report'.", "is a perf.data file.");
    if (memcmp(header.magic, "\x1f\x8b", 2) == 0)
        return file_fail(file, -ENOEXEC, "Unpack it with gunzip, or give a pprof profile to pprof.",
                         "is a gzip file.");
    if (memcmp(header.magic, FILE_MAGIC, MIN(size, FILE_MAGIC_BYTES)) != 0)
        return memmem(header.magic, FILE_MAGIC_BYTES, "KPERF", strlen("KPERF"))
                   ? file_damaged(file, 0, "it was converted as if it were text")
                   : file_fail(file, -ENOEXEC, REMEDY_NOT_OURS, "is not a kperf profile.");
    if (size < sizeof(header))
        return file_too_short(file);
    if (le32toh(header.version) != FILE_VERSION)
        return file_fail(file, -ENOTSUP, REMEDY_UPGRADE, "has version %u of the format, not %d.",
                         le32toh(header.version), FILE_VERSION);
    return 0;
}

/* 1 with the section at `at`, which moves past it; 0 if no whole section is there. */
static int file_step(const struct kperf_file *file, struct file_position *at,
                     struct file_section *section) {
    struct section_header stored;

    if (file->size - at->offset < sizeof(stored))
        return 0;

    int r = file_pread_all(file->fd, &stored, sizeof(stored), at->offset);

    if (r < 0)
        return file_fail_errno(file, r);
    /* What a file system may leave of a file's last blocks after a power cut. */
    if (memcmp(&stored, &(struct section_header){0}, sizeof(stored)) == 0)
        return 0;

    struct section_header header = section_header_swap(stored);

    if (header.header_crc != section_header_crc(&stored, at->chain))
        return file_damaged(file, at->offset, "a section's header fails its checksum");
    if (MAX(header.size, header.inflated_size) > SECTION_BYTES_MAX)
        return file_damaged(file, at->offset, "a section is larger than 16 MiB");
    if (file->size - at->offset - sizeof(stored) < header.size)
        return 0;
    *section = (struct file_section){at->offset, header};
    *at = (struct file_position){at->offset + sizeof(stored) + header.size, header.header_crc};
    return 1;
}

/* The payload lasts until the next call. */
static int file_load(struct kperf_file *file, const struct file_section *section,
                     struct cursor *payload) {
    const struct section_header *header = &section->header;
    uint8_t *stored = buffer_reserve(&file->stored, header->size);
    uint8_t *inflated = buffer_reserve(&file->inflated, header->inflated_size);
    uLongf size = header->inflated_size;

    if (!stored || !inflated)
        return file_fail_errno(file, -ENOMEM);

    int r = file_pread_all(file->fd, stored, header->size, section->offset + sizeof(*header));

    if (r < 0)
        return file_fail_errno(file, r);
    if (section_payload_crc(stored, header->size) != header->payload_crc)
        return file_damaged(file, section->offset, "a section fails its checksum");
    r = size ? uncompress(inflated, &size, stored, header->size) : Z_OK;
    if (r == Z_MEM_ERROR)
        return file_fail_errno(file, -ENOMEM);
    if (r != Z_OK || size != header->inflated_size)
        return file_damaged(file, section->offset, "a section cannot be inflated");
    *payload = size ? cursor_over(inflated, size) : cursor_over(stored, header->size);
    return 0;
}

/* What every user of a recording relies on. */
static bool recording_is_sound(const struct kperf_recording *recording) {
    const struct kperf_session_info *info = recording->session;

    if (info->kind == KPERF_KIND_COUNTING || !info->summary || !info->event_count ||
        !info->clock_count || info->start_time > info->end_time)
        return false;
    for (size_t i = 1; i < info->clock_count; i++)
        if (info->clocks[i]->time < info->clocks[i - 1]->time)
            return false;
    for (size_t i = 0; recording->rows && i < recording->rows->count; i++)
        if (recording->rows->counts[i]->event_index >= info->event_count)
            return false;
    return true;
}

static int file_read_description(struct kperf_file *file, const struct file_section *section) {
    struct parsed_message parsed = {0};
    struct decode_ctx ctx = {.arena = &file->arena};
    struct cursor text = {0};
    int r = file_load(file, section, &text);

    if (r < 0)
        return r;
    r = decoder_parse(file->client->decoder, (const char *)text.at, text.left,
                      DESCRIPTION_CONTAINERS_MAX, &parsed);
    if (r == 0)
        r = schema_decode(&ctx, &recording_schema, parsed.root, &file->recording);
    json_object_put(parsed.root);
    if (r == -ENOMEM)
        return file_fail_errno(file, r);
    if (r < 0 || !recording_is_sound(&file->recording))
        return file_damaged(file, section->offset, "its description is malformed");
    return 0;
}

static int file_scan(struct kperf_file *file) {
    struct file_position at = FIRST_SECTION;
    struct file_section section = {0}, description = {0};
    int r = 0;

    while (section.header.type != SECTION_END && (r = file_step(file, &at, &section)) > 0) {
        if (section.header.type & SECTION_REQUIRED)
            return file_fail(file, -ENOTSUP, REMEDY_UPGRADE,
                             "has a section of the unknown type %#x.", section.header.type);
        if (section.header.type == SECTION_DESCRIPTION)
            description = section;
    }
    if (r < 0)
        return r;

    bool whole = section.header.type == SECTION_END;

    if (whole && at.offset != file->size)
        return file_damaged(file, at.offset, "more follows its end");
    if (!description.offset)
        return file_too_short(file);
    file->size = at.offset;
    r = file_read_description(file, &description);
    file->recording.whole = whole;
    return r;
}

static int file_rewind(struct kperf_file *file) {
    const struct kperf_session_info *info = file->recording.session;

    file->next = FIRST_SECTION;
    batch_decoder_free(TAKE_PTR(file->batch_decoder));
    if (batch_decoder_new(info->events, info->event_count, &file->batch_decoder) < 0)
        return file_fail_errno(file, -ENOMEM);
    return 0;
}

static int file_bad_batch(const struct kperf_file *file, int r) {
    return r == -ENOMEM ? file_fail_errno(file, r)
                        : file_damaged(file, file->batch_offset, "its samples are malformed");
}

/* 1 with another batch, or 0 at the end. Other sections are read too, for their checksums. */
static int file_next_batch(struct kperf_file *file) {
    struct file_section section = {0};
    struct cursor payload = {0};

    while (section.header.type != SECTION_SAMPLES) {
        int r = file_step(file, &file->next, &section);

        if (r == 0 && file->next.offset != file->size)
            return file_damaged(file, file->next.offset, "it has changed since it was opened");
        if (r <= 0)
            return r;
        r = file_load(file, &section, &payload);
        if (r < 0)
            return r;
    }
    file->batch_offset = section.offset;

    uint64_t generation = cursor_varint(&payload);
    int r = payload.failed || generation > UINT32_MAX
                ? -EBADMSG
                : batch_decoder_load(file->batch_decoder, (uint32_t)generation, payload);

    if (r < 0)
        return file_bad_batch(file, r);
    if (batch_decoder_footprint(file->batch_decoder) > GENERATION_BYTES_MAX)
        return file_damaged(file, section.offset, "its names and stacks take more than 1 GiB");
    return 1;
}

int kperf_file_next(struct kperf_file *file, const struct kperf_sample **sample) {
    while (!file->failure) {
        const struct kperf_sample *next;
        int r = batch_decoder_next(file->batch_decoder, &next);

        if (r > 0 && (!next->stack || next->stack->depth <= FILE_STACK_DEPTH_MAX)) {
            *sample = next;
            return 1;
        }
        r = r ? file_bad_batch(file, r) : file_next_batch(file);
        if (r == 0)
            return 0;
        file->failure = MIN(r, 0);
    }
    return file->failure;
}

static int file_warn_cut_short(struct kperf_file *file, struct kperf_session_info *info) {
    struct kperf_warning *warning = arena_alloc(&file->arena, 1, sizeof(*warning));
    const struct kperf_warning **list =
        arena_alloc(&file->arena, info->warning_count + 1, sizeof(const struct kperf_warning *));
    const char *message = arena_printf(
        &file->arena,
        "%.200s is cut short, or still being written. This is its first part; losses, warnings and "
        "the other totals are those of up to 10 s before the cut.",
        file->path);

    if (!warning || !list || !message)
        return file_fail_errno(file, -ENOMEM);
    *warning = (struct kperf_warning){"fileCutShort", message};
    list[0] = warning;
    for (size_t i = 0; i < info->warning_count; i++)
        list[i + 1] = info->warnings[i];
    info->warnings = list;
    info->warning_count++;
    return 0;
}

/* The description of a file that is cut short predates its last samples, so they are counted. */
static int file_complete_description(struct kperf_file *file) {
    struct kperf_recording *recording = &file->recording;
    struct kperf_session_info *info = (struct kperf_session_info *)recording->session;
    struct kperf_summary *summary = (struct kperf_summary *)info->summary;
    const struct kperf_sample *sample = NULL;
    int r;

    summary->samples = summary->switches = 0;
    recording->first_time = recording->last_time = 0;
    while ((r = kperf_file_next(file, &sample)) > 0) {
        *(sample_kind_is_switch(sample->kind) ? &summary->switches : &summary->samples) +=
            sample->count;
        recording_cover(recording, sample);
    }
    if (r < 0)
        return r;
    if (info->state == KPERF_STATE_RUNNING && recording->last_time > info->end_time) {
        info->elapsed_ns += recording->last_time - info->end_time;
        info->end_time = recording->last_time;
    }
    if (info->state == KPERF_STATE_RUNNING)
        info->state = KPERF_STATE_STOPPED;
    r = file_warn_cut_short(file, info);
    return r < 0 ? r : file_rewind(file);
}

void kperf_file_free(struct kperf_file *file) {
    if (!file)
        return;
    closep(&file->fd);
    batch_decoder_free(file->batch_decoder);
    buffer_deinit(&file->stored);
    buffer_deinit(&file->inflated);
    arena_deinit(&file->arena);
    free(file);
}

DEFINE_CLEANUP(struct kperf_file, kperf_file_free)

static int file_open_path(struct kperf_file *file, const char *path) {
    struct stat status;

    /* Without O_NONBLOCK, a FIFO would wait for a writer. */
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (file->fd < 0 || fstat(file->fd, &status) < 0)
        return file_fail_errno(file, negative_errno());
    if (!S_ISREG(status.st_mode))
        return file_fail(file, -EINVAL, "Save the profile to a file, and name that.",
                         "is not a regular file.");
    file->size = (uint64_t)status.st_size;
    return file_check_header(file);
}

int kperf_file_open(struct kperf *client, const char *path, struct kperf_file **file) {
    CLEANUP(kperf_file_freep) struct kperf_file *made = malloc(sizeof(*made));

    if (!made)
        return client_fail_errno(client, -ENOMEM);
    *made = (struct kperf_file){.client = client, .fd = -1};
    made->path = utf8_copy(&made->arena, path, strlen(path));
    if (!made->path)
        return client_fail_errno(client, -ENOMEM);

    int r = file_open_path(made, path);

    if (r < 0)
        return r;
    r = file_scan(made);
    if (r < 0)
        return r;
    r = file_rewind(made);
    if (r < 0)
        return r;
    r = made->recording.whole ? 0 : file_complete_description(made);
    if (r < 0)
        return r;
    *file = TAKE_PTR(made);
    return 0;
}

const struct kperf_recording *kperf_file_recording(const struct kperf_file *file) {
    return &file->recording;
}

uint64_t kperf_wall_time(const struct kperf_session_info *info, uint64_t time) {
    return wall_time(info, time);
}
