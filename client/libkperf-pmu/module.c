#include "client/libkperf-pmu/module.h"

#include "client/libkperf-pmu/internal.h"
#include "lib/profile/demangle.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

struct elf_module {
    Dwfl *dwfl;
    Dwfl_Module *module; /* reported at the addresses that it was linked for */
};

struct owned_symbol {
    struct Symbol public;
    struct arena arena;
};

void module_free(struct elf_module *module) {
    dwfl_end(module->dwfl);
    free(module);
}

static int module_init(struct elf_module *module, const char *path, int absent) {
    static const Dwfl_Callbacks callbacks = {.find_debuginfo = dwfl_standard_find_debuginfo};
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;

    if (fd < 0)
        return fail(errno == ENOENT ? absent : LIBSYM_ERR_OPEN_FILE_FAILED, "Cannot open '%s': %m.",
                    path);
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return fail(absent, "'%s' is not a regular file.", path);
    if (!(module->dwfl = dwfl_begin(&callbacks)))
        return fail_memory();
    module->module = dwfl_report_elf(module->dwfl, path, path, fd, 0, true);
    if (!module->module)
        return fail(LIBSYM_ERR_ELFIN_FOMAT_FAILED, "Cannot read '%s': %s.", path, dwfl_errmsg(-1));
    fd = -1;
    dwfl_report_end(module->dwfl, NULL, NULL);
    return 0;
}

struct elf_module *module_open(const char *root, const char *path, int absent) {
    CLEANUP(module_freep) struct elf_module *module = calloc(1, sizeof(*module));
    CLEANUP(buffer_deinit) struct buffer whole = {0};

    buffer_printf(&whole, "%s%s", root, path ?: "");
    if (!module || !buffer_cstring(&whole)) {
        fail_memory();
        return NULL;
    }
    return module_init(module, buffer_cstring(&whole), absent) < 0 ? NULL : TAKE_PTR(module);
}

void module_span(const struct elf_module *module, uint64_t *start, uint64_t *end) {
    dwfl_module_info(module->module, NULL, start, end, NULL, NULL, NULL, NULL);
}

bool module_mapped_at(const struct elf_module *module, uint64_t offset, uint64_t *address) {
    GElf_Addr bias;
    Elf *elf = dwfl_module_getelf(module->module, &bias);
    GElf_Phdr segment;

    for (int i = 0; elf && gelf_getphdr(elf, i, &segment); i++) {
        /* A mapping begins on a page, which may be before its segment does. */
        if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
            offset < segment.p_offset + segment.p_filesz) {
            *address = segment.p_vaddr + (offset - segment.p_offset);
            return true;
        }
    }
    return false;
}

/* Of the function that was compiled here, and not of one that was inlined into it. */
static unsigned find_first_line(Dwfl_Module *module, uint64_t address) {
    Dwarf_Addr bias;
    Dwarf_Die *unit = dwfl_module_addrdie(module, address, &bias);
    CLEANUP(freep) Dwarf_Die *scopes = NULL, *outer = NULL;
    int count = unit && dwarf_getscopes(unit, address - bias, &scopes) > 0
                    ? dwarf_getscopes_die(scopes, &outer)
                    : 0;
    int line = 0;

    for (int i = 0; i < count && !line; i++)
        if (dwarf_tag(&outer[i]) == DW_TAG_subprogram)
            dwarf_decl_line(&outer[i], &line);
    return (unsigned)line;
}

void module_name(struct elf_module *module, bool lines, struct arena *arena,
                 struct Symbol *symbol) {
    uint64_t address = symbol->codeMapAddr;
    char demangled[DEMANGLED_MAX];
    GElf_Off offset;
    GElf_Sym found;
    const char *name =
        dwfl_module_addrinfo(module->module, address, &offset, &found, NULL, NULL, NULL);

    /* libdwfl also offers the nearest label before an address that is in no function. */
    if (name && offset < MAX(found.st_size, 1)) {
        symbol->mangleName = arena_strdup(arena, name);
        symbol->symbolName = arena_strdup(arena, demangle(name, demangled));
        symbol->offset = offset;
        symbol->codeMapEndAddr = address - offset + found.st_size;
    }

    Dwfl_Line *line = lines ? dwfl_module_getsrc(module->module, address) : NULL;
    int number = 0;
    const char *file = line ? dwfl_lineinfo(line, NULL, &number, NULL, NULL, NULL) : NULL;
    const char *directory = file && *file != '/' ? dwfl_line_comp_dir(line) : NULL;

    if (!file)
        return;
    symbol->fileName = arena_printf(arena, "%s%s%s", directory ?: "", directory ? "/" : "", file);
    symbol->lineNum = (unsigned)number;
    symbol->firstLine = find_first_line(module->module, address);
}

bool symbol_finish(struct Symbol *symbol, const char *module, const char *root,
                   struct arena *arena) {
    symbol->module = arena_strdup(arena, module);
    symbol->mntPoint = arena_strdup(arena, root);
    symbol->symbolName =
        symbol->symbolName
            ?: arena_printf(arena, "%s+0x%lx", basename(module), symbol->codeMapAddr);
    symbol->mangleName = symbol->mangleName ?: symbol->symbolName;
    symbol->fileName = symbol->fileName ?: arena_strdup(arena, "UNKNOWN");
    return symbol->module && symbol->mntPoint && symbol->symbolName && symbol->fileName;
}

void FreeSymbolPtr(struct Symbol *symbol) {
    if (symbol)
        arena_deinit(&((struct owned_symbol *)symbol)->arena);
    free(symbol);
}

struct Symbol *SymResolverMapCodeAddr(const char *moduleName, unsigned long startAddr) {
    status_clear();
    if (moduleName && strcmp(moduleName, "[kernel]") == 0) {
        fail(LIBSYM_ERR_MAP_CODE_KERNEL_NOT_SUPPORT,
             "The kernel is no file. Use SymResolverMapAddr.");
        return NULL;
    }

    CLEANUP(module_freep)
    struct elf_module *module = module_open("", moduleName, LIBSYM_ERR_FILE_NOT_RGE);
    if (!module)
        return NULL;

    struct owned_symbol *symbol = calloc(1, sizeof(*symbol));
    if (symbol) {
        symbol->public.addr = symbol->public.codeMapAddr = startAddr;
        module_name(module, true, &symbol->arena, &symbol->public);
        if (symbol_finish(&symbol->public, moduleName, "", &symbol->arena))
            return &symbol->public;
        FreeSymbolPtr(&symbol->public);
    }
    fail_memory();
    return NULL;
}

static int read_build_id(const char *path, char **out) {
    CLEANUP(module_freep)
    struct elf_module *module = module_open("", path, LIBSYM_ERR_OPEN_FILE_FAILED);
    CLEANUP(buffer_deinit) struct buffer hex = {0};
    const unsigned char *bytes;
    GElf_Addr address;

    if (!module)
        return -1;

    int size = dwfl_module_build_id(module->module, &bytes, &address);
    if (size <= 0)
        return fail(LIBSYM_ERR_READ_BUILDID, "'%s' has no build id. Link it with --build-id.",
                    path);
    for (int i = 0; i < size; i++)
        buffer_printf(&hex, "%02x", bytes[i]);
    if (!buffer_cstring(&hex))
        return fail_memory();
    *out = (char *)TAKE_PTR(hex.data);
    return 0;
}

int SymGetBuildId(const char *moduleName, char **buildId) {
    status_clear();
    if (buildId)
        read_build_id(moduleName, buildId);
    else
        fail(LIBPERF_ERR_NULL_POINTER, "SymGetBuildId needs somewhere to put the build id.");
    return Perrorno();
}
