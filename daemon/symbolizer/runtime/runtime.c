/* The table of runtimes, and how a file is known for one of them. */
#include "daemon/symbolizer/runtime/runtime.h"

static const struct runtime *const runtimes[] = {&cpython_runtime, &hotspot_runtime};

bool runtime_is_library(const char *name) {
    for (size_t i = 0; name && i < COUNT_OF(runtimes); i++)
        if (runtimes[i]->library && strcmp(runtimes[i]->library, name) == 0)
            return true;
    return false;
}

static bool has_function(const struct symtab *table, const char *name) {
    return table->names.size &&
           memmem(table->names.data, table->names.size, name, strlen(name) + 1);
}

/* An image keeps only functions, and one name for each. */
static void read_exports(struct runtime_file *file, const struct elf_file *elf) {
    GElf_Shdr header;
    Elf_Scn *section = elf_file_section(elf, ".dynsym", &header);
    Elf_Data *data = section ? elf_section_data(section) : NULL;
    const char *const *wanted = file->runtime->symbols;
    GElf_Sym symbol;

    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(elf->elf, header.sh_link, symbol.st_name);

        for (size_t j = 0; name && j < RUNTIME_SYMBOLS_MAX && wanted[j]; j++)
            if (symbol.st_shndx != SHN_UNDEF && strcmp(name, wanted[j]) == 0)
                file->symbols[j] = (struct runtime_symbol){symbol.st_value, symbol.st_size};
    }
}

void runtime_file_examine(struct runtime_file *file, const struct elf_image *image,
                          struct file_source *source) {
    const struct runtime *found = NULL;

    if (file->examined)
        return;
    for (size_t i = 0; i < COUNT_OF(runtimes); i++)
        if (has_function(&image->symbols, runtimes[i]->marker))
            found = runtimes[i];
    file->examined = !found;

    CLEANUP(elf_file_deinit) struct elf_file elf = ELF_FILE_INIT;

    if (!found || elf_file_open(&elf, source->open(source, FILE_DSO, "", &(unsigned){0})) < 0)
        return;
    file->runtime = found;
    read_exports(file, &elf);
    file->examined = true;
    /* A program may have a function of that name, or link the runtime and export nothing. */
    if (!file->symbols[0].address)
        file->runtime = NULL;
}
