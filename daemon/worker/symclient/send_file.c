#include "daemon/worker/symclient/send_file.h"

#include <limits.h>
#include <stdio.h>

#define DEBUG_DIRECTORY "/usr/lib/debug"
#define CANDIDATES_PER_ROOT 3

static bool is_valid_name(enum file_role role, const char *name) {
    if (role == FILE_BY_BUILD_ID)
        return strlen(name) > 2 && !name[strspn(name, "0123456789abcdef")];
    return *name && (role == FILE_BY_ALTLINK || !strchr(name, '/'));
}

/* The paths that gdb tries. False if there is no such candidate. */
static bool debug_path(const char *dso, enum file_role role, const char *name, unsigned candidate,
                       char path[static PATH_MAX]) {
    static const char *const around[CANDIDATES_PER_ROOT][2] = {
        {"", ""}, {"", "/.debug"}, {DEBUG_DIRECTORY, ""}};
    const char *slash = strrchr(dso, '/');
    int length = PATH_MAX;

    if (role == FILE_BY_BUILD_ID && candidate == 0)
        length =
            snprintf(path, PATH_MAX, DEBUG_DIRECTORY "/.build-id/%.2s/%s.debug", name, name + 2);
    else if (role == FILE_BY_ALTLINK && name[0] == '/' && candidate == 0)
        length = snprintf(path, PATH_MAX, "%s", name);
    else if (role != FILE_BY_BUILD_ID && name[0] != '/' && slash)
        length = snprintf(path, PATH_MAX, "%s%.*s%s/%s%s", around[candidate][0], (int)(slash - dso),
                          dso, around[candidate][1], role == FILE_BY_SUFFIX ? slash + 1 : "", name);
    return length < PATH_MAX;
}

/*
 * A build id can be forged, and what is read serves every process that maps the program. So another
 * user's file, in a folder such as /tmp or in a mount namespace of theirs, names only their
 * programs.
 */
static bool may_describe(struct dso_priv *dso, uid_t owner) {
    struct file_stat program;

    return owner == 0 || owner == dso->dsos->lookups.uid ||
           (dso_is_intact(dso, &program) && owner == program.uid);
}

/* Candidates are numbered under the target's root, and then under the daemon's. */
static int send_debug_file(struct dso_priv *dso, enum file_role role, const char *name,
                           uint64_t *candidate) {
    struct file_lookups *lookups = &dso->dsos->lookups;
    struct root_dir *own = root_get(lookups, 0);
    struct root_dir *roots[] = {dso->file.root, own == dso->file.root ? NULL : own};
    uint64_t stall_key = hash_bytes(0, &dso->key, sizeof(dso->key));
    int r = -ENOENT;

    for (; r < 0 && *candidate < COUNT_OF(roots) * CANDIDATES_PER_ROOT; ++*candidate) {
        struct root_dir *root = roots[*candidate / CANDIDATES_PER_ROOT];
        struct file_stat st;
        char path[PATH_MAX];

        if (!root ||
            !debug_path(dso->path, role, name, (unsigned)(*candidate % CANDIDATES_PER_ROOT), path))
            continue;

        CLEANUP(opener_file_deinit)
        struct opener_file file =
            file_lookup_path(lookups, stall_key, OPEN_TIMEOUT_MS, root->handle, path);

        r = file.fd < 0 ? file.fd : file_stat_read(file.fd, &st);
        if (r == 0)
            r = may_describe(dso, st.uid) ? file_send(lookups, file.handle, &st) : -EACCES;
    }
    root_put(lookups, own);
    return r < 0 ? -ENOENT : r;
}

static int send_dso_file(struct dso_priv *dso) {
    struct file_lookups *lookups = &dso->dsos->lookups;
    struct file_stat st;

    switch (dso->public.kind) {
    case DSO_KERNEL:
        return opener_kallsyms();
    case DSO_JIT:
        return jit_file_send(&dso->jit, lookups);
    case DSO_FILE:
        return dso_is_intact(dso, &st) ? file_ref_send(lookups, &dso->file, dso->path, &st)
                                       : -ESTALE;
    default:
        return -ENOENT;
    }
}

int answer_file_request(struct dso_priv *dso, struct cursor *in, struct buffer *out) {
    uint64_t role = cursor_varint(in);
    uint64_t candidate = cursor_varint(in);
    const char *name = cursor_string(in);
    int r = -ENOENT;

    if (role == FILE_DSO) {
        r = send_dso_file(dso);
        dso->send_error = MIN(r, 0);
    } else if (role < FILE_ROLE_COUNT && name && is_valid_name((enum file_role)role, name)) {
        r = send_debug_file(dso, (enum file_role)role, name, &candidate);
    }
    buffer_varint(out, r < 0 ? (uint64_t)-r : 0);
    buffer_varint(out, candidate);
    return r;
}
