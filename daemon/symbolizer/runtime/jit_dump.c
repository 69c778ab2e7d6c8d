#include "daemon/symbolizer/runtime/jit_dump.h"

#include "lib/base/utf8.h"

#define TIMES_ARE_CYCLES 1
/* V8 pads its header with this, and moves its lines by the ELF header that perf inject adds. */
#define V8_PADDING 0xdeadbeef
#define V8_LINE_BIAS 0x40
#define SAME_FILE "\xff"

enum record_type {
    RECORD_LOAD,
    RECORD_MOVE,
    RECORD_LINES,
};

struct dump_header {
    uint32_t magic, version, size, machine, padding, pid;
    uint64_t time, flags;
};

struct dump_record {
    uint32_t type, size;
    uint64_t time;
};

struct dump_load {
    uint32_t pid, tid;
    uint64_t vma, address, size, index;
};

struct dump_move {
    uint32_t pid, tid;
    uint64_t vma, from, to, size, index;
};

struct dump_line {
    uint64_t address;
    int32_t line, column;
};

/* Cuts it to JIT_LINE_MAX. NULL if it does not end. */
static const char *take_text(struct cursor *in, char text[static JIT_LINE_MAX]) {
    size_t length = strnlen((const char *)in->at, in->left);
    const uint8_t *bytes = cursor_take(in, length + 1);

    if (!bytes)
        return NULL;
    length = MIN(length, JIT_LINE_MAX - 1);
    text[length] = 0;
    return memcpy(text, bytes, length);
}

static bool is_printable(const char *text) {
    while (*text) {
        uint32_t character = utf8_next(&text);

        if (character == UNICODE_REPLACEMENT || unicode_is_control(character))
            return false;
    }
    return true;
}

/* Lines come before their code. Node 20 writes stray bytes for their files, with NULs at times. */
static int read_lines(struct jit_map *map, struct cursor in) {
    struct jit_dump_state *dump = &map->dump;
    char text[JIT_LINE_MAX];
    uint64_t count = 0;
    uint32_t file = UINT32_MAX;

    map->lines.count = dump->pending_line;
    cursor_copy(&in, &dump->lines_of, sizeof(dump->lines_of));
    cursor_copy(&in, &count, sizeof(count));
    for (struct dump_line line; count-- && !in.failed;) {
        cursor_copy(&in, &line, sizeof(line));
        if (in.failed || !take_text(&in, text) || line.address - dump->lines_of > UINT32_MAX) {
            map->lines.count = dump->pending_line;
            break;
        }

        const char *path = is_printable(text) ? text : "[unknown]";

        if (file == UINT32_MAX ||
            (strcmp(text, SAME_FILE) != 0 && strcmp(path, (char *)map->names.data + file) != 0)) {
            file = (uint32_t)map->names.size;
            buffer_append(&map->names, path, strlen(path) + 1);
        }

        struct jit_line made = {(uint32_t)(line.address - dump->lines_of - dump->line_bias),
                                (uint32_t)MAX(line.line, 0), file};

        if (map->names.failed || array_push(&map->lines, made) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int read_load(struct jit_map *map, struct cursor in, uint64_t time) {
    struct jit_dump_state *dump = &map->dump;
    struct dump_load load = {0};
    char name[JIT_LINE_MAX];

    cursor_copy(&in, &load, sizeof(load));
    if (in.failed || !take_text(&in, name) || load.size > UINT32_MAX) {
        map->bad_lines++;
        return 0;
    }
    if (dump->lines_of != load.address)
        map->lines.count = dump->pending_line;

    struct jit_entry entry = {
        .start = load.address,
        .size = (uint32_t)load.size,
        .first_line = dump->pending_line,
        .line_count = (uint32_t)map->lines.count - dump->pending_line,
        .time = time,
    };

    dump->pending_line = (uint32_t)map->lines.count;
    return jit_map_add(map, entry, name);
}

static int read_move(struct jit_map *map, struct cursor in, uint64_t time) {
    struct dump_move move = {0};
    struct symbol old;
    char name[JIT_LINE_MAX];

    cursor_copy(&in, &move, sizeof(move));

    uint32_t number = in.failed ? 0 : jit_map_find(map, move.from, &old);

    if (!number || old.start != move.from)
        return 0;
    /* A move is short, but each makes another copy of a name. */
    if (map->names.size > JIT_MAP_BYTES_MAX)
        return -EFBIG;

    struct jit_entry entry = map->entries.items[number - 1];

    entry.start = move.to;
    entry.time = time;
    return jit_map_add(map, entry, memcpy(name, old.name, strlen(old.name) + 1));
}

static int read_record(struct jit_map *map, struct cursor in) {
    struct jit_dump_state *dump = &map->dump;
    struct dump_header header = {0};
    struct dump_record record = {0};

    if (!dump->has_header) {
        cursor_copy(&in, &header, sizeof(header));
        dump->has_header = true;
        dump->has_times = !(header.flags & TIMES_ARE_CYCLES);
        dump->line_bias = header.padding == V8_PADDING ? V8_LINE_BIAS : 0;
        return 0;
    }
    cursor_copy(&in, &record, sizeof(record));
    if (record.type == RECORD_LINES)
        return read_lines(map, in);
    if (record.type > RECORD_MOVE)
        return 0;
    return (record.type == RECORD_LOAD ? read_load : read_move)(map, in,
                                                                dump->has_times ? record.time : 0);
}

/* The size of the present header or record, or its least size until that can be read. */
static int64_t present_size(const struct jit_map *map) {
    bool is_record = map->dump.has_header;
    size_t least = is_record ? sizeof(struct dump_record) : sizeof(struct dump_header);
    uint32_t size;

    if (map->line.size < least)
        return (int64_t)least;
    memcpy(&size,
           map->line.data + (is_record ? offsetof(struct dump_record, size)
                                       : offsetof(struct dump_header, size)),
           sizeof(size));
    return size < least ? -EBADMSG : (int64_t)size;
}

int jit_dump_feed(struct jit_map *map, const void *bytes, size_t size) {
    struct cursor in = cursor_over(bytes, size);

    if (size > JIT_MAP_BYTES_MAX - map->bytes)
        return -EFBIG;
    map->bytes += size;
    for (int64_t whole; !map->line.failed && (whole = present_size(map)) >= 0;) {
        uint64_t missing = (uint64_t)whole - map->line.size - map->dump.skipped;
        size_t part = MIN(missing, in.left), kept = MIN(part, JIT_RECORD_MAX - map->line.size);

        if (!missing) {
            int r = read_record(map, cursor_over(map->line.data, map->line.size));

            buffer_clear(&map->line);
            map->dump.skipped = 0;
            if (r < 0)
                return r;
        } else if (!part) {
            return 0;
        } else {
            buffer_append(&map->line, cursor_take(&in, part), kept);
            map->dump.skipped += part - kept;
        }
    }
    return map->line.failed ? -ENOMEM : -EBADMSG;
}
