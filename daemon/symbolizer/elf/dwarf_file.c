#include "daemon/symbolizer/elf/dwarf_file.h"

#include <zstd.h>

#define COMPRESSION_ZSTD 2 /* ELFCOMPRESS_ZSTD, which libelf knows from 0.189 */
#define VIEW_NAMES_BYTES 256

/* An ELF file with nothing but the names of its sections. */
struct view_image {
    Elf64_Ehdr header;
    Elf64_Shdr sections[VIEW_SECTIONS_MAX + 2];
    char names[VIEW_NAMES_BYTES];
};

void dwarf_file_deinit(struct dwarf_file *file) {
    dwarf_end(file->dwarf);
    elf_end(file->view);
    elf_file_deinit(&file->file);
    ARRAY_FOREACH (block, &file->blocks)
        free(*block);
    array_deinit(&file->blocks);
    *file = DWARF_FILE_INIT;
}

static void *add_block(struct dwarf_file *file, size_t size) {
    void *block = array_reserve(&file->blocks, 1) < 0 ? NULL : calloc(1, size);

    if (block)
        file->blocks.items[file->blocks.count++] = block;
    return block;
}

/* libelf lets its user replace a section's data, and libdw then sees that. */
static int replace_data(Elf_Scn *section, const void *bytes, size_t size) {
    Elf_Data *data = elf_getdata(section, NULL);

    if (!data)
        return -EBADMSG;
    data->d_buf = (void *)bytes;
    data->d_size = size;
    data->d_type = ELF_T_BYTE;
    return 0;
}

static int unpack_zstd(struct dwarf_file *file, Elf_Scn *section, GElf_Shdr *header) {
    size_t skipped = gelf_fsize(file->file.elf, ELF_T_CHDR, 1, EV_CURRENT);
    Elf_Data *packed = elf_section_data(section);
    GElf_Chdr packing;

    if (!packed || !gelf_getchdr(section, &packing) || packing.ch_type != COMPRESSION_ZSTD ||
        packed->d_size < skipped)
        return 0;

    void *bytes =
        packing.ch_size <= SECTION_BYTES_MAX ? add_block(file, packing.ch_size + 1) : NULL;

    if (!bytes)
        return -EFBIG;
    if (ZSTD_decompress(bytes, packing.ch_size, (const uint8_t *)packed->d_buf + skipped,
                        packed->d_size - skipped) != packing.ch_size)
        return -EBADMSG;
    header->sh_flags &= ~(GElf_Xword)SHF_COMPRESSED;
    header->sh_size = packing.ch_size;
    return gelf_update_shdr(section, header) ? replace_data(section, bytes, packing.ch_size)
                                             : -EBADMSG;
}

struct dwarf_section dwarf_file_section(const struct dwarf_file *file, const char *name) {
    Elf_Data *data = elf_section_data(elf_file_section(&file->file, name, NULL));

    return (struct dwarf_section){name, data ? data->d_buf : NULL, data ? data->d_size : 0};
}

/* libdw 0.188 runs off the end of a section of strings that lacks its last NUL. */
static bool strings_end(const struct dwarf_file *file) {
    static const char *const names[] = {".debug_str", ".debug_line_str", ".debug_str.dwo"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct dwarf_section strings = dwarf_file_section(file, names[i]);

        if (strings.size && strings.bytes[strings.size - 1])
            return false;
    }
    return true;
}

/* Where programs share only strings, dwz makes a file that libdw would say has no DWARF. */
static int view_strings(struct dwarf_file *file) {
    static const uint8_t no_frames[4];
    Elf_Scn *strings = elf_file_section(&file->file, ".debug_str", NULL);

    if (!strings)
        return -ENOENT;
    elf_compress(strings, 0, 0);

    const struct dwarf_section sections[] = {dwarf_file_section(file, ".debug_str"),
                                             {".debug_frame", no_frames, sizeof(no_frames)}};

    return dwarf_file_view(file, &file->file, sections, COUNT_OF(sections));
}

static int unpack_all_zstd(struct dwarf_file *file) {
    GElf_Shdr header;
    int r = 0;

    for (Elf_Scn *section = NULL; r >= 0 && (section = elf_nextscn(file->file.elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_flags & SHF_COMPRESSED)
            r = unpack_zstd(file, section, &header);
    return r;
}

int dwarf_file_read_sections(struct dwarf_file *file) {
    int r = unpack_all_zstd(file);

    if (r < 0)
        return r;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->file.elf, section));) {
        elf_compress(section, 0, 0);
        elf_section_data(section);
    }
    return dwarf_file_section(file, ".debug_info.dwo").size && strings_end(file)
               ? elf_file_detach(&file->file)
               : -EBADMSG;
}

int dwarf_file_read(struct dwarf_file *file) {
    Elf_Scn *units = elf_file_section(&file->file, ".debug_info", NULL);
    int r = unpack_all_zstd(file);

    if (r < 0)
        return r;
    file->dwarf = dwarf_begin_elf(file->file.elf, DWARF_C_READ, NULL);
    if (!file->dwarf)
        r = units ? elf_section_error(&file->file, units) : view_strings(file);
    if (r < 0)
        return r;
    /* This is ours to read, which cannot be done once the file is detached. */
    dwarf_file_section(file, ".debug_sup");
    return strings_end(file) ? elf_file_detach(&file->file) : -EBADMSG;
}

static void view_init(struct view_image *image, const struct elf_file *like,
                      const struct dwarf_section *sections, size_t count) {
    char *name = image->names + 1;

    image->header = like->header;
    image->header.e_ident[EI_CLASS] = ELFCLASS64;
    image->header.e_phoff = image->header.e_phnum = 0;
    image->header.e_shoff = offsetof(struct view_image, sections);
    image->header.e_shentsize = sizeof(Elf64_Shdr);
    image->header.e_shstrndx = (Elf64_Half)(count + 1);
    image->header.e_shnum = (Elf64_Half)(count + 2);
    for (size_t i = 0; i < count; i++) {
        image->sections[i + 1] = (Elf64_Shdr){
            .sh_name = (Elf64_Word)(name - image->names), .sh_type = SHT_PROGBITS, .sh_size = 1};
        name = stpcpy(name, sections[i].name) + 1;
    }
    image->sections[count + 1] = (Elf64_Shdr){
        .sh_type = SHT_STRTAB,
        .sh_offset = offsetof(struct view_image, names),
        .sh_size = sizeof(image->names),
    };
}

int dwarf_file_view(struct dwarf_file *file, const struct elf_file *like,
                    const struct dwarf_section *sections, size_t count) {
    struct view_image *image = add_block(file, sizeof(*image));

    if (!image)
        return -ENOMEM;
    view_init(image, like, sections, count);
    file->view = elf_memory((char *)image, sizeof(*image));
    for (size_t i = 0; i < count; i++)
        if (replace_data(elf_getscn(file->view, i + 1), sections[i].bytes, sections[i].size) < 0)
            return -EBADMSG;
    file->dwarf = dwarf_begin_elf(file->view, DWARF_C_READ, NULL);
    return file->dwarf ? 0 : -EBADMSG;
}
