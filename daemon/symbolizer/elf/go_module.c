/*
 * The table's section is merged into others by some linkers, and its header lacks the address of
 * the code from Go 1.26 on. The runtime's `moduledata` has both, so that is sought in the data.
 */
#include "daemon/symbolizer/elf/go_module.h"

#include "daemon/symbolizer/elf/dynamic.h"

/* The words of moduledata that have kept their place since Go 1.16. */
enum {
    MODULE_HEADER,
    MODULE_NAMES,
    MODULE_FUNCTIONS = 13, /* each slice is an address, a length and a capacity */
    MODULE_FUNCTIONS_SIZE,
    MODULE_FUNCTION_INDEX = 16,
    MODULE_MAX_PC = 21,
    MODULE_TEXT,
    /* `gofunc` is word 38 in 1.18, 40 from 1.20 and 43 in 1.27. */
    MODULE_GOFUNC_FIRST = 38,
    MODULE_WORDS = 48,
};

#define HEADER_BYTES_MAX 256
#define LAST_TREE_BYTES_MAX MIB
#define CANDIDATES_MAX 4

static bool is_moduledata(const uint64_t *words) {
    return words[MODULE_HEADER] && words[MODULE_NAMES] > words[MODULE_HEADER] &&
           words[MODULE_NAMES] - words[MODULE_HEADER] <= HEADER_BYTES_MAX &&
           words[MODULE_NAMES + 1] == words[MODULE_NAMES + 2] &&
           words[MODULE_FUNCTIONS] > words[MODULE_NAMES] &&
           words[MODULE_FUNCTIONS] == words[MODULE_FUNCTION_INDEX] &&
           words[MODULE_FUNCTIONS_SIZE] == words[MODULE_FUNCTIONS_SIZE + 1] &&
           words[MODULE_TEXT] < words[MODULE_MAX_PC];
}

static void read_inline_trees(const struct elf_file *file, const uint64_t *words,
                              struct go_table *table) {
    uint64_t last;

    if (!go_table_last_tree(table, &last))
        return;
    for (size_t i = MODULE_GOFUNC_FIRST; i < MODULE_WORDS; i++) {
        if (elf_file_read_at(file, words[i], last + LAST_TREE_BYTES_MAX, &table->inline_trees) >=
                0 &&
            go_table_trees_fit(table))
            return;
        buffer_deinit(&table->inline_trees);
    }
}

static int read_table(const struct elf_file *file, const uint64_t *words, struct go_table *table) {
    uint64_t size = words[MODULE_FUNCTIONS] + words[MODULE_FUNCTIONS_SIZE] - words[MODULE_HEADER];
    int r = elf_file_read_at(file, words[MODULE_HEADER], size, &table->bytes);

    table->text = words[MODULE_TEXT];
    r = r < 0 ? r : go_table_parse(table);
    /* They differ if the linker put code of its own between Go's, and offsets would mislead. */
    if (r >= 0 && go_table_text_size(table) != words[MODULE_MAX_PC] - words[MODULE_TEXT])
        r = -EBADMSG;
    if (r >= 0)
        read_inline_trees(file, words, table);
    else
        go_table_deinit(table);
    return r;
}

static int search_segment(const struct elf_file *file, const GElf_Phdr *segment,
                          struct go_table *table, unsigned *tried) {
    CLEANUP(buffer_deinit) struct buffer data = {0};
    uint64_t start = roundup(segment->p_vaddr, sizeof(uint64_t));
    int r = elf_file_read_at(file, start, segment->p_filesz, &data);

    if (r < 0)
        return r;
    dynamic_relocate(file, start, &data);

    const uint64_t *words = (const void *)data.data;

    for (size_t i = 0; i + MODULE_WORDS <= data.size / 8 && *tried < CANDIDATES_MAX; i++) {
        if (!is_moduledata(words + i))
            continue;
        ++*tried;
        r = read_table(file, words + i, table);
        if (r != -EBADMSG)
            return r;
    }
    return -EBADMSG;
}

int go_module_read(const struct elf_file *file, struct go_table *table) {
    GElf_Phdr segment;
    unsigned tried = 0;

    if (gelf_getclass(file->elf) != ELFCLASS64 ||
        (elf_file_has_sections(file) && !elf_file_section(file, ".go.buildinfo", NULL) &&
         !elf_file_section(file, ".gopclntab", NULL)))
        return -ENOENT;
    for (int i = 0; i < SEGMENTS_MAX && gelf_getphdr(file->elf, i, &segment); i++) {
        int r = segment.p_type == PT_LOAD && segment.p_flags & PF_W
                    ? search_segment(file, &segment, table, &tried)
                    : -EBADMSG;

        if (r != -EBADMSG)
            return r == -ENOMEM ? -EFBIG : r;
    }
    return -ENOENT;
}
