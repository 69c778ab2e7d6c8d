/*
 * replay [--seed N] FILE
 *
 * Pushes a perf.data file, or raw Arm SPE bytes, through the daemon's own ring, ordering and
 * decoding code, and prints each record and packet that comes out as a line of JSON. The rings are
 * small, so that they wrap often, and SPE data is cut at places that the seed chooses.
 */
#include "lib/base/file.h"
#include "lib/perf/ordered_events.h"
#include "lib/profile/row.h"
#include "tests/unit/fake_ring.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#define RING_BYTES (128 * KIB)
#define CUT_MAX 200

/* Records that perf itself puts in a file. */
enum {
    FILE_ATTR = 64,
    FILE_TRACING_DATA = 66,
    FILE_AUXTRACE_INFO = 70,
    FILE_AUXTRACE = 71,
    FILE_COMPRESSED = 81,
};

#define AUXTRACE_SPE 4
#define PIPE_HEADER_BYTES 16

struct replay_section {
    uint64_t offset, size;
};

struct replay_header {
    char magic[8];
    uint64_t size, attr_size;
    struct replay_section attrs, data;
};

struct replay {
    struct buffer file;
    struct id_map id_map;
    struct ring ring;
    struct ordered_events ordered;
    ARRAY(uint64_t) offsets; /* in the file, of the records in the ring */
    size_t delivered;
    bool has_spe;
    unsigned seed;
};

static void replay_deinit(struct replay *replay) {
    ordered_events_deinit(&replay->ordered);
    ring_deinit(&replay->ring);
    id_map_deinit(&replay->id_map);
    array_deinit(&replay->offsets);
    buffer_deinit(&replay->file);
}

static void check(int r, const char *what) {
    if (r < 0)
        errx(EXIT_FAILURE, "%s: %s", what, strerror(-r));
}

static void print_number(const char *key, uint64_t value) {
    printf(",\"%s\":%" PRIu64, key, value);
}

static void print_text(const char *text) {
    printf(",\"text\":\"");
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        printf(*at < ' ' || *at > '~' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    putchar('"');
}

static void print_sample(const struct perf_sample *sample) {
    printf(",\"pid\":%d,\"tid\":%d", sample->pid, sample->tid);
    print_number("time", sample->time);
    print_number("ip", sample->ip);
    print_number("period", sample->period);
    print_number("rawSize", sample->raw_size);
    print_number("stackSize", sample->stack_size);
    printf(",\"chain\":[");
    for (size_t i = 0; i < sample->chain_length; i++)
        printf("%s%" PRIu64, i ? "," : "", sample->chain[i]);
    printf("],\"branches\":[");
    for (size_t i = 0; i < sample->branch_count; i++) {
        const struct perf_branch_entry *entry = &sample->branches[i];

        printf("%s[%" PRIu64 ",%" PRIu64 ",%u,%u,%u]", i ? "," : "", (uint64_t)entry->from,
               (uint64_t)entry->to, (unsigned)entry->cycles, (unsigned)entry->mispred,
               (unsigned)entry->predicted);
    }
    putchar(']');
}

static void print_sideband(uint32_t type, const struct record_sideband *sideband) {
    printf(",\"pid\":%d,\"tid\":%d", sideband->pid, sideband->tid);
    print_number("time", sideband->time);
    if (sideband->text)
        print_text(sideband->text);
    if (type == PERF_RECORD_MMAP || type == PERF_RECORD_MMAP2)
        printf(",\"map\":[%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%u,%u,%" PRIu64 "]",
               sideband->map.start, sideband->map.length, sideband->map.offset, sideband->map.major,
               sideband->map.minor, sideband->map.inode);
    if (type == PERF_RECORD_FORK || type == PERF_RECORD_EXIT)
        printf(",\"parent\":[%d,%d]", sideband->parent.pid, sideband->parent.tid);
    if (type == PERF_RECORD_LOST || type == PERF_RECORD_LOST_SAMPLES)
        print_number("lost", sideband->lost);
}

static void replay_deliver(void *context, const struct ordered_event *record) {
    struct replay *replay = context;
    const struct evsel *evsel = id_map_find(&replay->id_map, record->header);
    uint32_t type = record->header->type;
    struct record_sideband sideband;
    struct perf_sample sample;

    printf("{\"type\":%u", type);
    print_number("offset", replay->offsets.items[replay->delivered++]);
    if (type != PERF_RECORD_SAMPLE &&
        record_decode_sideband(&evsel->layout, record->header, &sideband) >= 0)
        print_sideband(type, &sideband);
    else if (type == PERF_RECORD_SAMPLE && evsel &&
             record_decode_sample(&evsel->layout, record->header, &sample) >= 0)
        print_sample(&sample);
    else
        printf(",\"bad\":true");
    puts("}");
}

static void replay_drain(struct replay *replay) {
    uint64_t limit;

    ordered_events_begin(&replay->ordered);
    while (ordered_events_scan(&replay->ordered, &limit))
        ordered_events_deliver(&replay->ordered, limit, replay_deliver, replay);
    replay->offsets.count = replay->delivered = 0;
}

static void print_spe_record(const struct spe_record *record) {
    printf("{\"spe\":\"record\"");
    print_number("pc", record->pc);
    print_number("target", record->target);
    print_number("virtual", record->virtual_address);
    print_number("physical", record->physical_address);
    print_number("events", record->events);
    print_number("source", record->source);
    print_number("timestamp", record->timestamp);
    print_number("total", record->total_latency);
    print_number("issue", record->issue_latency);
    print_number("translation", record->translation_latency);
    print_number("context", record->context);
    print_number("operation", spe_record_operation(record));
    puts("}");
}

static void print_spe_span(struct spe_decoder *packets, struct spe_decoder *records,
                           struct cursor span) {
    static const char *const names[] = {"bad",     "padding", "end",       "timestamp", "address",
                                        "counter", "context", "operation", "events",    "source"};
    struct cursor again = span;
    struct spe_packet packet;
    struct spe_record record;

    while (spe_decoder_packet(packets, &span, &packet))
        if (packet.kind != SPE_PACKET_PADDING)
            printf("{\"spe\":\"%s\",\"end\":%" PRIu64 ",\"index\":%u,\"payload\":%" PRIu64 "}\n",
                   names[packet.kind], packets->position, packet.index, packet.payload);
    while (spe_decoder_record(records, &again, &record))
        print_spe_record(&record);
}

static void replay_spe(struct replay *replay, struct cursor in) {
    struct ring *ring = &replay->ring;
    struct spe_decoder packets = {0};
    struct spe_decoder records = {0};

    while (in.left) {
        size_t cut = 1 + (size_t)rand_r(&replay->seed) % CUT_MAX;
        size_t size = MIN(in.left, cut);
        uint64_t at = ring->page->aux_head;

        fake_ring_write_aux(ring, cursor_take(&in, size), size);
        for (struct cursor span; at != ring->page->aux_head; at += span.left) {
            span = ring_aux_span(ring, at, ring->page->aux_head);
            print_spe_span(&packets, &records, span);
        }
        ring_aux_release(ring, at);
    }
}

static struct cursor replay_section(const struct replay *replay, struct replay_section section) {
    if (section.offset > replay->file.size || section.size > replay->file.size - section.offset)
        errx(EXIT_FAILURE, "the file is cut short");
    return cursor_over(replay->file.data + section.offset, section.size);
}

static void replay_add_evsel(struct replay *replay, struct cursor attr_bytes, struct cursor ids) {
    struct perf_event_attr attr = {0};
    uint64_t id;

    cursor_copy(&attr_bytes, &attr, MIN(attr_bytes.left, sizeof(attr)));
    check(array_push(&replay->id_map.list, (struct evsel){.layout = record_layout_of(&attr)}),
          "attrs");
    for (cursor_copy(&ids, &id, 8); !ids.failed; cursor_copy(&ids, &id, 8))
        check(table_put(&replay->id_map.ids, id, replay->id_map.list.count), "ids");
}

/* Some are followed by data that their size does not count. */
static void replay_file_record(struct replay *replay, uint32_t type, struct cursor body,
                               struct cursor *in) {
    uint32_t words[2] = {0};

    memcpy(words, body.at, MIN(body.left, sizeof(words)));
    if (type == FILE_COMPRESSED)
        errx(EXIT_FAILURE, "the file is compressed: unpack it with perf inject");
    if (type == FILE_AUXTRACE_INFO)
        replay->has_spe = words[0] == AUXTRACE_SPE;
    if (type == FILE_ATTR && words[1] <= body.left) {
        struct cursor attr = cursor_over(cursor_take(&body, words[1]), words[1]);

        replay_add_evsel(replay, attr, body);
    }
    if (type == FILE_AUXTRACE || type == FILE_TRACING_DATA) {
        const uint8_t *data = cursor_take(in, words[0]);

        if (data && type == FILE_AUXTRACE && replay->has_spe)
            replay_spe(replay, cursor_over(data, words[0]));
    }
}

static void replay_records(struct replay *replay, struct cursor in) {
    while (in.left) {
        const uint8_t *record = in.at;
        struct perf_event_header header;

        cursor_copy(&in, &header, sizeof(header));

        size_t size = header.size - sizeof(header);
        struct cursor body = cursor_over(cursor_take(&in, size), size);

        if (in.failed)
            errx(EXIT_FAILURE, "the record at %#tx is cut short", record - replay->file.data);
        if (header.type >= FILE_ATTR) {
            replay_file_record(replay, header.type, body, &in);
            continue;
        }
        if (!replay->id_map.list.count || header.size % 8)
            errx(EXIT_FAILURE, "the record at %#tx is no kernel's", record - replay->file.data);
        while (!fake_ring_write(&replay->ring, record, header.size))
            replay_drain(replay);
        check(array_push(&replay->offsets, (uint64_t)(record - replay->file.data)), "offsets");
    }
    replay_drain(replay);
}

static void replay_perf_data(struct replay *replay) {
    struct replay_header header = {0};

    memcpy(&header, replay->file.data, MIN(sizeof(header), replay->file.size));
    if (header.size == PIPE_HEADER_BYTES) {
        replay_records(replay, replay_section(replay, (struct replay_section){
                                                          header.size,
                                                          replay->file.size - header.size,
                                                      }));
        return;
    }
    for (struct cursor attrs = replay_section(replay, header.attrs); attrs.left;) {
        size_t size = header.attr_size - sizeof(struct replay_section);
        struct cursor attr = cursor_over(cursor_take(&attrs, size), size);
        struct replay_section ids;

        cursor_copy(&attrs, &ids, sizeof(ids));
        if (attrs.failed)
            errx(EXIT_FAILURE, "the file's attrs are damaged");
        replay_add_evsel(replay, attr, replay_section(replay, ids));
    }
    replay_records(replay, replay_section(replay, header.data));
}

int main(int argc, char **argv) {
    CLEANUP(replay_deinit) struct replay replay = {.seed = 1};

    if (argc == 4 && strcmp(argv[1], "--seed") == 0)
        replay.seed = (unsigned)strtoul(argv[2], NULL, 0);
    else if (argc != 2)
        errx(EXIT_FAILURE, "usage: replay [--seed N] PERF.DATA|SPE-FILE");

    CLEANUP(closep) int fd = open(argv[argc - 1], O_RDONLY | O_CLOEXEC);

    check(fd < 0 ? -errno : file_read_all(fd, 16 * GIB, &replay.file), argv[argc - 1]);
    check(fake_ring_init(&replay.ring, ring_size_for(RING_BYTES), ring_size_for(1)), "ring");
    check(ordered_events_init(&replay.ordered, &replay.id_map, 0), "ordering");
    check(ordered_events_add_ring(&replay.ordered, &replay.ring, 0, 0), "ordering");
    if (replay.file.size >= PIPE_HEADER_BYTES && memcmp(replay.file.data, "PERFILE2", 8) == 0)
        replay_perf_data(&replay);
    else
        replay_spe(&replay, cursor_over(replay.file.data, replay.file.size));
    return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
