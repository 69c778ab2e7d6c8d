#include "daemon/symbolizer/runtime/hotspot_vm.h"

#include <stdio.h>

#define VERSION_FIRST 11
#define VERSION_LAST 25
#define ABSENT UINT64_MAX
#define TABLE_ROWS_MAX 4096
#define HEAPS_MAX 8
#define SEGMENT_HOPS_MAX 4096
#define SEGMENT_FREE 0xff
#define FRAME_WORDS_MAX 65536
#define LINE_ENTRIES_MAX 65536
#define NMETHOD_BYTES_MAX 512
#define HAS_LINE_TABLE 1

/* In the order of HOTSPOT_SYMBOLS. */
enum {
    STRUCTS,
    STRUCT_STRIDE,
    STRUCT_TYPE,
    STRUCT_FIELD,
    STRUCT_OFFSET,
    STRUCT_ADDRESS,
    TYPES,
    TYPE_STRIDE,
    TYPE_NAME,
    TYPE_SIZE,
};

enum vm_field {
    MAJOR_VERSION,
    CALL_STUB_RETURN,
    HEAPS,
    ARRAY_LENGTH,
    ARRAY_DATA,
    HEAP_MEMORY,
    HEAP_SEGMENT_MAP,
    HEAP_SEGMENT_SHIFT,
    SPACE_LOW,
    SPACE_HIGH,
    BLOCK_USED,
    BLOCK_SIZE,
    BLOB_NAME,
    BLOB_SIZE,
    BLOB_FRAME_COMPLETE,
    BLOB_FRAME_SIZE,
    NMETHOD_METHOD,
    NMETHOD_COMPILE_ID,
    NMETHOD_ORIGINAL_PC,
    NMETHOD_PCS,
    PC_OFFSET,
    PC_SCOPE,
    PC_SIZE,
    METHOD_CONST,
    CONST_POOL,
    CONST_FLAGS,
    CONST_CODE_SIZE,
    CONST_NAME,
    CONST_SIZE,
    POOL_HOLDER,
    POOL_LENGTH,
    POOL_SIZE,
    CLASS_NAME,
    SYMBOL_LENGTH,
    SYMBOL_BODY,
    /* Up to 22, the tables of a compiled method follow its code. */
    BLOB_CODE,
    FIRST_OLD = BLOB_CODE,
    NMETHOD_SCOPES,
    NMETHOD_DEOPTIMIZER,
    NMETHOD_METADATA,
    NMETHOD_PCS_END,
    /* In 25 they are apart from it. */
    BLOB_CODE_OFFSET,
    FIRST_NEW = BLOB_CODE_OFFSET,
    BLOB_MUTABLE_DATA,
    BLOB_RELOCATION_SIZE,
    NMETHOD_IMMUTABLE_DATA,
    NMETHOD_SCOPES_OFFSET,
    NMETHOD_DEOPTIMIZER_OFFSET,
    /* Either. */
    POOL_SOURCE,
    FIRST_OPTIONAL = POOL_SOURCE,
    CLASS_SOURCE,
    FIELD_COUNT,
};

_Static_assert(FIELD_COUNT <= HOTSPOT_FIELDS_MAX, "struct hotspot_vm has room");

static const struct {
    enum vm_field field;
    const char *type;
    const char *name; /* NULL for the size of the type */
} rows[] = {
    {MAJOR_VERSION, "Abstract_VM_Version", "_vm_major_version"},
    {CALL_STUB_RETURN, "StubRoutines", "_call_stub_return_address"},
    {HEAPS, "CodeCache", "_heaps"},
    {ARRAY_LENGTH, "GrowableArrayBase", "_len"},
    {ARRAY_LENGTH, "GenericGrowableArray", "_len"},
    {ARRAY_DATA, "GrowableArray<int>", "_data"},
    {HEAP_MEMORY, "CodeHeap", "_memory"},
    {HEAP_SEGMENT_MAP, "CodeHeap", "_segmap"},
    {HEAP_SEGMENT_SHIFT, "CodeHeap", "_log2_segment_size"},
    {SPACE_LOW, "VirtualSpace", "_low"},
    {SPACE_HIGH, "VirtualSpace", "_high"},
    {BLOCK_USED, "HeapBlock::Header", "_used"},
    {BLOCK_SIZE, "HeapBlock", NULL},
    {BLOB_NAME, "CodeBlob", "_name"},
    {BLOB_SIZE, "CodeBlob", "_size"},
    {BLOB_FRAME_COMPLETE, "CodeBlob", "_frame_complete_offset"},
    {BLOB_FRAME_SIZE, "CodeBlob", "_frame_size"},
    {NMETHOD_METHOD, "CompiledMethod", "_method"},
    {NMETHOD_METHOD, "nmethod", "_method"},
    {NMETHOD_COMPILE_ID, "nmethod", "_compile_id"},
    {NMETHOD_ORIGINAL_PC, "nmethod", "_orig_pc_offset"},
    {NMETHOD_PCS, "nmethod", "_scopes_pcs_offset"},
    {PC_OFFSET, "PcDesc", "_pc_offset"},
    {PC_SCOPE, "PcDesc", "_scope_decode_offset"},
    {PC_SIZE, "PcDesc", NULL},
    {METHOD_CONST, "Method", "_constMethod"},
    {CONST_POOL, "ConstMethod", "_constants"},
    {CONST_FLAGS, "ConstMethod", "_flags"},
    {CONST_FLAGS, "ConstMethod", "_flags._flags"},
    {CONST_CODE_SIZE, "ConstMethod", "_code_size"},
    {CONST_NAME, "ConstMethod", "_name_index"},
    {CONST_SIZE, "ConstMethod", NULL},
    {POOL_HOLDER, "ConstantPool", "_pool_holder"},
    {POOL_LENGTH, "ConstantPool", "_length"},
    {POOL_SIZE, "ConstantPool", NULL},
    {CLASS_NAME, "Klass", "_name"},
    {SYMBOL_LENGTH, "Symbol", "_length"},
    {SYMBOL_BODY, "Symbol", "_body"},
    {BLOB_CODE, "CodeBlob", "_code_begin"},
    {NMETHOD_SCOPES, "CompiledMethod", "_scopes_data_begin"},
    {NMETHOD_DEOPTIMIZER, "CompiledMethod", "_deopt_handler_begin"},
    {NMETHOD_METADATA, "nmethod", "_metadata_offset"},
    {NMETHOD_PCS_END, "nmethod", "_dependencies_offset"},
    {BLOB_CODE_OFFSET, "CodeBlob", "_code_offset"},
    {BLOB_MUTABLE_DATA, "CodeBlob", "_mutable_data"},
    {BLOB_RELOCATION_SIZE, "CodeBlob", "_relocation_size"},
    {NMETHOD_IMMUTABLE_DATA, "nmethod", "_immutable_data"},
    {NMETHOD_SCOPES_OFFSET, "nmethod", "_scopes_data_offset"},
    {NMETHOD_DEOPTIMIZER_OFFSET, "nmethod", "_deopt_handler_offset"},
    {POOL_SOURCE, "ConstantPool", "_source_file_name_index"},
    {CLASS_SOURCE, "InstanceKlass", "_source_file_name_index"},
};

/* Numbers in the encoding of HotSpot's CompressedReadStream. */
struct vm_stream {
    const struct hotspot_vm *vm;
    uint64_t at;
};

static uint64_t word_at(const struct hotspot_vm *vm, uint64_t object, enum vm_field field) {
    return memory_word(vm->memory, object + vm->fields[field]);
}

static int32_t int_at(const struct hotspot_vm *vm, uint64_t object, enum vm_field field) {
    return memory_int(vm->memory, object + vm->fields[field]);
}

static uint16_t short_at(const struct hotspot_vm *vm, uint64_t object, enum vm_field field) {
    return (uint16_t)memory_number(vm->memory, object + vm->fields[field], sizeof(uint16_t));
}

/* `base`, plus the offset that a field of `object` holds. */
static uint64_t past(const struct hotspot_vm *vm, uint64_t base, uint64_t object,
                     enum vm_field field) {
    return base + (uint32_t)int_at(vm, object, field);
}

static bool is_split(const struct hotspot_vm *vm) {
    return vm->fields[NMETHOD_IMMUTABLE_DATA] != ABSENT;
}

static bool has_fields(const struct hotspot_vm *vm, enum vm_field first, enum vm_field end) {
    while (first < end && vm->fields[first] != ABSENT)
        first++;
    return first == end;
}

static void set_field(struct hotspot_vm *vm, const char *type, const char *name, uint64_t value) {
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (strcmp(rows[i].type, type) == 0 && strcmp(rows[i].name ?: "", name) == 0)
            vm->fields[rows[i].field] = value;
}

static void read_tables(struct hotspot_vm *vm, const struct runtime_symbol *symbols) {
    struct target_memory *memory = vm->memory;
    uint64_t values[TYPE_SIZE + 1], text;
    char type[64], name[64];

    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = memory_word(memory, symbols[i].address);
    for (uint64_t i = 0, row = values[STRUCTS];
         i < TABLE_ROWS_MAX && (text = memory_word(memory, row + values[STRUCT_TYPE]));
         i++, row += values[STRUCT_STRIDE]) {
        memory_string(memory, memory_word(memory, row + values[STRUCT_FIELD]), name, sizeof(name));
        if (*name)
            set_field(vm, memory_string(memory, text, type, sizeof(type)), name,
                      memory_word(memory, row + values[STRUCT_ADDRESS])
                          ?: memory_word(memory, row + values[STRUCT_OFFSET]));
    }
    for (uint64_t i = 0, row = values[TYPES];
         i < TABLE_ROWS_MAX && (text = memory_word(memory, row + values[TYPE_NAME]));
         i++, row += values[TYPE_STRIDE])
        set_field(vm, memory_string(memory, text, type, sizeof(type)), "",
                  memory_word(memory, row + values[TYPE_SIZE]));
}

int hotspot_vm_init(struct hotspot_vm *vm, struct runtime_process *process) {
    *vm = (struct hotspot_vm){.memory = process->memory, .functions = process->functions};
    memset(vm->fields, 0xff, sizeof(vm->fields));
    read_tables(vm, process->symbols);
    vm->version = int_at(vm, 0, MAJOR_VERSION);
    vm->call_stub_return = word_at(vm, 0, CALL_STUB_RETURN);
    /* It is still starting. */
    if (vm->version <= 0 || !vm->call_stub_return)
        return -EAGAIN;
    /* JDK 8 has version 25 of the VM. */
    snprintf(process->version, sizeof(process->version), "%d",
             vm->fields[HEAPS] == ABSENT ? 8 : vm->version);
    if (vm->version < VERSION_FIRST || vm->version > VERSION_LAST || !has_fields(vm, 0, FIRST_OLD))
        return -EOPNOTSUPP;
    return (is_split(vm) ? has_fields(vm, FIRST_NEW, FIRST_OPTIONAL)
                         : has_fields(vm, FIRST_OLD, FIRST_NEW))
               ? 0
               : -EOPNOTSUPP;
}

/* Each byte of a heap's segment map says how far back to step towards the start of its block. */
static uint64_t find_in_heap(const struct hotspot_vm *vm, uint64_t heap, uint64_t pc) {
    uint64_t low = word_at(vm, heap + vm->fields[HEAP_MEMORY], SPACE_LOW);
    uint64_t high = word_at(vm, heap + vm->fields[HEAP_MEMORY], SPACE_HIGH);
    uint64_t map = word_at(vm, heap + vm->fields[HEAP_SEGMENT_MAP], SPACE_LOW);
    uint32_t shift = (uint32_t)int_at(vm, heap, HEAP_SEGMENT_SHIFT);

    if (pc < low || pc >= high || shift > 16)
        return 0;

    uint64_t segment = (pc - low) >> shift;

    for (unsigned hops = 0; hops < SEGMENT_HOPS_MAX; hops++) {
        uint64_t back = memory_number(vm->memory, map + segment, 1);
        uint64_t block = low + (segment << shift);

        if (back == SEGMENT_FREE || back > segment)
            return 0;
        if (!back)
            return memory_number(vm->memory, block + vm->fields[BLOCK_USED], 1)
                       ? block + vm->fields[BLOCK_SIZE]
                       : 0;
        segment -= back;
    }
    return 0;
}

static enum blob_kind kind_by_name(const char *name) {
    if (strcmp(name, "nmethod") == 0 || strcmp(name, "native nmethod") == 0)
        return BLOB_METHOD;
    if (strcmp(name, "Interpreter") == 0)
        return BLOB_INTERPRETER;
    if (strcmp(name, "vtable chunks") == 0 || strcmp(name, "InlineCacheBuffer") == 0 ||
        strstr(name, "adapters"))
        return BLOB_FRAMELESS;
    return BLOB_STUB;
}

bool hotspot_find_blob(const struct hotspot_vm *vm, uint64_t pc, struct code_blob *blob) {
    uint64_t heaps = word_at(vm, 0, HEAPS), at = 0;
    uint64_t items = word_at(vm, heaps, ARRAY_DATA);
    int32_t count = MIN(int_at(vm, heaps, ARRAY_LENGTH), HEAPS_MAX);

    for (int32_t i = 0; i < count && !at; i++)
        at = find_in_heap(vm, memory_word(vm->memory, items + 8 * (uint64_t)i), pc);

    int32_t words = int_at(vm, at, BLOB_FRAME_SIZE);

    if (!at || pc >= past(vm, at, at, BLOB_SIZE) || words > FRAME_WORDS_MAX)
        return false;

    int32_t complete = is_split(vm) ? (int16_t)short_at(vm, at, BLOB_FRAME_COMPLETE)
                                    : int_at(vm, at, BLOB_FRAME_COMPLETE);

    *blob = (struct code_blob){
        .address = at,
        .code = is_split(vm) ? past(vm, at, at, BLOB_CODE_OFFSET) : word_at(vm, at, BLOB_CODE),
        .frame_size = MAX(words, 0) * 8,
    };
    blob->frame_ready = complete < 0 ? 0 : blob->code + (uint32_t)complete;
    blob->kind = kind_by_name(
        memory_string(vm->memory, word_at(vm, at, BLOB_NAME), blob->name, sizeof(blob->name)));
    if (blob->kind == BLOB_METHOD) {
        memory_read(vm->memory, at - sizeof(blob->heap_block), blob->heap_block,
                    sizeof(blob->heap_block));
        blob->compile_id = int_at(vm, at, NMETHOD_COMPILE_ID);
        blob->original_pc = int_at(vm, at, NMETHOD_ORIGINAL_PC);
        blob->deoptimizer = is_split(vm) ? past(vm, at, at, NMETHOD_DEOPTIMIZER_OFFSET)
                                         : word_at(vm, at, NMETHOD_DEOPTIMIZER);
    }
    return pc >= blob->code;
}

/*
 * The interpreter is never freed. Freeing a method clears `_used` in its HeapBlock, and a method
 * that takes the very same block has another id.
 */
bool hotspot_blob_is_unchanged(const struct hotspot_vm *vm, const struct code_blob *blob) {
    const size_t header = sizeof(blob->heap_block);
    uint64_t used_at = header - vm->fields[BLOCK_SIZE] + vm->fields[BLOCK_USED];
    uint64_t id_at = vm->fields[NMETHOD_COMPILE_ID];
    uint8_t bytes[sizeof(blob->heap_block) + NMETHOD_BYTES_MAX + sizeof(blob->compile_id)];

    if (blob->kind != BLOB_METHOD)
        return blob->kind == BLOB_INTERPRETER;
    return used_at < header && ((const uint8_t *)blob->heap_block)[used_at] &&
           id_at <= NMETHOD_BYTES_MAX &&
           memory_read_once(vm->memory, blob->address - header, bytes,
                            header + id_at + sizeof(blob->compile_id)) &&
           memcmp(bytes, blob->heap_block, header) == 0 &&
           memcmp(bytes + header + id_at, &blob->compile_id, sizeof(blob->compile_id)) == 0;
}

static uint8_t stream_byte(struct vm_stream *in) {
    return (uint8_t)memory_number(in->vm->memory, in->at++, 1);
}

/* UNSIGNED5. From 20 it never writes a zero byte, so each is one more than it stands for. */
static uint32_t stream_number(struct vm_stream *in) {
    uint32_t excluded = in->vm->version >= 20, sum = 0;

    for (unsigned i = 0; i < 5; i++) {
        uint32_t byte = stream_byte(in);

        sum += (byte - excluded) << 6 * i;
        if (byte < 192)
            break;
    }
    return sum;
}

/* The entries are not sorted. */
static uint32_t find_line(const struct hotspot_vm *vm, uint64_t constant, int64_t index) {
    struct vm_stream in = {vm, constant + vm->fields[CONST_SIZE] +
                                   short_at(vm, constant, CONST_CODE_SIZE)};
    int64_t start = 0, line = 0, best_start = -1, best_line = 0;
    uint8_t byte;

    if (!(short_at(vm, constant, CONST_FLAGS) & HAS_LINE_TABLE))
        return 0;
    for (unsigned i = 0; i < LINE_ENTRIES_MAX && (byte = stream_byte(&in)); i++) {
        start += byte == 0xff ? unzigzag(stream_number(&in)) : byte >> 3;
        line += byte == 0xff ? unzigzag(stream_number(&in)) : byte & 7;
        if (start <= index && start > best_start) {
            best_start = start;
            best_line = line;
        }
    }
    return best_line > 0 && best_line <= UINT16_MAX ? (uint32_t)best_line : 0;
}

/* False unless it looks like a name. A long one is cut. */
static bool read_symbol(const struct hotspot_vm *vm, uint64_t symbol, char *out, size_t size) {
    size_t length = MIN(short_at(vm, symbol, SYMBOL_LENGTH), size - 1);

    memory_read(vm->memory, symbol + vm->fields[SYMBOL_BODY], out, length);
    out[length] = 0;
    for (size_t i = 0; i < length; i++)
        if ((uint8_t)out[i] < ' ')
            return false;
    return length;
}

static bool read_constant(const struct hotspot_vm *vm, uint64_t pool, uint16_t index, char *out,
                          size_t size) {
    uint64_t entry = pool + vm->fields[POOL_SIZE] + UINT64_C(8) * index;

    return index && index < int_at(vm, pool, POOL_LENGTH) &&
           read_symbol(vm, memory_word(vm->memory, entry), out, size);
}

/* With a negative `index` of its bytecode, the line is not known. */
static uint64_t method_function(const struct hotspot_vm *vm, uint64_t method, int64_t index) {
    uint64_t constant = word_at(vm, method, METHOD_CONST);
    uint64_t pool = word_at(vm, constant, CONST_POOL);
    uint64_t holder = word_at(vm, pool, POOL_HOLDER);
    uint16_t source_index = vm->fields[POOL_SOURCE] != ABSENT ? short_at(vm, pool, POOL_SOURCE)
                            : vm->fields[CLASS_SOURCE] != ABSENT
                                ? short_at(vm, holder, CLASS_SOURCE)
                                : 0;
    char class[FUNCTION_TEXT_MAX / 2], own[FUNCTION_TEXT_MAX / 2], source[FUNCTION_TEXT_MAX / 2];
    char name[FUNCTION_TEXT_MAX], file[FUNCTION_TEXT_MAX];

    if (!read_symbol(vm, word_at(vm, holder, CLASS_NAME), class, sizeof(class)) ||
        !read_constant(vm, pool, short_at(vm, constant, CONST_NAME), own, sizeof(own)))
        return 0;

    /* The name of a hidden class, such as a lambda's, ends in its address. */
    char *address = strstr(class, "+0x") ?: strstr(class, "/0x");

    if (address)
        *address = 0;

    const char *slash = strrchr(class, '/');
    int package = slash ? (int)(slash + 1 - class) : 0;

    if (read_constant(vm, pool, source_index, source, sizeof(source)))
        snprintf(file, sizeof(file), "%.*s%s", package, class, source);
    else
        snprintf(file, sizeof(file), "%s.class", class);
    for (char *at = class; (at = strchr(at, '/'));)
        *at = '.';
    snprintf(name, sizeof(name), "%s.%s", class, own);
    return function_table_add(
        vm->functions,
        &(struct runtime_function){name, "[java]", file, find_line(vm, constant, index)});
}

uint64_t hotspot_interpreted_function(const struct hotspot_vm *vm, uint64_t method,
                                      const uint64_t pointers[static 2]) {
    uint64_t constant = word_at(vm, method, METHOD_CONST);
    uint64_t bytecode = constant + vm->fields[CONST_SIZE];
    uint64_t size = short_at(vm, constant, CONST_CODE_SIZE);
    uint64_t index = (pointers[0] - bytecode < size ? pointers[0] : pointers[1]) - bytecode;

    return method_function(vm, method, index < size ? (int64_t)index : -1);
}

/* The first PcDesc with a scope at `offset` or after. Returns the scope's offset, or 0. */
static uint32_t find_scope(const struct hotspot_vm *vm, uint64_t nmethod, uint64_t base,
                           int64_t offset, int64_t *found) {
    uint64_t first = past(vm, base, nmethod, NMETHOD_PCS);
    uint64_t end = past(vm, base, nmethod, is_split(vm) ? NMETHOD_SCOPES_OFFSET : NMETHOD_PCS_END);
    uint64_t size = MAX(vm->fields[PC_SIZE], 8);
    uint64_t count = end > first ? (end - first) / size : 0, low = 0;

    for (uint64_t high = count; low < high;) {
        uint64_t middle = low + (high - low) / 2;

        if (int_at(vm, first + middle * size, PC_OFFSET) < offset)
            low = middle + 1;
        else
            high = middle;
    }
    for (uint64_t i = low; i < MIN(count, low + INLINE_DEPTH_MAX); i++) {
        *found = int_at(vm, first + i * size, PC_OFFSET);
        if (int_at(vm, first + i * size, PC_SCOPE) > 0)
            return (uint32_t)int_at(vm, first + i * size, PC_SCOPE);
    }
    return 0;
}

size_t hotspot_compiled_functions(const struct hotspot_vm *vm, const struct code_blob *blob,
                                  uint64_t pc, bool is_return,
                                  uint64_t ids[static INLINE_DEPTH_MAX], bool *exact) {
    uint64_t at = blob->address;
    bool split = is_split(vm);
    uint64_t base = split ? word_at(vm, at, NMETHOD_IMMUTABLE_DATA) : at;
    uint64_t scopes =
        split ? past(vm, base, at, NMETHOD_SCOPES_OFFSET) : word_at(vm, at, NMETHOD_SCOPES);
    uint64_t metadata = split
                            ? past(vm, word_at(vm, at, BLOB_MUTABLE_DATA), at, BLOB_RELOCATION_SIZE)
                            : past(vm, at, at, NMETHOD_METADATA);
    /* A record is at the end of the instructions that it describes. */
    int64_t offset = (int64_t)(pc - blob->code) + !is_return, found = -1;
    uint32_t scope = pc < blob->frame_ready ? 0 : find_scope(vm, at, base, offset, &found);
    size_t count = 0;

    *exact = !scope || (is_return && found == offset);
    while (scope && count < INLINE_DEPTH_MAX) {
        struct vm_stream in = {vm, scopes + scope};

        scope = stream_number(&in);

        uint64_t method = memory_word(vm->memory, metadata + UINT64_C(8) * stream_number(&in) - 8);
        /* 0 stands for the entry of the method. */
        int64_t index = (int64_t)stream_number(&in) - 1;

        ids[count] = method_function(vm, method, MAX(index, 0));
        if (!ids[count++])
            return 0;
    }
    if (count)
        return count;
    ids[0] = method_function(vm, word_at(vm, at, NMETHOD_METHOD), pc < blob->frame_ready ? 0 : -1);
    return ids[0] != 0;
}
