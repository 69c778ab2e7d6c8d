#include "daemon/symbolizer/elf/image.h"

#include "daemon/symbolizer/elf/dynamic.h"
#include "daemon/symbolizer/elf/go_module.h"
#include "daemon/symbolizer/elf/plt.h"

#include <sys/auxv.h>

static void debug_info_deinit(struct debug_info *debug) {
    lines_free(TAKE_PTR(debug->lines));
    dwarf_file_deinit(&debug->own);
    dwarf_file_deinit(&debug->shared);
}

static void drop_eh_frame(struct elf_image *image) {
    if (image->eh_frame)
        dwarf_cfi_end(TAKE_PTR(image->eh_frame));
    elf_file_deinit(&image->eh_file);
}

void image_free(struct elf_image *image) {
    if (!image)
        return;
    drop_eh_frame(image);
    debug_info_deinit(&image->debug);
    symtab_deinit(&image->debug_symbols);
    symtab_deinit(&image->symbols);
    symtab_deinit(&image->stubs);
    go_table_deinit(&image->go);
    TABLE_FOREACH (chunk, &image->chunks)
        free(table_pointer(chunk->value));
    table_deinit(&image->chunks);
    function_starts_deinit(&image->starts);
    array_deinit(&image->segments);
    buffer_deinit(&image->memory);
    free(image);
}

static int read_segments(struct elf_image *image, const struct elf_file *file) {
    GElf_Phdr header;

    for (int i = 0; i < SEGMENTS_MAX && gelf_getphdr(file->elf, i, &header); i++) {
        struct image_segment segment = {header.p_offset, header.p_filesz, header.p_vaddr};

        image->has_eh_frame |= header.p_type == PT_GNU_EH_FRAME;
        if (header.p_type == PT_LOAD && header.p_flags & PF_X &&
            array_push(&image->segments, segment) < 0)
            return -ENOMEM;
    }
    return image->segments.count ? 0 : -ENOEXEC;
}

/* Records a partial failure, and returns only the errors that make the whole image useless. */
static int record_partial_error(struct elf_image *image, int r) {
    if (r != -EBADMSG && r != -EFBIG)
        return r == -ENOENT ? 0 : r;
    image->partial_error = r;
    return 0;
}

static int read_mini_symbols(struct elf_image *image, const struct elf_file *file) {
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    CLEANUP(elf_file_deinit) struct elf_file mini = ELF_FILE_INIT;
    int r = debug_file_open_mini(file, &bytes, &mini);

    return r < 0 ? r : elf_file_read_symbols(&mini, SHT_SYMTAB, &image->starts, &image->symbols);
}

static int read_symbols(struct elf_image *image, const struct elf_file *file) {
    int r = elf_file_read_symbols(file, SHT_SYMTAB, &image->starts, &image->symbols);

    image->stripped = r < 0;
    r = record_partial_error(image, r);
    if (r < 0)
        return r;
    if (image->stripped) {
        r = record_partial_error(image, read_mini_symbols(image, file));
        if (r < 0)
            return r;
        r = record_partial_error(
            image, elf_file_has_sections(file)
                       ? elf_file_read_symbols(file, SHT_DYNSYM, &image->starts, &image->symbols)
                       : dynamic_read_symbols(file, &image->symbols));
        if (r < 0)
            return r;
    }
    symtab_finish(&image->symbols);
    return plt_read(file, &image->symbols, &image->stubs);
}

static bool has_debug_section(const struct elf_file *file, const char *name,
                              const char *compressed) {
    return elf_file_section(file, name, NULL) || elf_file_section(file, compressed, NULL);
}

static bool has_debug_frame(const struct elf_file *file) {
    return has_debug_section(file, ".debug_frame", ".zdebug_frame");
}

int image_new(struct elf_file *file, struct elf_image **out) {
    CLEANUP(image_freep) struct elf_image *image = malloc(sizeof(*image));

    if (!image)
        return -ENOMEM;
    *image = (struct elf_image){
        .status = file->opened,
        .machine = file->header.e_machine,
        .entry = file->header.e_entry,
        .partial_error = elf_file_is_complete(file) ? 0 : -EBADMSG,
        .has_eh_frame = elf_file_section(file, ".eh_frame", NULL),
        .has_dwarf = has_debug_section(file, ".debug_info", ".zdebug_info"),
        .has_debug_frame = has_debug_frame(file),
        .debug = {.own = DWARF_FILE_INIT, .shared = DWARF_FILE_INIT},
        .eh_file = ELF_FILE_INIT,
    };
    debug_link_read(file, &image->link);

    int r = read_segments(image, file);

    if (r < 0)
        return r;
    r = elf_file_read_starts(file, &image->starts);
    if (r < 0)
        return r;
    r = read_symbols(image, file);
    if (r < 0)
        return r;
    r = record_partial_error(image, go_module_read(file, &image->go));
    if (r < 0)
        return r;
    r = elf_file_detach(file);
    if (r < 0)
        return r;
    *out = TAKE_PTR(image);
    return 0;
}

int image_new_vdso(struct elf_image **image) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    CLEANUP(buffer_deinit) struct buffer copy = {0};
    CLEANUP(elf_file_deinit) struct elf_file file = ELF_FILE_INIT;

    if (!header || header->e_ident[EI_CLASS] != ELFCLASS64)
        return -ENOENT;
    buffer_append(&copy, header, header->e_shoff + (size_t)header->e_shnum * header->e_shentsize);

    int r = copy.failed ? -ENOMEM : elf_file_over(&file, copy.data, copy.size);

    if (r < 0)
        return r;
    r = image_new(&file, image);
    if (r < 0)
        return r;
    (*image)->memory = copy;
    copy = (struct buffer){0};
    return 0;
}

bool image_matches(const struct elf_image *image, const struct elf_file *file) {
    const struct stat *a = &image->status;
    const struct stat *b = &file->opened;

    return *image->link.build_id.hex && a->st_size == b->st_size && a->st_uid == b->st_uid &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec &&
           strcmp(image->link.build_id.hex, elf_file_build_id(file).hex) == 0;
}

bool image_address(const struct elf_image *image, uint64_t offset, uint64_t *address) {
    ARRAY_FOREACH (segment, &image->segments) {
        if (offset - segment->offset < segment->size) {
            *address = segment->address + (offset - segment->offset);
            return true;
        }
    }
    return false;
}

static int open_dso_file(struct elf_image *image, struct file_source *source,
                         struct elf_file *file) {
    unsigned candidate = 0;

    if (image->memory.size)
        return elf_file_over(file, image->memory.data, image->memory.size);
    return elf_file_open(file, source->open(source, FILE_DSO, "", &candidate));
}

static void load_debug_symbols(struct elf_image *image, struct file_source *source) {
    CLEANUP(elf_file_deinit) struct elf_file file = ELF_FILE_INIT;

    if (debug_file_open(&image->link, source, &file) < 0)
        return;

    int r = elf_file_read_symbols(&file, SHT_SYMTAB, &image->starts, &image->debug_symbols);

    if (r < 0 || elf_file_detach(&file) < 0)
        symtab_deinit(&image->debug_symbols);
    record_partial_error(image, r == -ENOMEM ? -EFBIG : r);
    symtab_finish(&image->debug_symbols);
}

bool image_find_own_symbol(struct elf_image *image, uint64_t address, struct symbol *found) {
    struct go_function function;

    /* Go's own names are those of its stack traces, and the same once the file is stripped. */
    if (go_table_find(&image->go, address, &function)) {
        *found = (struct symbol){function.name, function.start, function.size};
        return true;
    }
    return symtab_find(&image->stubs, address, found) ||
           symtab_find(&image->symbols, address, found);
}

bool image_find_symbol(struct elf_image *image, struct file_source *source, uint64_t address,
                       struct symbol *found) {
    if (image_find_own_symbol(image, address, found))
        return true;
    if (image->stripped && !image->debug_symbols.entries.count &&
        file_source_is_newer(source, &image->symbols_tried))
        load_debug_symbols(image, source);
    return symtab_find(&image->debug_symbols, address, found);
}

/* Reads the DWARF of `debug.own.file`, which is open. */
static void read_debug_info(struct elf_image *image, struct file_source *source) {
    struct debug_info *debug = &image->debug;
    int r = dwarf_file_read(&debug->own);

    if (r < 0) {
        record_partial_error(image, r);
        debug_info_deinit(debug);
    } else if (debug_file_open_shared(&debug->own, source, &debug->shared.file) >= 0 &&
               dwarf_file_read(&debug->shared) >= 0) {
        dwarf_setalt(debug->own.dwarf, debug->shared.dwarf);
    } else {
        dwarf_file_deinit(&debug->shared);
    }
}

static int open_debug_info(struct elf_image *image, struct file_source *source, bool in_dso) {
    return in_dso ? open_dso_file(image, source, &image->debug.own.file)
                  : debug_file_open(&image->link, source, &image->debug.own.file);
}

size_t image_find_lines(struct elf_image *image, struct file_source *source, uint64_t address,
                        struct source_frame frames[static INLINE_DEPTH_MAX]) {
    struct debug_info *debug = &image->debug;
    struct go_function function;

    if (go_table_find(&image->go, address, &function))
        return go_table_lines(&image->go, &function, address, frames);
    if (!debug->lines && file_source_is_newer(source, &image->debug_tried)) {
        if (!debug->own.dwarf && open_debug_info(image, source, image->has_dwarf) >= 0)
            read_debug_info(image, source);
        if (debug->own.dwarf && lines_new(&debug->own, &debug->lines) < 0)
            record_partial_error(image, -EFBIG);
    }
    return debug->lines ? lines_find(debug->lines, source, address, frames) : 0;
}

static void load_eh_frame(struct elf_image *image, struct file_source *source) {
    if (open_dso_file(image, source, &image->eh_file) < 0)
        return;
    image->eh_frame = dwarf_getcfi_elf(image->eh_file.elf);
    if (elf_file_detach(&image->eh_file) < 0 || !image->eh_frame)
        drop_eh_frame(image);
}

/* libdw reads all of a file's DWARF or none, so check for .debug_frame first. */
static void load_debug_frame(struct elf_image *image, struct file_source *source) {
    if (open_debug_info(image, source, image->has_debug_frame || image->has_dwarf) < 0)
        return;
    if (has_debug_frame(&image->debug.own.file))
        read_debug_info(image, source);
    else
        debug_info_deinit(&image->debug);
}

int image_find_frame(struct elf_image *image, struct file_source *source, uint64_t address,
                     Dwarf_Frame **frame) {
    if (image->has_eh_frame && !image->eh_frame &&
        file_source_is_newer(source, &image->eh_frame_tried))
        load_eh_frame(image, source);
    if (image->eh_frame && dwarf_cfi_addrframe(image->eh_frame, address, frame) == 0)
        return 0;
    if (!image->debug.own.dwarf && file_source_is_newer(source, &image->debug_frame_tried))
        load_debug_frame(image, source);

    Dwarf_CFI *debug_frame = image->debug.own.dwarf ? dwarf_getcfi(image->debug.own.dwarf) : NULL;

    if (debug_frame && dwarf_cfi_addrframe(debug_frame, address, frame) == 0)
        return 0;
    return image->has_eh_frame && !image->eh_frame ? -EIO : -ENOENT;
}
