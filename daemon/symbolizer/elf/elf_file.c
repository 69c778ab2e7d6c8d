#include "daemon/symbolizer/elf/elf_file.h"

#include "lib/base/file.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <stdio.h>

static int read_header(struct elf_file *file) {
    if (file->elf && elf_kind(file->elf) == ELF_K_ELF && gelf_getehdr(file->elf, &file->header))
        return 0;
    elf_file_deinit(file);
    return -ENOEXEC;
}

int elf_file_open(struct elf_file *file, int fd) {
    if (fd < 0)
        return fd;
    *file = (struct elf_file){.fd = fd};
    elf_version(EV_CURRENT);
    if (fstat(fd, &file->opened) == 0)
        file->elf = elf_begin(fd, ELF_C_READ, NULL);
    return read_header(file);
}

int elf_file_over(struct elf_file *file, void *bytes, size_t size) {
    elf_version(EV_CURRENT);
    *file = (struct elf_file){.fd = -1, .elf = elf_memory(bytes, size)};
    file->opened.st_size = (off_t)size;
    return read_header(file);
}

int elf_file_detach(struct elf_file *file) {
    CLEANUP(closep) int fd = TAKE_FD(file->fd);
    struct stat now;

    if (fd < 0)
        return 0;
    elf_cntl(file->elf, ELF_C_FDDONE);
    if (fstat(fd, &now) < 0)
        return negative_errno();
    if (now.st_size != file->opened.st_size || now.st_mtim.tv_sec != file->opened.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != file->opened.st_mtim.tv_nsec)
        return -ESTALE;
    return 0;
}

void elf_file_deinit(struct elf_file *file) {
    elf_end(TAKE_PTR(file->elf));
    closep(&file->fd);
}

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header) {
    GElf_Shdr unused;
    size_t names;

    header = header ? header : &unused;
    if (elf_getshdrstrndx(file->elf, &names) < 0)
        return NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        if (!gelf_getshdr(section, header) || header->sh_type == SHT_NOBITS)
            continue;

        const char *found = elf_strptr(file->elf, names, header->sh_name);

        if (found && strcmp(found, name) == 0)
            return section;
    }
    return NULL;
}

Elf_Data *elf_section_data(Elf_Scn *section) {
    GElf_Shdr header;

    if (!section || !gelf_getshdr(section, &header) || header.sh_size > SECTION_BYTES_MAX)
        return NULL;

    Elf_Data *data = elf_getdata(section, NULL);

    return data && data->d_buf ? data : NULL;
}

int elf_section_error(const struct elf_file *file, Elf_Scn *section) {
    uint64_t size = (uint64_t)file->opened.st_size;
    GElf_Shdr header;

    return gelf_getshdr(section, &header) && header.sh_size > MIB && header.sh_offset <= size &&
                   header.sh_size <= size - header.sh_offset
               ? -EFBIG
               : -EBADMSG;
}

bool elf_file_segment(const struct elf_file *file, GElf_Word type, GElf_Phdr *header) {
    for (int i = 0; i < SEGMENTS_MAX && gelf_getphdr(file->elf, i, header); i++)
        if (header->p_type == type)
            return true;
    return false;
}

static int read_bytes(const struct elf_file *file, uint64_t offset, uint64_t size,
                      struct buffer *out) {
    uint64_t file_size = (uint64_t)file->opened.st_size;

    if (offset > file_size || size > file_size - offset)
        return -EBADMSG;

    uint8_t *room = size <= SECTION_BYTES_MAX ? buffer_reserve(out, size) : NULL;

    if (!room)
        return -EFBIG;
    if (file->fd < 0)
        memcpy(room, elf_rawfile(file->elf, NULL) + offset, size);
    else if (file_pread_all(file->fd, room, size, offset) < 0)
        return -EBADMSG;
    out->size += size;
    return 0;
}

int elf_file_read_at(const struct elf_file *file, uint64_t address, uint64_t size,
                     struct buffer *out) {
    GElf_Phdr header;

    for (int i = 0; i < SEGMENTS_MAX && gelf_getphdr(file->elf, i, &header); i++) {
        uint64_t skipped = address - header.p_vaddr;

        if (header.p_type == PT_LOAD && skipped < header.p_filesz)
            return read_bytes(file, header.p_offset + skipped, MIN(size, header.p_filesz - skipped),
                              out);
    }
    return -EBADMSG;
}

bool elf_file_has_sections(const struct elf_file *file) {
    return elf_nextscn(file->elf, NULL);
}

bool elf_file_is_complete(const struct elf_file *file) {
    uint64_t size = (uint64_t)file->opened.st_size;

    return file->header.e_shoff <= size &&
           (uint64_t)file->header.e_shnum * file->header.e_shentsize <= size - file->header.e_shoff;
}

struct build_id build_id_from(const void *bytes, size_t size) {
    struct build_id id = {""};

    for (size_t i = 0; size <= BUILD_ID_BYTES_MAX && i < size; i++)
        snprintf(id.hex + 2 * i, 3, "%02x", ((const uint8_t *)bytes)[i]);
    return id;
}

struct build_id elf_file_build_id(const struct elf_file *file) {
    const void *bytes = NULL;
    ssize_t size = dwelf_elf_gnu_build_id(file->elf, &bytes);

    return build_id_from(bytes, size > 0 ? (size_t)size : 0);
}

int elf_file_read_starts(const struct elf_file *file, struct function_starts *starts) {
    /* The one encoding that linkers write. */
    static const uint8_t usual[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                                    DW_EH_PE_datarel | DW_EH_PE_sdata4};
    CLEANUP(buffer_deinit) struct buffer data = {0};
    GElf_Phdr header;
    int32_t pair[2];

    if (!elf_file_segment(file, PT_GNU_EH_FRAME, &header) ||
        elf_file_read_at(file, header.p_vaddr, header.p_filesz, &data) < 0 || data.size < 12 ||
        memcmp(data.data, usual, sizeof(usual)) != 0)
        return 0;
    starts->bias = header.p_vaddr - header.p_offset;
    for (size_t at = 12; at + sizeof(pair) <= data.size; at += sizeof(pair)) {
        memcpy(pair, data.data + at, sizeof(pair));

        uint64_t start = header.p_vaddr + (uint64_t)(int64_t)pair[0];

        if (starts->count && start <= starts->items[starts->count - 1])
            continue;
        if (array_push(&starts->entries, header.p_offset + (uint64_t)(int64_t)pair[1]) < 0 ||
            array_push(starts, start) < 0)
            return -ENOMEM;
    }
    return 0;
}

void function_starts_deinit(struct function_starts *starts) {
    array_deinit(&starts->entries);
    array_deinit(starts);
}

uint64_t function_starts_after(const struct function_starts *starts, uint64_t address) {
    size_t low = address_upper_bound(starts->items, starts->count, sizeof(*starts->items), address);

    return low < starts->count ? starts->items[low] : UINT64_MAX;
}

/* How many bytes of code follow a symbol in its section; 0 if it does not name code. */
static uint64_t code_after(const struct elf_file *file, const GElf_Sym *symbol) {
    int type = GELF_ST_TYPE(symbol->st_info);
    GElf_Shdr section;

    if ((type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE) ||
        symbol->st_shndx == SHN_UNDEF || symbol->st_shndx >= SHN_LORESERVE ||
        !gelf_getshdr(elf_getscn(file->elf, symbol->st_shndx), &section) ||
        !(section.sh_flags & SHF_EXECINSTR) ||
        symbol->st_value - section.sh_addr >= section.sh_size)
        return 0;
    return section.sh_addr + section.sh_size - symbol->st_value;
}

enum symbol_binding elf_symbol_binding(const GElf_Sym *symbol) {
    int binding = GELF_ST_BIND(symbol->st_info);

    return binding == STB_LOCAL ? SYMBOL_LOCAL : binding == STB_WEAK ? SYMBOL_WEAK : SYMBOL_GLOBAL;
}

static int add_symbols(const struct elf_file *file, Elf_Scn *section, const GElf_Shdr *header,
                       const struct function_starts *starts, struct symtab *table) {
    Elf_Scn *strings = elf_getscn(file->elf, header->sh_link);
    Elf_Data *data = elf_section_data(section);
    GElf_Sym entry;

    if (!data || !elf_section_data(strings))
        return elf_section_error(file, data ? strings : section);
    for (int i = 0; gelf_getsym(data, i, &entry); i++) {
        uint64_t room = code_after(file, &entry);

        if (!room)
            continue;

        struct symbol symbol = {elf_strptr(file->elf, header->sh_link, entry.st_name),
                                entry.st_value, MIN(entry.st_size, room)};

        if (!symbol.name)
            return -EBADMSG;
        if (symbol.name[0] == '$' || strncmp(symbol.name, ".L", 2) == 0)
            continue;
        /* What follows a label may be a function whose own symbol was stripped. */
        if (!entry.st_size && header->sh_type == SHT_SYMTAB)
            symbol.size = MIN(room, function_starts_after(starts, symbol.start) - symbol.start);

        int r = symtab_add(table, symbol, elf_symbol_binding(&entry), !entry.st_size);

        if (r < 0)
            return r;
    }
    return 0;
}

int elf_file_read_symbols(const struct elf_file *file, GElf_Word type,
                          const struct function_starts *starts, struct symtab *table) {
    GElf_Shdr header;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type == type)
            return add_symbols(file, section, &header, starts, table);
    return -ENOENT;
}
