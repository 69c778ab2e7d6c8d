/*
 * pprof's profile.proto, gzipped. A message's fields may come in any order, so each sample and
 * location is compressed as soon as it is made. The profile's ids serve as pprof's: a frame is a
 * location, and a string keeps its number.
 */
#include "client/kperfctl/formats/report.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/profile/address_layout.h"

#define ZLIB_CONST
#include <zlib.h>

#define CHUNK (32 * KIB)
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)

/* Field numbers. */
enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE,
    PROFILE_MAPPING,
    PROFILE_LOCATION,
    PROFILE_FUNCTION,
    PROFILE_STRING,
    PROFILE_TIME = 9,
    PROFILE_DURATION,
    PROFILE_PERIOD_TYPE,
    PROFILE_PERIOD,
    PROFILE_COMMENT,
    PROFILE_DEFAULT_TYPE
};
enum {
    SAMPLE_LOCATIONS = 1,
    SAMPLE_VALUES,
    SAMPLE_LABEL
};
enum {
    MAPPING_ID = 1,
    MAPPING_START,
    MAPPING_LIMIT,
    MAPPING_FILE = 5,
    MAPPING_BUILD_ID,
    MAPPING_HAS_FUNCTIONS,
    MAPPING_HAS_FILES,
    MAPPING_HAS_LINES,
    MAPPING_HAS_INLINES
};
enum {
    LOCATION_ID = 1,
    LOCATION_MAPPING,
    LOCATION_ADDRESS,
    LOCATION_LINE
};
enum {
    FUNCTION_ID = 1,
    FUNCTION_NAME,
    FUNCTION_SYMBOL,
    FUNCTION_FILE,
    FUNCTION_START_LINE
};

struct pprof {
    struct report *report;
    struct profile *profile;
    struct intern layout;
    struct intern functions; /* a function in pprof has one source file */
    struct buffer plain;     /* not yet compressed */
    struct buffer message, part;
    z_stream zlib;
    bool has_lines;
};

static void pprof_deinit(struct pprof *pprof) {
    intern_deinit(&pprof->layout);
    intern_deinit(&pprof->functions);
    buffer_deinit(&pprof->plain);
    buffer_deinit(&pprof->message);
    buffer_deinit(&pprof->part);
    deflateEnd(&pprof->zlib);
}

static void put_number(struct buffer *out, unsigned field, uint64_t value) {
    if (value) {
        buffer_varint(out, field << 3);
        buffer_varint(out, value);
    }
}

/* Moves `content` into a field. */
static void put_bytes(struct buffer *out, unsigned field, struct buffer *content) {
    buffer_varint(out, field << 3 | 2);
    buffer_varint(out, content->size);
    buffer_append(out, content->data, content->size);
    out->failed |= content->failed;
    buffer_clear(content);
}

/* ValueType, Label and Line all begin with two numbers. */
static void put_pair(struct pprof *pprof, struct buffer *out, unsigned field, uint64_t first,
                     uint64_t second) {
    put_number(&pprof->part, 1, first);
    put_number(&pprof->part, 2, second);
    put_bytes(out, field, &pprof->part);
}

static void pprof_compress(struct pprof *pprof, int flush) {
    struct output *out = pprof->report->out;

    pprof->zlib.next_in = pprof->plain.data;
    pprof->zlib.avail_in = (uInt)pprof->plain.size;
    out->buffer.failed |= pprof->plain.failed;
    do {
        if (!(pprof->zlib.next_out = buffer_reserve(&out->buffer, CHUNK)))
            break;
        pprof->zlib.avail_out = CHUNK;
        deflate(&pprof->zlib, flush);
        out->buffer.size += CHUNK - pprof->zlib.avail_out;
        output_spill(out);
    } while (!pprof->zlib.avail_out);
    buffer_clear(&pprof->plain);
}

static void pprof_emit(struct pprof *pprof, unsigned field) {
    put_bytes(&pprof->plain, field, &pprof->message);
    if (pprof->plain.size >= CHUNK)
        pprof_compress(pprof, Z_NO_FLUSH);
}

static uint32_t pprof_string(struct pprof *pprof, const char *text) {
    uint32_t id = text ? intern_add(&pprof->profile->strings, text, strlen(text)) : 0;

    pprof->plain.failed |= !id;
    return id;
}

/* With no samples at all, the first event still gives the profile its types. */
static bool has_columns(const struct profile *profile, const struct profile_series *series) {
    return series->total.samples || (!profile->samples && series == profile->series.items);
}

/* Each event has two values in a sample. Alone, it has the names that Go's profiles have. */
static void write_types(struct pprof *pprof) {
    bool alone = profile_series_in_use(pprof->profile) <= 1, first = true;

    ARRAY_FOREACH (series, &pprof->profile->series) {
        CLEANUP(buffer_deinit) struct buffer samples = {0};

        if (!has_columns(pprof->profile, series))
            continue;

        uint32_t type = pprof_string(pprof, !alone || !series->timed ? series->name
                                            : series->off_cpu        ? "wall"
                                                                     : "cpu");
        uint32_t unit = pprof_string(pprof, series->timed ? "nanoseconds" : "count");

        buffer_printf(&samples, "%s%ssamples", alone ? "" : series->name, alone ? "" : "_");
        put_pair(pprof, &pprof->plain, PROFILE_SAMPLE_TYPE,
                 pprof_string(pprof, buffer_cstring(&samples)), pprof_string(pprof, "count"));
        put_pair(pprof, &pprof->plain, PROFILE_SAMPLE_TYPE, type, unit);
        if (first) {
            put_pair(pprof, &pprof->plain, PROFILE_PERIOD_TYPE, type, unit);
            put_number(&pprof->plain, PROFILE_PERIOD,
                       series->total.weight / MAX(series->total.samples, 1));
            put_number(&pprof->plain, PROFILE_DEFAULT_TYPE, type);
        }
        first = false;
    }
}

static void write_sample(struct pprof *pprof, const struct profile_entry *entry) {
    static const char *const activities[] = {"running", "blocked", "preempted"};
    const struct profile *profile = pprof->profile;
    const struct sample_context *context = profile_context(profile, entry->context);
    const struct profile_series *own = &profile->series.items[context->series];
    bool inlined = false;

    for (uint32_t node = entry->node; node; node = profile_node(profile, node)->caller) {
        uint32_t frame = profile_node(profile, node)->frame;

        /* A location lists the functions that it was inlined into. */
        if (!inlined)
            buffer_varint(&pprof->part, frame);
        inlined = profile_frame(profile, frame)->inlined_in;
    }
    put_bytes(&pprof->message, SAMPLE_LOCATIONS, &pprof->part);
    ARRAY_FOREACH (series, &profile->series) {
        if (has_columns(profile, series)) {
            buffer_varint(&pprof->part, series == own ? entry->amount.samples : 0);
            buffer_varint(&pprof->part, series == own ? entry->amount.weight : 0);
        }
    }
    put_bytes(&pprof->message, SAMPLE_VALUES, &pprof->part);
    put_pair(pprof, &pprof->message, SAMPLE_LABEL, pprof_string(pprof, "comm"), context->comm);
    if (context->cgroup)
        put_pair(pprof, &pprof->message, SAMPLE_LABEL, pprof_string(pprof, "cgroup"),
                 context->cgroup);
    if (own->off_cpu)
        put_pair(pprof, &pprof->message, SAMPLE_LABEL, pprof_string(pprof, "state"),
                 pprof_string(pprof, activities[context->activity]));
    pprof_emit(pprof, PROFILE_SAMPLE);
}

static uint32_t write_function(struct pprof *pprof, const struct frame *frame) {
    uint32_t key[] = {frame->name, frame->module, frame->kind, frame->file};
    size_t known = pprof->functions.entries.count;
    uint32_t id = intern_add(&pprof->functions, key, sizeof(key));

    pprof->plain.failed |= !id;
    if (id > known) {
        put_number(&pprof->part, FUNCTION_ID, id);
        put_number(&pprof->part, FUNCTION_NAME, frame->name);
        put_number(&pprof->part, FUNCTION_SYMBOL, frame->symbol ?: frame->name);
        put_number(&pprof->part, FUNCTION_FILE, frame->file);
        put_number(&pprof->part, FUNCTION_START_LINE, frame->first_line);
        put_bytes(&pprof->plain, PROFILE_FUNCTION, &pprof->part);
    }
    return id;
}

static void write_location(struct pprof *pprof, uint32_t id) {
    const struct frame *frame = profile_frame(pprof->profile, id);
    uint32_t module = layout_add(&pprof->layout, frame);

    pprof->plain.failed |= !module;
    pprof->has_lines |= frame->line > 0;
    put_number(&pprof->message, LOCATION_ID, id);
    put_number(&pprof->message, LOCATION_MAPPING, module);
    put_number(&pprof->message, LOCATION_ADDRESS, module_address(module, frame->offset));
    for (; id; id = frame->inlined_in) {
        frame = profile_frame(pprof->profile, id);
        put_pair(pprof, &pprof->message, LOCATION_LINE, write_function(pprof, frame), frame->line);
    }
    pprof_emit(pprof, PROFILE_LOCATION);
}

/* pprof takes the first mapping for the program, so libraries come in a second round. */
static void write_mappings(struct pprof *pprof, bool programs) {
    for (uint32_t id = 1; id <= pprof->layout.entries.count; id++) {
        const struct layout_module *module = layout_module(&pprof->layout, id);
        const char *path = profile_string(pprof->profile, module->path);

        if (programs != (path[0] == '/' && !strstr(path_leaf(path), ".so")))
            continue;
        put_number(&pprof->message, MAPPING_ID, id);
        put_number(&pprof->message, MAPPING_START, module_address(id, 0));
        put_number(&pprof->message, MAPPING_LIMIT, module_address(id, 0) + MODULE_SPAN);
        put_number(&pprof->message, MAPPING_FILE, module->path);
        put_number(&pprof->message, MAPPING_BUILD_ID, module->build_id);
        put_number(&pprof->message, MAPPING_HAS_FUNCTIONS, true);
        put_number(&pprof->message, MAPPING_HAS_FILES, pprof->has_lines);
        put_number(&pprof->message, MAPPING_HAS_LINES, pprof->has_lines);
        put_number(&pprof->message, MAPPING_HAS_INLINES, pprof->has_lines);
        pprof_emit(pprof, PROFILE_MAPPING);
    }
}

static void write_trailer(struct pprof *pprof) {
    put_number(&pprof->plain, PROFILE_TIME, report_started_at(pprof->report));
    put_number(&pprof->plain, PROFILE_DURATION, pprof->report->info->elapsed_ns);
    ARRAY_FOREACH (warning, &pprof->report->warnings.list)
        put_number(&pprof->plain, PROFILE_COMMENT, pprof_string(pprof, warning->message));
    /* pprof prints names as they are, on a terminal too. */
    for (uint32_t id = 0; id <= pprof->profile->strings.entries.count; id++) {
        text_safe(&pprof->message, profile_string(pprof->profile, id) ?: "");
        pprof_emit(pprof, PROFILE_STRING);
    }
}

static int pprof_end(struct report *report) {
    CLEANUP(pprof_deinit) struct pprof pprof = {.report = report, .profile = &report->profile};

    if (deflateInit2(&pprof.zlib, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS, MAX_MEM_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        return -ENOMEM;
    write_types(&pprof);
    ARRAY_FOREACH (entry, &report->profile.entries)
        write_sample(&pprof, entry);
    for (uint32_t frame = 1; frame <= report->profile.frames.entries.count; frame++)
        write_location(&pprof, frame);
    write_mappings(&pprof, true);
    write_mappings(&pprof, false);
    write_trailer(&pprof);
    pprof_compress(&pprof, Z_FINISH);
    return 0;
}

const struct format format_pprof = {
    .name = "pprof",
    .extensions = ".pb.gz .pprof .pprof.gz ",
    .flags = FORMAT_BINARY | FORMAT_PROFILE,
    .end = pprof_end,
};
