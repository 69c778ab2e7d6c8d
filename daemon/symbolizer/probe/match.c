/* The functions and USDT sites of a file that a pattern names. Aliases count, unlike in a symtab.
 */
#include "daemon/symbolizer/probe/machine.h"
#include "daemon/symbolizer/request.h"
#include "lib/base/arena.h"
#include "lib/profile/demangle.h"

#include <fnmatch.h>
#include <stdio.h>

#define NOTE_TYPE_STAPSDT 3
#define VERSION_HIDDEN 0x8000
#define MATCH_NAME_MAX 1024

struct found_site {
    const char *name;
    uint64_t address, semaphore;
    enum probe_refusal refusal;
    uint64_t frame;
};

struct site_search {
    struct request_dso *dso;
    struct elf_image *image;
    enum probe_match_kind kind;
    const char *pattern;
    ARRAY(struct found_site) found;
    struct arena arena;
};

static void site_search_deinit(struct site_search *search) {
    array_deinit(&search->found);
    arena_deinit(&search->arena);
}

/* Go's (*T).f and C++'s operator[] can be written as they are. */
static bool search_wants(const struct site_search *search, const char *name) {
    return strcmp(search->pattern, name) == 0 ||
           (search->kind != MATCH_EXPORT && fnmatch(search->pattern, name, 0) == 0);
}

/* Of the names for one address, people know the one with the fewest underscores. */
static void search_add(struct site_search *search, struct found_site site) {
    site.name = arena_copy(&search->arena, site.name, strnlen(site.name, MATCH_NAME_MAX));
    if (!site.name)
        _exit(EXIT_FAILURE); /* a short list would pass for the whole */
    ARRAY_FOREACH (known, &search->found) {
        if (known->address != site.address)
            continue;
        if (strspn(site.name, "_") < strspn(known->name, "_"))
            known->name = site.name;
        known->refusal = known->refusal ?: site.refusal;
        return;
    }
    if (search->found.count <= PROBE_SITES_MAX && array_push(&search->found, site) < 0)
        _exit(EXIT_FAILURE);
}

/* Where the suffix of a compiler's specialised copy begins, as in f.isra.0; or the end. */
static size_t clone_suffix(const char *symbol) {
    static const char *const suffixes[] = {".isra.", ".constprop.", ".part.", ".lto_priv.",
                                           ".llvm."};
    size_t length = strlen(symbol);

    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        const char *found = strstr(symbol, suffixes[i]);

        length = found ? MIN(length, (size_t)(found - symbol)) : length;
    }
    return length;
}

static void search_function(struct site_search *search, const char *versioned, uint64_t address,
                            bool is_ifunc) {
    char symbol[DEMANGLED_MAX], bare[DEMANGLED_MAX], demangled[DEMANGLED_MAX];
    char label[2 * DEMANGLED_MAX];

    snprintf(symbol, sizeof(symbol), "%.*s", (int)strcspn(versioned, "@"), versioned);
    if (symbol_is_cold_part(symbol))
        return;

    size_t length = clone_suffix(symbol);

    snprintf(bare, sizeof(bare), "%.*s", (int)length, symbol);

    const char *name = search->kind == MATCH_EXPORT ? bare : demangle(bare, demangled);

    if (!search_wants(search, name) && (name == bare || !search_wants(search, bare)) &&
        (!symbol[length] || !search_wants(search, symbol)))
        return;
    /* A mangled name is how overloads are told apart. A .part may be in the list beside its whole.
     */
    snprintf(label, sizeof(label), "%s%s", strcmp(search->pattern, bare) == 0 ? bare : name,
             strstr(symbol + length, ".part.") ?: "");
    search_add(search, (struct found_site){.name = label,
                                           .address = address,
                                           .refusal = is_ifunc ? REFUSAL_IFUNC : REFUSAL_NONE});
}

static void search_symbols(struct site_search *search, const struct elf_file *file) {
    Elf_Data *versions = elf_section_data(elf_file_section(file, ".gnu.version", NULL));
    struct go_function unused;
    GElf_Versym version;
    GElf_Shdr header;
    GElf_Sym symbol;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        if (!gelf_getshdr(section, &header) ||
            (header.sh_type != SHT_DYNSYM &&
             (header.sh_type != SHT_SYMTAB || search->kind == MATCH_EXPORT)))
            continue;

        Elf_Data *data = elf_section_data(section);

        for (int i = 0;
             data && request_dso_begin(search->dso, PHASE_SYMBOLS) && gelf_getsym(data, i, &symbol);
             i++) {
            const char *name = elf_strptr(file->elf, header.sh_link, symbol.st_name);
            int type = GELF_ST_TYPE(symbol.st_info);
            bool superseded = search->kind == MATCH_EXPORT && versions &&
                              gelf_getversym(versions, i, &version) && version & VERSION_HIDDEN;

            if (name && symbol.st_shndx != SHN_UNDEF && !superseded &&
                (type == STT_FUNC || type == STT_GNU_IFUNC) &&
                !go_table_find(&search->image->go, symbol.st_value, &unused))
                search_function(search, name, symbol.st_value, type == STT_GNU_IFUNC);
        }
    }
}

static void search_functions(struct site_search *search, const struct elf_file *file) {
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    CLEANUP(elf_file_deinit) struct elf_file mini = ELF_FILE_INIT;
    CLEANUP(elf_file_deinit) struct elf_file debug = ELF_FILE_INIT;
    struct elf_image *image = search->image;
    struct go_function function;

    search_symbols(search, file);
    if (search->kind == MATCH_EXPORT)
        return;
    if (image->stripped && debug_file_open_mini(file, &bytes, &mini) >= 0)
        search_symbols(search, &mini);
    if (image->stripped && debug_file_open(&image->link, &search->dso->source, &debug) >= 0)
        search_symbols(search, &debug);
    for (uint64_t i = 0; i < image->go.count && request_dso_begin(search->dso, PHASE_SYMBOLS); i++)
        if (go_table_function(&image->go, i, &function) && search_wants(search, function.name))
            search_add(search,
                       (struct found_site){.name = function.name, .address = function.start});
}

/* The kernel raises a semaphore through a writable mapping of the file. */
static bool semaphore_offset(const struct elf_file *file, uint64_t address, uint64_t *offset) {
    GElf_Phdr header;

    for (int i = 0; i < SEGMENTS_MAX && gelf_getphdr(file->elf, i, &header); i++) {
        if (header.p_type == PT_LOAD && header.p_flags & PF_W &&
            address - header.p_vaddr < header.p_filesz) {
            *offset = header.p_offset + (address - header.p_vaddr);
            return *offset % 2 == 0;
        }
    }
    return false;
}

/* Equal for sites in one function that have the same rule for its frame; 0 if that is unknown. */
static uint64_t frame_identity(const struct site_search *search, uint64_t address) {
    struct symbol function;
    uint64_t rule[2];

    if (!image_find_unwind_entry(search->image, &search->dso->source, address, &function) ||
        !image_frame_rule(search->image, &search->dso->source, address, rule))
        return 0;
    return hash_bytes(function.start, rule, sizeof(rule)) | 1;
}

/* A note has three addresses, then the provider, the name and the arguments. */
static void search_note(struct site_search *search, const struct elf_file *file, const char *note,
                        size_t size) {
    struct {
        uint64_t site, base, semaphore;
    } addresses;
    char name[MATCH_NAME_MAX];
    uint8_t code[4] = {0};
    GElf_Shdr base;

    if (size <= sizeof(addresses) || note[size - 1])
        return;
    memcpy(&addresses, note, sizeof(addresses));

    const char *provider = note + sizeof(addresses), *site_name = provider + strlen(provider) + 1;

    if (site_name >= note + size)
        return;
    snprintf(name, sizeof(name), "%s:%s", provider, site_name);
    if (!search_wants(search, name))
        return;

    /* Prelinking moves the code, and leaves the notes as they were. */
    uint64_t moved =
        elf_file_section(file, ".stapsdt.base", &base) ? base.sh_addr - addresses.base : 0;
    struct found_site site = {.name = name, .address = addresses.site + moved};

    /* The linker leaves the notes of code that it has discarded. */
    if (!image_read_code(search->image, &search->dso->source, site.address, code, sizeof(code)))
        return;
    if (!native_is_nop(code) ||
        (addresses.semaphore &&
         !semaphore_offset(file, addresses.semaphore + moved, &site.semaphore)))
        site.refusal = REFUSAL_BAD_NOTE;
    site.frame = frame_identity(search, site.address);
    search_add(search, site);
}

static void search_notes(struct site_search *search, const struct elf_file *file) {
    Elf_Data *data = elf_section_data(elf_file_section(file, ".note.stapsdt", NULL));
    size_t name, description;
    GElf_Nhdr header;

    for (size_t at = 0; data && request_dso_begin(search->dso, PHASE_SYMBOLS) &&
                        (at = gelf_getnote(data, at, &header, &name, &description));)
        if (header.n_type == NOTE_TYPE_STAPSDT)
            search_note(search, file, (const char *)data->d_buf + description, header.n_descsz);
}

int request_probe_match(struct symbolizer_request *request) {
    CLEANUP(site_search_deinit) struct site_search search = {.dso = request->dsos};
    CLEANUP(elf_file_deinit) struct elf_file file = ELF_FILE_INIT;

    search.kind = (enum probe_match_kind)cursor_varint(&request->in);
    search.pattern = cursor_string(&request->in);
    if (!request->dso_count || !search.pattern || search.dso->key.kind != DSO_FILE)
        return -EPROTO;
    search.image = request_dso_image(search.dso);

    struct file_source *source = &search.dso->source;

    if (!search.image ||
        elf_file_open(&file, source->open(source, FILE_DSO, "", &(unsigned){0})) < 0)
        return 0;
    (search.kind == MATCH_USDT ? search_notes : search_functions)(&search, &file);

    bool native =
        file.header.e_machine == NATIVE_MACHINE && file.header.e_ident[EI_CLASS] == ELFCLASS64;

    ARRAY_FOREACH (site, &search.found) {
        uint64_t offset;

        if (!image_offset(search.image, site->address, &offset))
            continue;
        buffer_string(request->out, site->name);
        buffer_varint(request->out, site->address);
        buffer_varint(request->out, offset);
        buffer_varint(request->out, site->semaphore);
        buffer_varint(request->out, site->frame);
        buffer_varint(request->out, native ? site->refusal : REFUSAL_MACHINE);
    }
    return 0;
}
