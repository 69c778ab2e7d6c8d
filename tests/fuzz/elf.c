/*
 * A mapped file, through symbols, lines, CFI, the unwinder and the search for probes. A second ELF
 * header in the input starts its debug file, and the last bytes also make the registers and the
 * stack.
 */
#include "daemon/symbolizer/request.h"
#include "daemon/symbolizer/unwind/unwind.h"
#include "lib/base/file.h"
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>

#define QUERIES 24
#define STACK_WORDS 64
#define CODE_START UINT64_C(0x400000)
#define STACK_START UINT64_C(0x7ffd0000)

struct mapped_file {
    struct file_source source; /* first, so that `open` can cast it back */
    struct elf_image *image;
    struct cfi_rules rules;
};

static int dso_fd, debug_fd;
static int open_elfs;

const char *__lsan_default_suppressions(void);
typeof(elf_begin) __real_elf_begin, __wrap_elf_begin;
typeof(elf_memory) __real_elf_memory, __wrap_elf_memory;
typeof(elf_end) __real_elf_end, __wrap_elf_end;

/* On some damaged files elf_end does not free all. So our part is checked by counting the calls. */
const char *__lsan_default_suppressions(void) {
    return "leak:libelf";
}

static Elf *count_elf(Elf *elf) {
    open_elfs += elf != NULL;
    return elf;
}

Elf *__wrap_elf_begin(int fd, Elf_Cmd command, Elf *parent) {
    return count_elf(__real_elf_begin(fd, command, parent));
}

Elf *__wrap_elf_memory(char *bytes, size_t size) {
    return count_elf(__real_elf_memory(bytes, size));
}

int __wrap_elf_end(Elf *elf) {
    open_elfs -= elf != NULL;
    return __real_elf_end(elf);
}

static int open_file(struct file_source *source, enum file_role role, const char *name,
                     unsigned *candidate) {
    REQUIRE(role == FILE_DSO || strlen(name) > 0);
    return (*candidate)++ ? -ENOENT : dup(role == FILE_DSO ? dso_fd : debug_fd);
}

static void fill(int fd, const uint8_t *data, size_t size) {
    REQUIRE(pwrite(fd, data, size, 0) == (ssize_t)size && ftruncate(fd, (off_t)size) == 0);
}

/* So that the sanitizer sees a string that does not end. */
static void read_string(const char *text) {
    REQUIRE(!text || strlen(text) < SECTION_BYTES_MAX);
}

static void name(struct mapped_file *file, uint64_t offset) {
    struct source_frame frames[INLINE_DEPTH_MAX];
    struct symbol symbol;
    uint64_t address;

    if (!image_address(file->image, offset, &address))
        return;
    if (image_find_symbol(file->image, &file->source, address, &symbol))
        REQUIRE(address - symbol.start < symbol.size && strlen(symbol.name) <= SYMBOL_NAME_MAX);

    size_t count = image_find_lines(file->image, &file->source, address, frames);

    REQUIRE(count <= INLINE_DEPTH_MAX);
    for (size_t i = 0; i < count; i++) {
        read_string(frames[i].symbol);
        read_string(frames[i].directory);
        read_string(frames[i].file);
    }
}

static const struct cfi_rule *rule_at(void *owner, uint64_t offset, enum code_site site) {
    struct mapped_file *file = owner;

    return rules_find(&file->rules, file->image, &file->source, offset, site);
}

/* Random words would seldom point anywhere. */
static uint64_t word_from(uint8_t byte, const struct code_range *code) {
    if (byte < 0x80)
        return code->start + (code->end - code->start) * byte / 0x80;
    return byte < 0xf0 ? STACK_START + UINT64_C(8) * (byte - 0x80U) : (uint64_t)(byte - 0xf8);
}

static void unwind_from(const struct arch_regs *arch, const struct code_range *code, uint64_t pc,
                        const uint8_t bytes[STACK_WORDS]) {
    static struct unwind_result out;
    uint64_t stack[STACK_WORDS], registers[ARCH_REGS_MAX], chain[STACK_WORDS / 2] = {pc};

    for (size_t i = 0; i < STACK_WORDS; i++)
        stack[i] = word_from(bytes[i], code);
    for (size_t i = 1; i < COUNT_OF(chain); i++)
        chain[i] = stack[2 * i - 1];
    memcpy(registers, stack, sizeof(registers));
    registers[arch_regs_pc_index(arch)] = pc;
    registers[arch_regs_sample_index(arch, arch->sp)] = STACK_START;
    registers[arch_regs_sample_index(arch, arch->fp)] = stack[STACK_WORDS - 1];
    unwind(&(struct unwind_input){arch, code, 1, rule_at, registers, (uint8_t *)stack,
                                  sizeof(stack) - 2 * (size_t)bytes[STACK_WORDS - 2], chain,
                                  .chain_length = COUNT_OF(chain)},
           &out);
    REQUIRE(out.depth >= 1 && out.depth <= STACK_DEPTH_MAX);
    REQUIRE(out.addresses[0] == pc && !out.is_return[0]);
    for (size_t i = 1; i < out.depth; i++)
        REQUIRE(out.addresses[i] >= code->start && out.addresses[i] <= code->end);
}

static void query(struct mapped_file *file, const uint8_t bytes[STACK_WORDS]) {
    const struct elf_image *image = file->image;
    const struct arch_regs *arch = arch_regs_for(image->machine);
    const struct image_segment *segment = image->segments.items;
    uint64_t size = MIN(segment->size, MIB);
    struct code_range code = {CODE_START, CODE_START + size, segment->offset, file};

    for (uint64_t i = 0; i < QUERIES; i++) {
        uint64_t at = size * i / QUERIES + bytes[i] % 8;

        name(file, segment->offset + at);
        if (arch)
            unwind_from(arch, &code, CODE_START + at, bytes);
        file->source.generation += i == QUERIES / 2;
    }
    if (arch)
        rules_keep_frame_pointers(&file->rules, file->image, &file->source);
}

static void ask(struct mapped_file *file, int (*serve)(struct symbolizer_request *),
                uint64_t number, const char *pattern, struct buffer *out) {
    static struct symbolizer_shm shm;
    CLEANUP(buffer_deinit) struct buffer in = {0};
    struct symbolizer symbolizer = {.shm = &shm};
    struct request_dso dso = {.source = file->source,
                              .symbolizer = &symbolizer,
                              .key.kind = DSO_FILE,
                              .entry = &(struct cache_entry){.image = file->image}};

    buffer_varint(&in, number);
    buffer_string(&in, pattern);
    buffer_clear(out);
    REQUIRE(serve(&(struct symbolizer_request){&symbolizer, cursor_over(in.data, in.size), out,
                                               &dso, 1}) == 0);
}

/* Each match is in an executable segment, and each function is decoded. */
static void find_probes(struct mapped_file *file, enum probe_match_kind kind) {
    CLEANUP(buffer_deinit) struct buffer matches = {0};
    CLEANUP(buffer_deinit) struct buffer body = {0};

    ask(file, request_probe_match, kind, "*", &matches);

    struct cursor in = cursor_over(matches.data, matches.size);

    for (size_t i = 0; in.left && i < QUERIES; i++) {
        uint64_t address;

        REQUIRE(cursor_string(&in));

        uint64_t start = cursor_varint(&in);

        REQUIRE(image_address(file->image, cursor_varint(&in), &address));
        cursor_varint(&in); /* the semaphore */
        cursor_varint(&in); /* the frame */
        REQUIRE(cursor_varint(&in) < REFUSAL_COUNT);
        ask(file, request_probe_body, start, "", &body);
    }
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    dso_fd = memfd_create("dso", 0);
    debug_fd = memfd_create("debug", 0);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < STACK_WORDS)
        return 0;

    const uint8_t *debug = memmem(data + 1, size - 1, ELFMAG, SELFMAG) ?: data + size;
    struct mapped_file file = {.source = {open_file, .generation = 1}};
    struct elf_file elf = ELF_FILE_INIT;
    unsigned fds = count_low_fds();

    fill(dso_fd, data, (size_t)(debug - data));
    fill(debug_fd, debug, (size_t)(data + size - debug));
    if (elf_file_open(&elf, dup(dso_fd)) == 0 && image_new(&elf, &file.image) == 0) {
        query(&file, data + size - STACK_WORDS);
        find_probes(&file, MATCH_FUNCTION);
        find_probes(&file, MATCH_USDT);
    }
    elf_file_deinit(&elf);
    /* An image holds no fd between calls. */
    REQUIRE(count_low_fds() == fds);
    rules_deinit(&file.rules);
    image_free(file.image);
    REQUIRE(open_elfs == 0);
    return 0;
}
