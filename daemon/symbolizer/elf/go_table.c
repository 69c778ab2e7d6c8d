#include "daemon/symbolizer/elf/go_table.h"

#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1
#define FRAME_BYTES_MAX (1 << 30)
#define CHECKED_TREES 64

/* The 32-bit words of a function's record. Its flags and its lists follow the unit's, or the next.
 */
enum {
    RECORD_NAME = 1,
    RECORD_FRAME_SIZES = 4,
    RECORD_FILES,
    RECORD_LINES,
    RECORD_PCDATA_COUNT,
    RECORD_UNIT,
};

#define FLAG_TOP_FRAME (1U << 8)
#define FLAG_SP_WRITE (2U << 8)
#define PCDATA_INLINE_INDEX 2
#define FUNCDATA_INLINE_TREE 3
#define NO_OFFSET UINT32_MAX

void go_table_deinit(struct go_table *table) {
    buffer_deinit(&table->bytes);
    buffer_deinit(&table->inline_trees);
    *table = (struct go_table){0};
}

/* NO_OFFSET outside the buffer. */
static uint32_t word_at(const struct buffer *bytes, uint64_t offset, uint64_t index) {
    uint64_t at = offset + 4 * index;
    uint32_t word = NO_OFFSET;

    if (at < bytes->size && bytes->size - at >= sizeof(word))
        memcpy(&word, bytes->data + at, sizeof(word));
    return word;
}

static const char *string_at(const struct go_table *table, uint64_t part, uint32_t offset) {
    return part + offset < table->bytes.size ? (const char *)table->bytes.data + part + offset
                                             : NULL;
}

int go_table_parse(struct go_table *table) {
    struct {
        uint32_t magic;
        uint8_t unused[2], quantum, pointer_size;
        uint64_t functions, files, text, parts[5];
    } header;
    size_t size = table->bytes.size;

    buffer_byte(&table->bytes, 0);
    if (table->bytes.failed)
        return -ENOMEM;
    if (size < sizeof(header))
        return -EBADMSG;
    memcpy(&header, table->bytes.data, sizeof(header));
    for (size_t i = 0; i < COUNT_OF(header.parts); i++)
        if (header.parts[i] > size)
            return -EBADMSG;
    if ((header.magic != MAGIC_1_18 && header.magic != MAGIC_1_20) || header.pointer_size != 8 ||
        !header.quantum || header.functions > (size - header.parts[4]) / 8)
        return -EBADMSG;
    table->from_1_20 = header.magic == MAGIC_1_20;
    table->quantum = header.quantum;
    table->count = header.functions;
    table->names = header.parts[0];
    table->units = header.parts[1];
    table->files = header.parts[2];
    table->values = header.parts[3];
    table->functions = header.parts[4];
    return 0;
}

static uint32_t entry_of(const struct go_table *table, uint64_t index) {
    return word_at(&table->bytes, table->functions, 2 * index);
}

uint64_t go_table_text_size(const struct go_table *table) {
    return entry_of(table, table->count);
}

static uint32_t record_word(const struct go_table *table, const struct go_function *function,
                            uint64_t index) {
    return word_at(&table->bytes, function->record, index);
}

static uint64_t flags_index(const struct go_table *table) {
    return RECORD_UNIT + 1U + table->from_1_20;
}

bool go_table_function(const struct go_table *table, uint64_t index, struct go_function *function) {
    uint32_t start = entry_of(table, index);
    uint32_t end = entry_of(table, index + 1);

    *function = (struct go_function){
        .start = table->text + start,
        .size = end - start,
        .record = table->functions + word_at(&table->bytes, table->functions, 2 * index + 1),
    };

    uint32_t flags = record_word(table, function, flags_index(table));

    function->name = string_at(table, table->names, record_word(table, function, RECORD_NAME));
    function->is_outermost = flags & FLAG_TOP_FRAME;
    function->writes_sp = flags & FLAG_SP_WRITE;
    return start < end && record_word(table, function, 0) == start && flags != NO_OFFSET &&
           function->name;
}

bool go_table_find(const struct go_table *table, uint64_t address, struct go_function *function) {
    uint64_t low = 0;

    for (uint64_t high = table->count; low < high;) {
        uint64_t middle = low + (high - low) / 2;

        if (entry_of(table, middle) <= address - table->text)
            low = middle + 1;
        else
            high = middle;
    }
    return low && go_table_function(table, low - 1, function) &&
           address - function->start < function->size;
}

/* A list of values is pairs of varints: a change of the value, and for how long it then holds. */
static int32_t value_at(const struct go_table *table, uint32_t list, uint64_t offset) {
    uint64_t start = table->values + list;
    uint32_t value = UINT32_MAX;

    if (!list || start >= table->bytes.size)
        return -1;

    struct cursor in = cursor_over(table->bytes.data + start, table->bytes.size - start);

    for (uint64_t end = 0; end <= offset;) {
        uint64_t change = cursor_varint(&in);

        if (in.failed || (!change && end))
            return -1;
        value += (uint32_t)unzigzag(change);
        end += (uint64_t)(uint32_t)cursor_varint(&in) * table->quantum;
    }
    return (int32_t)value;
}

int32_t go_table_frame_size(const struct go_table *table, const struct go_function *function,
                            uint64_t address) {
    int32_t size = value_at(table, record_word(table, function, RECORD_FRAME_SIZES),
                            address - function->start);

    return size < FRAME_BYTES_MAX ? size : -1;
}

static uint32_t tree_of(const struct go_table *table, const struct go_function *function) {
    uint64_t lists = record_word(table, function, RECORD_PCDATA_COUNT);

    if (lists <= PCDATA_INLINE_INDEX ||
        record_word(table, function, flags_index(table)) >> 24 <= FUNCDATA_INLINE_TREE)
        return NO_OFFSET;
    return record_word(table, function, flags_index(table) + 1 + lists + FUNCDATA_INLINE_TREE);
}

/* The name of an inlined function, and the offset of an instruction at its call. NULL if damaged.
 */
static const char *inlined_call(const struct go_table *table, const struct go_function *function,
                                int32_t index, uint64_t *offset) {
    uint64_t call = tree_of(table, function) + (uint64_t)index * (table->from_1_20 ? 16 : 20);
    uint32_t name = word_at(&table->inline_trees, call, table->from_1_20 ? 1 : 3);
    const char *text = string_at(table, table->names, name);

    *offset = word_at(&table->inline_trees, call, table->from_1_20 ? 2 : 4);
    if (!text || !name || table->names + name >= table->units || text[-1] ||
        *offset >= function->size)
        return NULL;
    return text;
}

bool go_table_last_tree(const struct go_table *table, uint64_t *offset) {
    struct go_function function;
    bool found = false;

    *offset = 0;
    for (uint64_t i = 0; i < table->count; i++) {
        if (go_table_function(table, i, &function) && tree_of(table, &function) != NO_OFFSET) {
            *offset = MAX(*offset, tree_of(table, &function));
            found = true;
        }
    }
    return found;
}

bool go_table_trees_fit(const struct go_table *table) {
    struct go_function function;
    size_t checked = 0, sound = 0;
    uint64_t offset;

    for (uint64_t i = 0; i < table->count && checked < CHECKED_TREES; i++) {
        if (go_table_function(table, i, &function) && tree_of(table, &function) != NO_OFFSET) {
            checked++;
            sound += inlined_call(table, &function, 0, &offset) != NULL;
        }
    }
    return 8 * sound >= 7 * checked;
}

static struct source_frame frame_at(const struct go_table *table,
                                    const struct go_function *function, const char *name,
                                    uint64_t offset) {
    int32_t file = value_at(table, record_word(table, function, RECORD_FILES), offset);
    int32_t line = value_at(table, record_word(table, function, RECORD_LINES), offset);

    if (file < 0 || line < 0)
        return (struct source_frame){.symbol = name};

    uint64_t index = (uint64_t)record_word(table, function, RECORD_UNIT) + (uint32_t)file;

    return (struct source_frame){
        .symbol = name,
        .file = string_at(table, table->files, word_at(&table->bytes, table->units, index)),
        .line = (uint32_t)line,
    };
}

size_t go_table_lines(const struct go_table *table, const struct go_function *function,
                      uint64_t address, struct source_frame frames[static INLINE_DEPTH_MAX]) {
    uint32_t indexes =
        tree_of(table, function) == NO_OFFSET
            ? 0
            : record_word(table, function, flags_index(table) + 1 + PCDATA_INLINE_INDEX);
    uint64_t offset = address - function->start;
    size_t count = 0;

    for (int32_t index; (index = value_at(table, indexes, offset)) >= 0;) {
        uint64_t call;
        const char *name = inlined_call(table, function, index, &call);

        /* The line that is at hand is not the outer function's. */
        if (!name || count == INLINE_DEPTH_MAX - 1) {
            frames[count] = (struct source_frame){.symbol = function->name};
            return count + 1;
        }
        frames[count++] = frame_at(table, function, name, offset);
        offset = call;
    }
    frames[count] = frame_at(table, function, function->name, offset);
    return count + 1;
}
