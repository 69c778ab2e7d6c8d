#include "daemon/symbolizer/runtime/cpython_code.h"

#include "lib/base/clock.h"

#define OBJECT_TYPE 8
#define OBJECT_SIZE 16
#define BYTES_DATA 32
#define STRING_HASH 24
#define STRING_STATE 32
#define STRING_KIND(state) ((state) >> 2 & 7) /* bytes a character */
#define STRING_COMPACT 0x20
#define STRING_ASCII 0x40

#define BYTECODE_MAX MIB
#define LINES_MAX MIB
#define SEARCH_BYTES (4 * KIB)
#define EXTRAS_MAX 4
#define TRAMPOLINE_BYTES 16 /* before its return address, at most */
#define CELL_SHIFT 9
/* How long a code object is taken to stay where it is; and that once the process has gone. */
#define RECHECK_NS (20 * NS_PER_MS)
#define TRUST_AFTER_EXIT_NS NS_PER_S

void python_codes_clear(struct python_codes *codes) {
    table_deinit(&codes->by_address);
    table_deinit(&codes->by_cell);
    table_deinit(&codes->trampolines);
    table_deinit(&codes->ids);
    arena_deinit(&codes->arena);
}

/* A freed object keeps its type, but a link of the free list takes the place of its count. */
static bool is_alive(struct target_memory *memory, uint64_t object) {
    uint64_t count = memory_word(memory, object);

    return (uint32_t)count && !(uint16_t)(count >> 32);
}

static bool read_identity(const struct python_codes *codes, struct target_memory *memory,
                          uint64_t address, struct code_identity *out) {
    const struct cpython_layout *layout = &codes->layout;

    if (address % 8 || memory_word(memory, address + OBJECT_TYPE) != codes->type ||
        !is_alive(memory, address))
        return false;
    *out = (struct code_identity){
        .bytecode = address + layout->code_bytecode,
        .size = 2 * memory_word(memory, address + OBJECT_SIZE),
        .file = memory_word(memory, address + layout->code_file),
        .name = memory_word(memory, address + layout->code_name),
        .lines = memory_word(memory, address + layout->code_lines),
        .first_line = memory_int(memory, address + layout->code_first_line),
    };
    out->name_hash = memory_word(memory, out->name + STRING_HASH);
    if (codes->minor < 11) {
        uint64_t bytes = memory_word(memory, out->bytecode);

        out->bytecode = bytes + BYTES_DATA;
        out->size = memory_word(memory, bytes + OBJECT_SIZE);
    }
    return out->size && out->size <= BYTECODE_MAX;
}

static size_t put_utf8(char *out, uint32_t point) {
    static const uint8_t leads[] = {0, 0, 0xc0, 0xe0, 0xf0};

    /* As Python keeps the bytes of a file's name that are not UTF-8. */
    if (point >= 0xdc80 && point <= 0xdcff) {
        *out = (char)point;
        return 1;
    }

    size_t size = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;

    for (size_t i = size - 1; i > 0; i--, point >>= 6)
        out[i] = (char)(0x80 | (point & 0x3f));
    *out = (char)(leads[size] | point);
    return size;
}

/* A copy in UTF-8, cut at FUNCTION_TEXT_MAX. NULL unless it looks like a str. */
static const char *read_string(struct python_codes *codes, struct target_memory *memory,
                               uint64_t object) {
    uint64_t state = memory_number(memory, object + STRING_STATE, 1);
    uint64_t length = memory_word(memory, object + OBJECT_SIZE);
    uint64_t at =
        object + (state & STRING_ASCII ? codes->layout.ascii_text : codes->layout.wide_text);
    size_t width = STRING_KIND(state), size = 0;
    char text[FUNCTION_TEXT_MAX];

    if (!(state & STRING_COMPACT) || (width != 1 && width != 2 && width != 4) ||
        !is_alive(memory, object))
        return NULL;
    for (uint64_t i = 0; i < length && size + 4 < sizeof(text); i++) {
        uint32_t point = (uint32_t)memory_number(memory, at + i * width, width);

        if (!point || point > 0x10ffff)
            return NULL;
        size += put_utf8(text + size, point);
    }
    return arena_copy(&codes->arena, text, size);
}

static struct cursor read_lines(struct python_codes *codes, struct target_memory *memory,
                                uint64_t object) {
    uint64_t size = memory_word(memory, object + OBJECT_SIZE);
    void *copy = size && size <= LINES_MAX ? arena_alloc(&codes->arena, size, 1) : NULL;

    return cursor_over(copy,
                       copy && memory_read(memory, object + BYTES_DATA, copy, size) ? size : 0);
}

/* Reads it anew, and leaves nothing older among the blocks of memory. */
static bool still_has_identity(const struct python_codes *codes, struct target_memory *memory,
                               uint64_t address, const struct code_identity *identity) {
    struct code_identity now;

    memory_forget(memory);
    return read_identity(codes, memory, address, &now) && memcmp(&now, identity, sizeof(now)) == 0;
}

/* Its parts are its own only if it was the same object both before and after they were read. */
static struct python_code *code_new(struct python_codes *codes, struct runtime_process *process,
                                    uint64_t address, const struct code_identity *identity) {
    if (!still_has_identity(codes, process->memory, address, identity))
        return NULL;

    struct python_code made = {
        .address = address,
        .serial = ++codes->serial,
        .identity = *identity,
        .checked_at = process->now,
        .name = read_string(codes, process->memory, identity->name),
        .file = read_string(codes, process->memory, identity->file),
    };

    if (!made.name || !*made.name || !made.file)
        return NULL;
    made.is_shim = strcmp(made.file, "<shim>") == 0 || strcmp(made.file, "__init__") == 0;
    made.lines = read_lines(codes, process->memory, identity->lines);
    if (!still_has_identity(codes, process->memory, address, identity))
        return NULL;

    struct python_code *code = (void *)arena_copy(&codes->arena, &made, sizeof(made));
    uint64_t last = (identity->bytecode + identity->size) >> CELL_SHIFT;

    if (!code || table_put(&codes->by_address, address, (uintptr_t)code) < 0)
        return NULL;
    for (uint64_t cell = identity->bytecode >> CELL_SHIFT; codes->minor >= 11 && cell <= last;
         cell++)
        if (table_add(&codes->by_cell, cell, (uintptr_t)code) < 0)
            break;
    return code;
}

static void code_forget(struct python_codes *codes, struct python_code *code) {
    uint64_t last = (code->identity.bytecode + code->identity.size) >> CELL_SHIFT;

    table_remove(&codes->by_address, code->address, (uintptr_t)code);
    for (uint64_t cell = code->identity.bytecode >> CELL_SHIFT; cell <= last; cell++)
        table_remove(&codes->by_cell, cell, (uintptr_t)code);
}

const struct python_code *python_code_get(struct python_codes *codes,
                                          struct runtime_process *process, uint64_t address) {
    struct python_code *code = table_pointer(table_get(&codes->by_address, address));
    struct code_identity identity;

    if (code && process->now - code->checked_at < RECHECK_NS)
        return code;

    bool exists = read_identity(codes, process->memory, address, &identity);

    if (process->memory->gone)
        return code && process->now - code->checked_at < TRUST_AFTER_EXIT_NS ? code : NULL;
    if (code && exists && memcmp(&identity, &code->identity, sizeof(identity)) == 0) {
        code->checked_at = process->now;
        return code;
    }
    if (code)
        code_forget(codes, code);
    return exists ? code_new(codes, process, address, &identity) : NULL;
}

static bool cell_holds(uint64_t value, const void *pointer) {
    return python_code_holds(table_pointer(value), *(const uint64_t *)pointer);
}

static const struct python_code *if_holding(const struct python_code *code, uint64_t pointer) {
    return code && python_code_holds(code, pointer) ? code : NULL;
}

const struct python_code *python_code_holding(struct python_codes *codes,
                                              struct runtime_process *process, uint64_t pointer) {
    const struct python_code *code =
        table_pointer(table_find(&codes->by_cell, pointer >> CELL_SHIFT, cell_holds, &pointer));

    return code ? if_holding(python_code_get(codes, process, code->address), pointer) : NULL;
}

const struct python_code *python_code_search(struct python_codes *codes,
                                             struct runtime_process *process, uint64_t pointer) {
    uint64_t end = (pointer - codes->layout.code_bytecode + OBJECT_TYPE + 8) & ~UINT64_C(7);
    uint64_t words[MEMORY_BLOCK_BYTES / 8];

    for (uint64_t searched = 0; searched < SEARCH_BYTES;) {
        size_t size = (end - 1) % MEMORY_BLOCK_BYTES + 1;

        end -= size;
        searched += size;
        if (!memory_read(process->memory, end, words, size))
            return NULL;
        for (size_t i = size / 8; i-- > 0;)
            if (words[i] == codes->type)
                return if_holding(python_code_get(codes, process, end + 8 * i - OBJECT_TYPE),
                                  pointer);
    }
    return NULL;
}

/* It is in co_extra, which comes just before the bytecode, and is a count followed by pointers. */
bool python_code_has_trampoline(struct python_codes *codes, struct runtime_process *process,
                                const struct python_code *code, uint64_t address) {
    if (table_get(&codes->trampolines, code->serial) == address)
        return true;

    uint64_t extra = memory_word(process->memory, code->identity.bytecode - 8);
    uint64_t count = MIN(memory_word(process->memory, extra), EXTRAS_MAX);

    for (uint64_t i = 1; i <= count; i++)
        if (address - memory_word(process->memory, extra + 8 * i) - 1 < TRAMPOLINE_BYTES)
            return table_put(&codes->trampolines, code->serial, address) >= 0;
    return false;
}

/* 3.9: each pair steps to where the next line starts. */
static int64_t line_by_starts(struct cursor in, int64_t line, uint64_t offset) {
    uint64_t start = 0;

    for (const uint8_t *pair; (pair = cursor_take(&in, 2)) && (start += pair[0]) <= offset;)
        line += (int8_t)pair[1];
    return line;
}

/* 3.10: each pair is a range, with its change of line. */
static int64_t line_by_ranges(struct cursor in, int64_t line, uint64_t offset) {
    uint64_t end = 0;

    for (const uint8_t *pair; end <= offset && (pair = cursor_take(&in, 2)); end += pair[0])
        line += (int8_t)pair[1] == INT8_MIN ? 0 : (int8_t)pair[1];
    return line;
}

static int64_t peek_line_change(struct cursor in) {
    uint32_t value = 0;
    const uint8_t *byte;

    for (unsigned shift = 0; shift < 30 && (byte = cursor_take(&in, 1)); shift += 6) {
        value |= (*byte & 0x3fU) << shift;
        if (!(*byte & 0x40))
            break;
    }
    return value & 1 ? -(int64_t)(value >> 1) : value >> 1;
}

/* From 3.11: only the first byte of an entry has its top bit set, so columns need no parsing. */
static int64_t line_by_locations(struct cursor in, int64_t line, uint64_t offset) {
    enum {
        ONE_LINE = 10,
        NO_COLUMNS = 13,
        LONG_FORM
    };
    uint64_t end = 0;

    for (const uint8_t *byte; end <= offset && (byte = cursor_take(&in, 1));) {
        int form = *byte >> 3 & 15;

        if (!(*byte & 0x80))
            continue;
        end += UINT64_C(2) * ((*byte & 7U) + 1);
        if (form == NO_COLUMNS || form == LONG_FORM)
            line += peek_line_change(in);
        else if (form >= ONE_LINE && form < NO_COLUMNS)
            line += form - ONE_LINE;
    }
    return line;
}

uint64_t python_code_function(struct python_codes *codes, struct runtime_process *process,
                              const struct python_code *code, uint64_t instruction) {
    /* A frame that has not started points before its bytecode. */
    uint64_t offset =
        python_code_holds(code, instruction) ? instruction - code->identity.bytecode : 0;
    uint64_t key = code->serial * 2 * BYTECODE_MAX + offset;
    uint64_t id = table_get(&codes->ids, key);

    if (id || code->is_shim)
        return id;

    int64_t line =
        (codes->minor == 9    ? line_by_starts
         : codes->minor == 10 ? line_by_ranges
                              : line_by_locations)(code->lines, code->identity.first_line, offset);

    id = function_table_add(process->functions,
                            &(struct runtime_function){
                                .name = code->name,
                                .module = code->file,
                                .file = code->file,
                                .line = line > 0 && line <= INT32_MAX ? (uint32_t)line : 0,
                            });
    return id && table_add(&codes->ids, key, id) >= 0 ? id : 0;
}
