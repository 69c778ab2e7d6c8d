#include "daemon/worker/symclient/supply.h"

#include "daemon/symbolizer/elf/source.h"

#include <limits.h>
#include <stdio.h>

#define DEBUG_DIRECTORY "/usr/lib/debug"
#define PLACES_PER_ROOT 3

static bool is_valid_name(enum file_role role, const char *name) {
    if (role == FILE_BY_BUILD_ID)
        return strlen(name) > 2 && !name[strspn(name, "0123456789abcdef")];
    return *name && (role == FILE_BY_ALTLINK || !strchr(name, '/'));
}

/* The places where gdb looks. False if there is no such place. */
static bool debug_path(const char *module, enum file_role role, const char *name, unsigned place,
                       char path[static PATH_MAX]) {
    static const char *const around[PLACES_PER_ROOT][2] = {
        {"", ""}, {"", "/.debug"}, {DEBUG_DIRECTORY, ""}};
    const char *slash = strrchr(module, '/');
    int length = PATH_MAX;

    if (role == FILE_BY_BUILD_ID && place == 0)
        length =
            snprintf(path, PATH_MAX, DEBUG_DIRECTORY "/.build-id/%.2s/%s.debug", name, name + 2);
    else if (role == FILE_BY_ALTLINK && name[0] == '/' && place == 0)
        length = snprintf(path, PATH_MAX, "%s", name);
    else if (role != FILE_BY_BUILD_ID && name[0] != '/' && slash)
        length = snprintf(path, PATH_MAX, "%s%.*s%s/%s", around[place][0], (int)(slash - module),
                          module, around[place][1], name);
    return length < PATH_MAX;
}

/* The places are numbered through the target's root, and then through the daemon's. */
static int supply_debug_file(struct held_module *module, enum file_role role, const char *name,
                             uint64_t *place) {
    struct pins *pins = &module->modules->pins;
    struct root *own = root_get(pins, 0);
    struct root *roots[] = {module->file.root, own == module->file.root ? NULL : own};
    int r = -ENOENT;

    for (; r < 0 && *place < COUNT_OF(roots) * PLACES_PER_ROOT; ++*place) {
        struct root *root = roots[*place / PLACES_PER_ROOT];
        struct identity identity;
        char path[PATH_MAX];

        if (!root ||
            !debug_path(module->path, role, name, (unsigned)(*place % PLACES_PER_ROOT), path))
            continue;

        CLEANUP(closep)
        int fd =
            pin_readable(pins, module->key, FETCH_TIMEOUT_MS, root->fd, path, pins->uid, &identity);

        r = fd < 0 ? fd : pin_deliver(pins, fd, &identity);
    }
    root_put(pins, own);
    return r < 0 ? -ENOENT : r;
}

static int supply_itself(struct held_module *module, struct identity *identity) {
    struct pins *pins = &module->modules->pins;

    switch (module->public.kind) {
    case MODULE_KERNEL:
        return opener_kallsyms();
    case MODULE_JIT:
        return jit_file_is_own(&module->jit)
                   ? pin_deliver(pins, module->jit.fd, &module->jit.identity)
                   : -ESTALE;
    case MODULE_FILE:
        return module_is_intact(module, identity) ? pin_deliver(pins, module->file.fd, identity)
                                                  : -ESTALE;
    default:
        return -ENOENT;
    }
}

int supply_file(struct held_module *module, struct cursor *need, struct buffer *out) {
    uint64_t role = cursor_varint(need);
    uint64_t place = cursor_varint(need);
    const char *name = cursor_string(need);
    struct identity identity = {0};
    int r = -ENOENT;

    if (role == FILE_ITSELF) {
        r = supply_itself(module, &identity);
        module->fetch_error = MIN(r, 0);
    } else if (role < FILE_ROLE_COUNT && name && is_valid_name((enum file_role)role, name)) {
        r = supply_debug_file(module, (enum file_role)role, name, &place);
    }
    buffer_varint(out, r < 0 ? (uint64_t)-r : 0);
    buffer_varint(out, place);
    buffer_varint(out, identity.size);
    buffer_varint(out, (uint64_t)identity.modified);
    return r;
}
