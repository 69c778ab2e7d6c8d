/*
 * A profile file, through the reader, the filters and a format. The first varint makes the choices.
 * The rest is the file, or else its sections, which are given their checksums here.
 */
#include "lib/base/file.h"
#include "client/kperfctl/formats/report.h"
#include "client/kperfctl/profile/recordings.h"
#include "client/libkperf-client/file_format.h"
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>

/* A few bytes can hold a run of many samples, and walking it shows nothing new. */
#define SAMPLES_MAX 300

enum file_choice {
    CHOICE_FORMAT = 0x0f,
    CHOICE_FILTERED = 0x10,
    CHOICE_DEFLATED = 0x20,
    CHOICE_AS_IT_IS = 0x40,
    CHOICE_BY_TIME = 0x80,
};

static void make_file(struct cursor in, uint64_t choice, struct buffer *file) {
    uint32_t chain = 0;

    if (choice & CHOICE_AS_IT_IS) {
        buffer_append(file, in.at, in.left);
        return;
    }
    file_header_write(file);
    while (in.left) {
        uint32_t type = (uint32_t)cursor_varint(&in);
        struct cursor bytes = cursor_section(&in);
        struct buffer payload = {.data = (uint8_t *)bytes.at, .size = bytes.left};

        section_write(file, &chain, type, &payload, choice & CHOICE_DEFLATED);
    }
}

static void write_report(struct recordings *recordings, uint64_t choice, struct error *error) {
    static const struct format *const formats[] = {
        &format_text,       &format_json,  &format_jsonl, &format_folded, &format_csv,
        &format_flamegraph, &format_pprof, &format_trace, &format_script, &format_kperf,
    };
    const struct kperf_recording *recording = recordings_describe(recordings);
    CLEANUP(output_deinit) struct output out = OUTPUT_IN_MEMORY;
    CLEANUP(report_deinit) struct report report = REPORT_INIT;
    const struct kperf_sample *sample;

    report_set_format(&report, formats[(choice & CHOICE_FORMAT) % COUNT_OF(formats)], &out, error);
    report.info = recording->session;
    report.host = recording->host;
    report.command = recording->command;
    report.subject = recording->subject;
    report.sort = (struct sort_order){.keys = KEY_FUNCTION};
    if (choice & CHOICE_BY_TIME)
        report.sort = (struct sort_order){KEY_TIME | KEY_LINE, .split.slice_ns = 3600 * NS_PER_S};

    int r = report_begin(&report);

    for (int i = 0; r == 0 && i < SAMPLES_MAX && (r = recordings_next(recordings, &sample)) > 0;
         i++)
        r = report_sample(&report, sample);
    if (r == 0)
        (void)!report_end(&report);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct filter_options none,
        some = {.since = "02:30Z", .until = "-1ms", .hide = "^main", .comm = "e"};
    CLEANUP(recordings_freep) struct recordings *recordings = NULL;
    CLEANUP(buffer_deinit) struct buffer file = {0};
    CLEANUP(closep) int fd = memfd_create("profile", MFD_CLOEXEC);
    struct cursor in = cursor_over(data, size);
    uint64_t choice = cursor_varint(&in);
    struct error error = {0};
    char name[32], *path = name;

    REQUIRE(fd >= 0 && fd < 32); /* none has leaked */
    make_file(in, choice, &file);
    REQUIRE(file_write_all(fd, file.data, file.size) == 0);
    snprintf(name, sizeof(name), "/proc/self/fd/%d", fd);

    int r =
        recordings_open(&path, 1, choice & CHOICE_FILTERED ? &some : &none, &recordings, &error);

    if (r == 0)
        write_report(recordings, choice, &error);
    else
        REQUIRE(r == -ENOMEM || (*error.cause && *error.remedy));
    return 0;
}
