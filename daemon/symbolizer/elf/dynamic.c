#include "daemon/symbolizer/elf/dynamic.h"

#define DYNAMIC_BYTES_MAX (64 * KIB)

/* `item` points at each `type` that a buffer holds. */
#define BUFFER_FOREACH(type, item, buffer)                                                  \
    for (const type *item = (const void *)(buffer)->data;                                   \
         item &&                                                                            \
         item < (const type *)(const void *)(buffer)->data + (buffer)->size / sizeof(type); \
         item++)

/* 0 if there is none. */
static uint64_t dynamic_value(const struct elf_file *file, int64_t tag) {
    CLEANUP(buffer_deinit) struct buffer entries = {0};
    GElf_Phdr segment;

    if (gelf_getclass(file->elf) != ELFCLASS64 || !elf_file_segment(file, PT_DYNAMIC, &segment) ||
        elf_file_read_at(file, segment.p_vaddr, MIN(segment.p_filesz, DYNAMIC_BYTES_MAX),
                         &entries) < 0)
        return 0;
    BUFFER_FOREACH (Elf64_Dyn, entry, &entries)
        if (entry->d_tag == tag || entry->d_tag == DT_NULL)
            return entry->d_un.d_val;
    return 0;
}

/* Nothing gives the size of the symbol table, but the hash table lists all that is exported. */
static uint64_t count_by_gnu_hash(const struct buffer *hash) {
    const uint32_t *words = (const void *)hash->data;
    uint64_t size = hash->size / sizeof(*words);
    uint64_t last = 0;

    if (size < 4)
        return 0;

    uint64_t buckets = 4 + 2 * (uint64_t)words[2];
    uint64_t chains = buckets + words[0];

    for (uint64_t i = buckets; i < MIN(chains, size); i++)
        last = MAX(last, words[i]);
    for (; last >= words[1] && chains + last - words[1] < size; last++)
        if (words[chains + last - words[1]] & 1)
            return last + 1;
    return 0;
}

static uint64_t count_symbols(const struct elf_file *file) {
    CLEANUP(buffer_deinit) struct buffer hash = {0};
    uint64_t address = dynamic_value(file, DT_HASH);

    if (address)
        return elf_file_read_at(file, address, 8, &hash) >= 0 && hash.size == 8
                   ? ((const uint32_t *)(const void *)hash.data)[1]
                   : 0;
    address = dynamic_value(file, DT_GNU_HASH);
    return address && elf_file_read_at(file, address, 16 * MIB, &hash) >= 0
               ? count_by_gnu_hash(&hash)
               : 0;
}

int dynamic_read_symbols(const struct elf_file *file, struct symtab *table) {
    CLEANUP(buffer_deinit) struct buffer symbols = {0};
    CLEANUP(buffer_deinit) struct buffer names = {0};
    uint64_t count = count_symbols(file);

    if (!count)
        return -ENOENT;

    int r =
        elf_file_read_at(file, dynamic_value(file, DT_SYMTAB), count * sizeof(Elf64_Sym), &symbols);

    if (r >= 0)
        r = elf_file_read_at(file, dynamic_value(file, DT_STRTAB), dynamic_value(file, DT_STRSZ),
                             &names);
    if (r < 0 || !buffer_cstring(&names))
        return r < 0 ? r : -ENOMEM;
    BUFFER_FOREACH (Elf64_Sym, entry, &symbols) {
        int type = ELF64_ST_TYPE(entry->st_info);

        if ((type != STT_FUNC && type != STT_GNU_IFUNC) || entry->st_shndx == SHN_UNDEF ||
            entry->st_name >= names.size)
            continue;

        struct symbol symbol = {(const char *)names.data + entry->st_name, entry->st_value,
                                entry->st_size};

        r = symtab_add(table, symbol, elf_symbol_binding(entry), false);
        if (r < 0)
            return r;
    }
    return 0;
}

/* A relocation with no symbol is relative. The packed kind, RELR, has its value in place. */
void dynamic_relocate(const struct elf_file *file, uint64_t start, struct buffer *data) {
    CLEANUP(buffer_deinit) struct buffer relocations = {0};

    if (data->size < 8 || elf_file_read_at(file, dynamic_value(file, DT_RELA),
                                           dynamic_value(file, DT_RELASZ), &relocations) < 0)
        return;
    BUFFER_FOREACH (Elf64_Rela, entry, &relocations)
        if (!ELF64_R_SYM(entry->r_info) && entry->r_offset - start <= data->size - 8)
            memcpy(data->data + (entry->r_offset - start), &entry->r_addend, 8);
}
