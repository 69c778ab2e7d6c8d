/*
 * Lays a function's samples over its binary and its source, as they are on this machine. The
 * profile names those files, and may come from anyone, so only regular files are read.
 */
#include "client/kperfctl/annotate/annotation.h"
#include "client/kperfctl/output/text.h"
#include "lib/base/file.h"
#include "lib/profile/wall_clock.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#define SOURCE_BYTES_MAX (64 * MIB)
#define FUNCTION_BYTES_MAX (16 * MIB)
#define TAB_COLUMNS 8
#define LINE_GAP_MAX 12 /* at most so many lines with no code are shown between two with */
#define UTF8_BOM "\xef\xbb\xbf"
#define FILE_OFFSET " (File Offset: "
#define REMEDY_BINARY "Give the one that was recorded with --binary."

struct code_reader {
    struct annotator *annotator;
    struct annotation *annotation;
    uint64_t built_by; /* by the wall clock; a source that is newer may not be what was compiled */
};

static uint64_t modified_at(const struct stat *status) {
    return (uint64_t)status->st_mtim.tv_sec * NS_PER_S + (uint64_t)status->st_mtim.tv_nsec;
}

static int warn_of_binutils(struct annotator *annotator, int r) {
    if (r == -ENOMEM)
        return r;
    warnings_add(&annotator->warnings, "noBinutils",
                 "There are no instructions, as objdump or readelf could not be run: %s. Install "
                 "the package binutils.",
                 strerror(-r));
    return 0;
}

/* 1 if the file is the one that was recorded, as far as can be known. */
static int check_binary(struct code_reader *reader, const char *path) {
    struct annotator *annotator = reader->annotator;
    const char *recorded = profile_string(annotator->profile, reader->annotation->frame->build_id);
    const char *found = NULL;
    struct stat status;

    errno = EINVAL;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || access(path, R_OK) < 0) {
        warnings_add(&annotator->warnings, "noBinary",
                     "There are no instructions, as %.250s cannot be read: %s. " REMEDY_BINARY,
                     path, errno == EINVAL ? "it is not a regular file" : strerror(errno));
        return 0;
    }

    int r = binutils_build_id(path, &annotator->arena, &found);

    if (r < 0)
        return warn_of_binutils(annotator, r);
    if (strcmp(recorded ?: "", found ?: "") != 0) {
        warnings_add(
            &annotator->warnings, "binaryChanged",
            "%.200s is not the binary that was recorded, so its instructions are left out: "
            "its build id is %.64s, not %.64s. " REMEDY_BINARY,
            path, found ?: "missing", recorded ?: "missing");
        return 0;
    }
    if (!recorded && !annotator->binary && modified_at(&status) > reader->built_by) {
        warnings_add(&annotator->warnings, "binaryChanged",
                     "%.250s has no build id, and has been written since the recording, so its "
                     "instructions are left out. " REMEDY_BINARY,
                     path);
        return 0;
    }
    if (!recorded)
        warnings_add(&annotator->warnings, "noBuildId",
                     "%.250s has no build id, so it may not be the binary that was recorded. Link "
                     "it with -Wl,--build-id.",
                     path);
    reader->built_by = MIN(reader->built_by, modified_at(&status));
    return 1;
}

static int disassemble(struct code_reader *reader, instruction_list *instructions) {
    struct annotator *annotator = reader->annotator;
    const struct frame *frame = reader->annotation->frame;
    const char *module = profile_string(annotator->profile, frame->module);
    const char *path = annotator->binary ?: module;

    if (frame->kind != KPERF_FRAME_USER || *module == '[' || !frame->symbol_size) {
        warnings_add(&annotator->warnings, "noCode", "There are no instructions for %.200s, as %s.",
                     profile_string(annotator->profile, frame->name),
                     frame->kind == KPERF_FRAME_USER && *module != '['
                         ? "no symbol says where it begins and ends"
                     : frame->kind == KPERF_FRAME_KERNEL && !frame->offset && !frame->file_address
                         ? "it is the kernel's. Its sampled addresses need the right 'addresses'"
                         : "its code is in no file that was mapped");
        return 0;
    }

    int r = check_binary(reader, path);

    if (r <= 0)
        return r;
    r = binutils_disassemble(path, frame->symbol_start,
                             frame->symbol_start + MIN(frame->symbol_size, FUNCTION_BYTES_MAX),
                             &annotator->arena, instructions);
    if (r < 0)
        return warn_of_binutils(annotator, r);
    if (!instructions->count)
        warnings_add(
            &annotator->warnings, "noCode",
            "objdump finds no instructions in %.250s. Give --binary the program and not its "
            "debug file, on a machine of the kind that ran it.",
            path);
    return 0;
}

/* With spaces for tabs, and up to `end`. NULL if out of memory. */
static const char *copy_line(struct arena *arena, const char *text, const char *end) {
    CLEANUP(buffer_deinit) struct buffer line = {0};

    while (end > text && strchr(" \t\r", end[-1]))
        end--;
    for (; text < end; text++) {
        if (*text == '\t')
            text_pad(&line, TAB_COLUMNS - line.size % TAB_COLUMNS);
        else
            buffer_byte(&line, (uint8_t)*text);
    }
    return line.failed ? NULL : arena_strdup(arena, buffer_cstring(&line) ?: "");
}

/*
 * A jump within the function is named by its offset alone: objdump would repeat a long name, or in
 * a stripped file give that of some earlier function.
 */
static const char *instruction_text(struct code_reader *reader, const char *text) {
    struct arena *arena = &reader->annotator->arena;
    const struct frame *frame = reader->annotation->frame;
    const char *end = strstr(text, FILE_OFFSET) ?: text + strlen(text);
    const char *label = strstr(text, " <"), *target = label;

    while (target && target > text && isxdigit((unsigned char)target[-1]))
        target--;

    uint64_t offset = target == label ? 0 : strtoull(target, NULL, 16) - frame->symbol_start;

    if (!offset || offset >= frame->symbol_size)
        return copy_line(arena, text, end);
    text = copy_line(arena, text, label);
    return text ? arena_printf(arena, "%s <+%#" PRIx64 ">", text, offset) : NULL;
}

static int add_instruction(struct code_reader *reader,
                           const struct listed_instruction *instruction) {
    struct code_row row = {
        .address = instruction->address,
        .source = instruction->caller.file ? instruction->caller : instruction->source,
        .inlined = instruction->inlined,
        .text = instruction_text(reader, instruction->text),
    };

    return row.text ? array_push(&reader->annotation->instructions, row) : -ENOMEM;
}

static bool enters_kernel(const char *instruction) {
    static const char *const names[] = {"syscall", "sysenter", "svc", "ecall"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strncmp(instruction, names[i], strlen(names[i])) == 0)
            return true;
    return false;
}

/* A call and a system call leave the address after them; a fault or an interrupt, its own. */
static struct code_row *instruction_of(const code_row_list *rows, const struct frame *frame,
                                       const struct sampled_site *site) {
    uint64_t address = site->address - (site->state == SITE_IN_CALL);
    size_t after = address_upper_bound(rows->items, rows->count, sizeof(*rows->items), address);

    if (!after || address - frame->symbol_start >= MIN(frame->symbol_size + 1, FUNCTION_BYTES_MAX))
        return NULL;
    if (site->state == SITE_IN_KERNEL && after > 1 && enters_kernel(rows->items[after - 2].text))
        after--;
    return &rows->items[after - 1];
}

static int compare_addresses(const void *left, const void *right) {
    const struct code_row *a = left, *b = right;

    return descending(b->address, a->address);
}

static int compare_lines(const void *left, const void *right) {
    const struct code_row *a = left, *b = right;

    return strcmp(a->source.file ?: "", b->source.file ?: "")
               ?: descending(b->source.line, a->source.line);
}

static void merge_rows(code_row_list *rows, int (*compare)(const void *, const void *)) {
    size_t kept = 0;

    array_sort(rows, compare);
    ARRAY_FOREACH (row, rows) {
        struct code_row *last = kept ? &rows->items[kept - 1] : NULL;

        if (last && compare(last, row) == 0) {
            sample_sum_add(&last->cost.self, row->cost.self);
            sample_sum_add(&last->cost.callees, row->cost.callees);
        } else {
            rows->items[kept++] = *row;
        }
    }
    rows->count = kept;
}

/* A site that has no instruction gets a row of its own, so that no sample is left out. */
static int charge_sites(struct annotation *annotation) {
    code_row_list *rows = &annotation->instructions;
    size_t disassembled = rows->count;

    ARRAY_FOREACH (site, &annotation->sites) {
        code_row_list known = {rows->items, disassembled, disassembled};
        struct code_row *row = instruction_of(&known, annotation->frame, site)
                                   ?: array_add(rows, (struct code_row){.address = site->address,
                                                                        .source = site->source});

        if (!row)
            return -ENOMEM;
        if (!row->source.file)
            row->source = site->source;
        sample_sum_add(site->state == SITE_RUNNING ? &row->cost.self : &row->cost.callees,
                       site->amount);
    }
    ARRAY_FOREACH (row, rows)
        if (array_push(&annotation->lines,
                       (struct code_row){.source = row->source, .cost = row->cost}) < 0)
            return -ENOMEM;
    merge_rows(rows, compare_addresses);
    merge_rows(&annotation->lines, compare_lines);
    if (rows->count == 1 && !rows->items[0].address)
        rows->count = 0;
    return 0;
}

static int open_regular(int folder, const char *path, struct stat *status) {
    if (fstatat(folder, path, status, 0) < 0)
        return negative_errno();
    if (!S_ISREG(status->st_mode))
        return -EINVAL;

    int fd = openat(folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    return fd < 0 ? negative_errno() : fd;
}

/* Under --source-dir, the longest end of the path that names a file. */
static int open_source(const char *source_dir, const char *path, struct stat *status) {
    CLEANUP(closep) int folder = source_dir ? open(source_dir, O_PATH | O_CLOEXEC) : -1;

    for (const char *at = path; folder >= 0 && *at; at += strcspn(at, "/")) {
        at += strspn(at, "/");

        int fd = open_regular(folder, at, status);

        if (fd >= 0)
            return fd;
    }
    return open_regular(AT_FDCWD, path, status);
}

/* Leaves `text` empty if there is none. */
static int read_source(struct code_reader *reader, const char *path, struct buffer *text) {
    struct annotator *annotator = reader->annotator;
    struct stat status = {0};
    CLEANUP(closep) int fd = open_source(annotator->source_dir, path, &status);
    int r = fd < 0 ? fd : file_read_all(fd, SOURCE_BYTES_MAX, text);

    if (r < 0) {
        text->size = 0;
        warnings_add(&annotator->warnings, "noSource",
                     "%.300s cannot be read: %s. Say where the sources are with --source-dir.",
                     path, r == -EINVAL ? "it is not a regular file" : strerror(-r));
    } else if (modified_at(&status) > reader->built_by) {
        warnings_add(
            &annotator->warnings, "sourceChanged",
            "%.300s has been written since the program was built, so it may not be the "
            "source that was recorded. The line numbers are right, but the text may not be.",
            path_leaf(path));
    }
    return r == -ENOMEM ? r : 0;
}

/* `rows` are one file's, in order. Appends them with their text, and the lines between them. */
static int add_file_lines(struct code_reader *reader, const struct code_row *rows, size_t count,
                          code_row_list *lines) {
    CLEANUP(buffer_deinit) struct buffer text = {0};
    const char *path = rows->source.file;
    size_t done = 0;

    if (path && read_source(reader, path, &text) < 0)
        return -ENOMEM;

    const char *at = text.size ? (const char *)text.data : "", *end = at + text.size;

    at += strncmp(at, UTF8_BOM, strlen(UTF8_BOM)) == 0 ? strlen(UTF8_BOM) : 0;
    for (uint32_t line = 1; done < count && at < end; line++) {
        const char *stop = memchr(at, '\n', (size_t)(end - at)) ?: end;
        struct code_row row = {.source = {path, line}};
        bool between = done && rows[done].source.line - rows[done - 1].source.line <= LINE_GAP_MAX;

        if (!rows[done].source.line && array_push(lines, rows[done++]) < 0)
            return -ENOMEM;

        bool has_code = done < count && rows[done].source.line == line;

        row = has_code ? rows[done++] : row;
        if ((has_code || between) &&
            (!(row.text = copy_line(&reader->annotator->arena, at, stop)) ||
             array_push(lines, row) < 0))
            return -ENOMEM;
        at = stop + (stop < end);
    }
    if (text.size && done < count)
        warnings_add(&reader->annotator->warnings, "sourceChanged",
                     "%.300s has no line %u, so it is not the source that was recorded.",
                     path_leaf(path), rows[done].source.line);
    for (; done < count; done++)
        if (code_cost_total(rows[done].cost).weight && array_push(lines, rows[done]) < 0)
            return -ENOMEM;
    return 0;
}

static int add_source_text(struct code_reader *reader) {
    CLEANUP(array_cleanup) code_row_list bare = reader->annotation->lines;
    code_row_list *lines = &reader->annotation->lines;

    *lines = (code_row_list){0};
    if (bare.count == 1 && !bare.items[0].source.file) {
        warnings_add(&reader->annotator->warnings, "noLines", "There are no source lines. %s",
                     reader->annotation->instructions.count &&
                             reader->annotation->instructions.items[0].text
                         ? "Build the program with -g, or install its debug symbols."
                         : "Record with --lines to keep them in the profile.");
        return 0;
    }
    for (size_t first = 0, next = 0; first < bare.count; first = next) {
        while (next < bare.count &&
               strcmp(bare.items[next].source.file ?: "", bare.items[first].source.file ?: "") == 0)
            next++;
        if (add_file_lines(reader, &bare.items[first], next - first, lines) < 0)
            return -ENOMEM;
    }
    return 0;
}

int annotator_read_code(struct annotator *annotator, struct annotation *annotation) {
    CLEANUP(array_cleanup) instruction_list instructions = {0};
    const struct kperf_session_info *info = annotator->profile->info;
    struct code_reader reader = {annotator, annotation, wall_time(info, info->end_time)};
    int r = disassemble(&reader, &instructions);

    for (size_t i = 0; r == 0 && i < instructions.count; i++)
        r = add_instruction(&reader, &instructions.items[i]);
    return r ?: charge_sites(annotation) ?: add_source_text(&reader);
}
