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
static bool debug_path(const char *dso, enum file_role role, const char *name, unsigned place,
                       char path[static PATH_MAX]) {
    static const char *const around[PLACES_PER_ROOT][2] = {
        {"", ""}, {"", "/.debug"}, {DEBUG_DIRECTORY, ""}};
    const char *slash = strrchr(dso, '/');
    int length = PATH_MAX;

    if (role == FILE_BY_BUILD_ID && place == 0)
        length =
            snprintf(path, PATH_MAX, DEBUG_DIRECTORY "/.build-id/%.2s/%s.debug", name, name + 2);
    else if (role == FILE_BY_ALTLINK && name[0] == '/' && place == 0)
        length = snprintf(path, PATH_MAX, "%s", name);
    else if (role != FILE_BY_BUILD_ID && name[0] != '/' && slash)
        length = snprintf(path, PATH_MAX, "%s%.*s%s/%s", around[place][0], (int)(slash - dso), dso,
                          around[place][1], name);
    return length < PATH_MAX;
}

/* The places are numbered through the target's root, and then through the daemon's. */
static int supply_debug_file(struct held_dso *dso, enum file_role role, const char *name,
                             uint64_t *place) {
    struct pins *pins = &dso->dsos->pins;
    struct root *own = root_get(pins, 0);
    struct root *roots[] = {dso->file.root, own == dso->file.root ? NULL : own};
    int r = -ENOENT;

    for (; r < 0 && *place < COUNT_OF(roots) * PLACES_PER_ROOT; ++*place) {
        struct root *root = roots[*place / PLACES_PER_ROOT];
        struct identity identity;
        char path[PATH_MAX];

        if (!root || !debug_path(dso->path, role, name, (unsigned)(*place % PLACES_PER_ROOT), path))
            continue;

        CLEANUP(closep)
        int fd =
            pin_readable(pins, dso->key, FETCH_TIMEOUT_MS, root->fd, path, pins->uid, &identity);

        r = fd < 0 ? fd : pin_deliver(pins, fd, &identity);
    }
    root_put(pins, own);
    return r < 0 ? -ENOENT : r;
}

static int supply_itself(struct held_dso *dso, struct identity *identity) {
    struct pins *pins = &dso->dsos->pins;

    switch (dso->public.kind) {
    case DSO_KERNEL:
        return opener_kallsyms();
    case DSO_JIT:
        return jit_file_is_own(&dso->jit) ? pin_deliver(pins, dso->jit.fd, &dso->jit.identity)
                                          : -ESTALE;
    case DSO_FILE:
        return dso_is_intact(dso, identity) ? pin_deliver(pins, dso->file.fd, identity) : -ESTALE;
    default:
        return -ENOENT;
    }
}

int supply_file(struct held_dso *dso, struct cursor *need, struct buffer *out) {
    uint64_t role = cursor_varint(need);
    uint64_t place = cursor_varint(need);
    const char *name = cursor_string(need);
    struct identity identity = {0};
    int r = -ENOENT;

    if (role == FILE_ITSELF) {
        r = supply_itself(dso, &identity);
        dso->fetch_error = MIN(r, 0);
    } else if (role < FILE_ROLE_COUNT && name && is_valid_name((enum file_role)role, name)) {
        r = supply_debug_file(dso, (enum file_role)role, name, &place);
    }
    buffer_varint(out, r < 0 ? (uint64_t)-r : 0);
    buffer_varint(out, place);
    buffer_varint(out, identity.size);
    buffer_varint(out, (uint64_t)identity.modified);
    return r;
}
