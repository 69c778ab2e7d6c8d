#include "client/kperfctl/profile/debug_files.h"

#include "lib/base/array.h"
#include "lib/base/intern.h"
#include "lib/profile/demangle.h"

#include <dlfcn.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#define BUILD_ID_DIGITS_MAX 128

/* The libraries are loaded only for these flags: libdebuginfod alone brings in thirty more. */
/* clang-format off */
#define LIBDW_CALLS(X)                                                                  \
    X(dwfl_begin) X(dwfl_end) X(dwfl_report_elf) X(dwfl_report_end) X(dwfl_module_build_id) \
    X(dwfl_module_addrinfo) X(dwfl_module_getsrc) X(dwfl_lineinfo) X(dwfl_line_comp_dir)
/* clang-format on */

struct libdw {
#define DECLARE(name) typeof(name) *(name);
    LIBDW_CALLS(DECLARE)
};

struct libdebuginfod {
    void *(*begin)(void);
    void (*end)(void *client);
    int (*find_debuginfo)(void *client, const char *hex_build_id, int zero, char **path);
};

struct debug_module {
    Dwfl *dwfl; /* NULL if there is no debug file */
    Dwfl_Module *module;
    bool is_missed;
};

struct debug_files {
    const char *folder;
    struct libdw dw;
    struct libdebuginfod debuginfod;
    void *client; /* of libdebuginfod; or NULL */
    struct intern build_ids;
    ARRAY(struct debug_module) modules; /* in their order */
    char *first_missing;
    size_t missing;
};

void debug_files_free(struct debug_files *files) {
    if (!files)
        return;
    ARRAY_FOREACH (each, &files->modules)
        files->dw.dwfl_end(each->dwfl);
    if (files->client)
        files->debuginfod.end(files->client);
    array_deinit(&files->modules);
    intern_deinit(&files->build_ids);
    free(files->first_missing);
    free(files);
}

DEFINE_CLEANUP(struct debug_files, debug_files_free)

static bool load_call(void *library, const char *name, void *pointer) {
    void *found = library ? dlsym(library, name) : NULL;

    memcpy(pointer, &found, sizeof(found));
    return found;
}

static int load_libdw(struct libdw *dw, struct error *error) {
    void *library = dlopen("libdw.so.1", RTLD_NOW);
    bool loaded = true;

#define LOAD(name) loaded &= load_call(library, #name, &dw->name);
    LIBDW_CALLS(LOAD)
    return loaded ? 0
                  : error_set(error, ERROR_UNSUPPORTED, "Have libdw1 or elfutils-libs installed.",
                              "Debug files are read with libdw.so.1, which is missing.");
}

static int begin_debuginfod(struct debug_files *files, struct error *error) {
    struct libdebuginfod *calls = &files->debuginfod;
    const char *servers = getenv("DEBUGINFOD_URLS");

    if (!servers || !*servers)
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Set DEBUGINFOD_URLS to the address of your distribution's server.",
                         "--debuginfod has no server to ask.");

    void *library = dlopen("libdebuginfod.so.1", RTLD_NOW);

    if (!load_call(library, "debuginfod_begin", &calls->begin) ||
        !load_call(library, "debuginfod_end", &calls->end) ||
        !load_call(library, "debuginfod_find_debuginfo", &calls->find_debuginfo))
        return error_set(
            error, ERROR_UNSUPPORTED,
            "Have libdebuginfod1 or elfutils-debuginfod-client installed, or use --debug-dir.",
            "--debuginfod needs libdebuginfod.so.1, which is missing.");
    files->client = calls->begin();
    return files->client ? 0 : -ENOMEM;
}

int debug_files_new(const char *folder, bool debuginfod, struct debug_files **files,
                    struct error *error) {
    CLEANUP(debug_files_freep) struct debug_files *made = calloc(1, sizeof(*made));
    CLEANUP(closep) int fd = folder ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

    if (folder && fd < 0)
        return error_set(
            error, ERROR_INVALID_ARGUMENT,
            "Name the folder that has the debug files, or in which their package was unpacked.",
            "--debug-dir cannot read '%.200s': %s.", folder, strerror(errno));
    if (!made)
        return -ENOMEM;
    made->folder = folder;

    int r = load_libdw(&made->dw, error) ?: debuginfod ? begin_debuginfod(made, error) : 0;

    if (r < 0)
        return r;
    *files = TAKE_PTR(made);
    return 0;
}

/* libdwfl's own search would ask the servers too, without --debuginfod. */
static int find_nothing(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                        const char *file, const char *link, GElf_Word crc, char **found) {
    (void)module, (void)data, (void)name, (void)base, (void)file, (void)link, (void)crc,
        (void)found;
    return -1;
}

static bool has_build_id(const struct libdw *dw, Dwfl_Module *module, const char *wanted) {
    char hex[BUILD_ID_DIGITS_MAX + 1] = "";
    const unsigned char *bytes;
    int size = dw->dwfl_module_build_id(module, &bytes, &(GElf_Addr){0});

    for (size_t i = 0; size > 0 && i < MIN((size_t)size, BUILD_ID_DIGITS_MAX / 2); i++)
        snprintf(hex + 2 * i, 3, "%02x", bytes[i]);
    return strcmp(hex, wanted) == 0;
}

/* Takes `opened`, which may be an error. */
static struct debug_module module_if_matching(const struct libdw *dw, int opened,
                                              const char *build_id) {
    static const Dwfl_Callbacks callbacks = {.find_debuginfo = find_nothing};
    CLEANUP(closep) int fd = opened;
    struct debug_module found = {0};
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        !(found.dwfl = dw->dwfl_begin(&callbacks)))
        return found;
    found.module = dw->dwfl_report_elf(found.dwfl, build_id, build_id, fd, 0, true);
    if (found.module)
        fd = -1;
    if (found.module && dw->dwfl_report_end(found.dwfl, NULL, NULL) == 0 &&
        has_build_id(dw, found.module, build_id))
        return found;
    dw->dwfl_end(found.dwfl);
    return (struct debug_module){0};
}

static struct debug_module module_find(const struct debug_files *files,
                                       const struct kperf_frame *frame) {
    static const char *const roots[] = {"", "/usr/lib/debug"}, *const suffixes[] = {".debug", ""};
    const char *id = frame->build_id;
    struct debug_module found = {0};
    char path[PATH_MAX];

    for (size_t i = 0; files->folder && !found.dwfl && i < COUNT_OF(roots) + COUNT_OF(suffixes);
         i++) {
        if (i < COUNT_OF(roots))
            snprintf(path, sizeof(path), "%s%s/.build-id/%.2s/%s.debug", files->folder, roots[i],
                     id, id + 2);
        else
            snprintf(path, sizeof(path), "%s/%s%s", files->folder, basename(frame->module),
                     suffixes[i - COUNT_OF(roots)]);
        found = module_if_matching(&files->dw, open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC), id);
    }
    if (found.dwfl || !files->client)
        return found;
    return module_if_matching(&files->dw,
                              files->debuginfod.find_debuginfo(files->client, id, 0, NULL), id);
}

/* NULL if out of memory. */
static struct debug_module *module_get(struct debug_files *files, const struct kperf_frame *frame) {
    if (array_reserve(&files->modules, 1) < 0)
        return NULL;

    uint32_t id = intern_add(&files->build_ids, frame->build_id, strlen(frame->build_id));

    if (id > files->modules.count)
        files->modules.items[files->modules.count++] = module_find(files, frame);
    return id ? &files->modules.items[id - 1] : NULL;
}

static int add_name(const struct libdw *dw, Dwfl_Module *module, uint64_t address,
                    struct kperf_frame *frame, struct arena *arena) {
    char demangled[DEMANGLED_MAX];
    GElf_Off offset;
    GElf_Sym symbol;
    const char *name =
        dw->dwfl_module_addrinfo(module, address, &offset, &symbol, NULL, NULL, NULL);

    /* libdwfl also offers the nearest label before an address that is in no function. */
    if (!name || !*name || offset >= symbol.st_size)
        return 0;

    const char *plain = demangle(name, demangled);

    frame->name = plain == name ? name : arena_strdup(arena, plain);
    frame->symbol = plain == name ? NULL : name;
    frame->named = true;
    frame->symbol_start = address - offset;
    frame->symbol_size = symbol.st_size;
    return frame->name ? 1 : -ENOMEM;
}

static int add_line(const struct libdw *dw, Dwfl_Module *module, uint64_t address,
                    struct kperf_frame *frame, struct arena *arena) {
    Dwfl_Line *line = dw->dwfl_module_getsrc(module, address);
    int number = 0;
    const char *file = line ? dw->dwfl_lineinfo(line, NULL, &number, NULL, NULL, NULL) : NULL;
    const char *directory = file && *file != '/' ? dw->dwfl_line_comp_dir(line) : NULL;

    if (!file)
        return 0;
    frame->file = directory ? arena_printf(arena, "%s/%s", directory, file) : file;
    frame->line = (uint32_t)number;
    return frame->file ? 1 : -ENOMEM;
}

/* A saved recording may come from anyone, and the id becomes part of a path. */
static bool is_build_id(const char *text) {
    return text && strlen(text) > 2 && strlen(text) <= BUILD_ID_DIGITS_MAX &&
           !text[strspn(text, "0123456789abcdef")];
}

int debug_files_complete(struct debug_files *files, struct kperf_frame *frame, bool is_return,
                         struct arena *arena) {
    if (frame->kind != KPERF_FRAME_USER || frame->file || frame->inlined_in ||
        !frame->file_address || !frame->module || *frame->module != '/' ||
        !is_build_id(frame->build_id))
        return 0;

    struct debug_module *found = module_get(files, frame);
    uint64_t address = frame->file_address - is_return;

    if (!found)
        return -ENOMEM;
    if (!found->dwfl && !frame->named && !found->is_missed) {
        found->is_missed = true;
        if (!files->missing++ && !(files->first_missing = strdup(frame->module)))
            return -ENOMEM;
    }
    if (!found->dwfl)
        return 0;

    int named = frame->named ? 0 : add_name(&files->dw, found->module, address, frame, arena);

    return named < 0 ? named : add_line(&files->dw, found->module, address, frame, arena) ?: named;
}

const char *debug_files_missing(const struct debug_files *files, size_t *count) {
    *count = files->missing;
    return files->first_missing;
}
