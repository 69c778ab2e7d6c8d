#include "daemon/worker/symclient/dso.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#define DELETED " (deleted)"

/* What must match for two mappings to share a DSO. */
struct dso_match {
    enum dso_kind kind;
    uint64_t device, inode;
    const char *path;
    int error;
    int64_t time; /* when it was mapped */
};

uint64_t symclient_next_id(void) {
    static _Atomic uint64_t last;

    return ++last;
}

void dsos_init(struct dsos *dsos, uid_t uid, struct quota *fds, struct quota *bytes) {
    *dsos = (struct dsos){
        .lookups = {.uid = uid, .fds = fds, .lock = PTHREAD_MUTEX_INITIALIZER},
        .bytes = bytes,
        .seed = random_u64(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
}

void dsos_deinit(struct dsos *dsos) {
    table_deinit(&dsos->files);
    array_deinit(&dsos->jits);
    file_lookups_deinit(&dsos->lookups);
}

static int dso_new(struct dsos *dsos, enum dso_kind kind, const char *path, struct dso_priv **out) {
    size_t size = strlen(path) + 1;
    CLEANUP(freep) struct dso_priv *dso = calloc(1, sizeof(*dso) + size);

    if (!dso)
        return -ENOMEM;
    dso->bytes.quota = dsos->bytes;
    /* A user has only one of each of these, and a session cannot do without it. */
    if (kind == DSO_KERNEL || kind == DSO_RUNTIME)
        charge_force(&dso->bytes, sizeof(*dso) + size);
    else if (charge_set(&dso->bytes, sizeof(*dso) + size, NULL) < 0)
        return -EDQUOT;
    memcpy(dso->path, path, size);
    dso->public.id = dso->generation = symclient_next_id();
    dso->public.kind = kind;
    dso->public.path = dso->path;
    dso->dsos = dsos;
    dso->references = 1;
    dso->key.kind = kind;
    dso->fds.quota = dsos->lookups.fds;
    dso->file.held.fd = dso->jit.map.fd = -1;
    *out = TAKE_PTR(dso);
    return 0;
}

static void dso_free(struct dso_priv *dso) {
    file_ref_deinit(&dso->dsos->lookups, &dso->file);
    jit_file_deinit(&dso->jit);
    charge_deinit(&dso->fds);
    charge_deinit(&dso->bytes);
    free(dso);
}

DEFINE_CLEANUP(struct dso_priv, dso_free)

struct dso *dso_ref(struct dso *dso) {
    if (dso)
        dso_priv(dso)->references++;
    return dso;
}

/* Drops a reference. After the last, removes the DSO from the tables and returns true. */
static bool dso_release(struct dso_priv *dso) {
    struct dsos *dsos = dso->dsos;

    LOCK_SCOPE(&dsos->lock);
    if (--dso->references)
        return false;
    table_remove(&dsos->files, dso->slot, (uintptr_t)dso);
    for (size_t i = 0; dso->public.kind == DSO_JIT && i < dsos->jits.count; i++)
        if (dsos->jits.items[i] == dso)
            array_swap_remove(&dsos->jits, i);
    return true;
}

void dso_unref(struct dso *dso) {
    if (dso && dso_release(dso_priv(dso)))
        dso_free(dso_priv(dso));
}

static uint64_t hash_path(int fd) {
    char path[PATH_MAX];

    fd_current_path(fd, path, sizeof(path));
    return hash_bytes(0, path, strlen(path));
}

/*
 * utimensat can hide a write from mtime, so a new ctime counts as a write unless a rename, link,
 * chmod or chown explains it.
 */
static bool check_intact(struct dso_priv *dso) {
    struct file_stat *was = &dso->file.st;
    struct file_stat now;

    if (dso->rewritten || file_stat_read(dso->file.held.fd, &now) < 0)
        return false;
    dso->rewritten = now.size != was->size || now.mtime != was->mtime;
    if (!dso->rewritten && now.ctime != was->ctime) {
        uint64_t path_hash = hash_path(dso->file.held.fd);

        dso->rewritten = path_hash == dso->path_hash && now.nlink == was->nlink &&
                         now.mode == was->mode && now.uid == was->uid && now.gid == was->gid;
        dso->path_hash = path_hash;
        *was = now;
    }
    return !dso->rewritten;
}

bool dso_is_intact(struct dso_priv *dso, struct file_stat *st) {
    LOCK_SCOPE(&dso->dsos->lock);
    if (!check_intact(dso))
        return false;
    *st = dso->file.st;
    return true;
}

static uint64_t match_hash(const struct dsos *dsos, const struct dso_match *match) {
    const uint64_t numbers[] = {match->kind, match->device, match->inode};

    return hash_bytes(hash_bytes(dsos->seed, numbers, sizeof(numbers)), match->path,
                      strlen(match->path));
}

static bool dso_matches(uint64_t value, const void *context) {
    struct dso_priv *dso = table_pointer(value);
    const struct dso_match *match = context;

    if (dso->public.kind != match->kind || dso->error != match->error ||
        strcmp(dso->path, match->path) != 0)
        return false;
    return dso->file.held.fd < 0 ||
           (dso->file.st.device == match->device && dso->file.st.inode == match->inode &&
            dso->unchanged_since <= match->time && check_intact(dso));
}

/* A reference to the matching DSO; or else to `fresh`, which may be NULL. */
static struct dso_priv *find_or_add(struct dsos *dsos, const struct dso_match *match,
                                    struct dso_priv **fresh) {
    uint64_t slot = match_hash(dsos, match);

    LOCK_SCOPE(&dsos->lock);

    struct dso_priv *dso = table_pointer(table_find(&dsos->files, slot, dso_matches, match));

    if (dso)
        return dso_priv(dso_ref(&dso->public));
    if (!fresh || table_add(&dsos->files, slot, (uintptr_t)*fresh) < 0)
        return NULL;
    (*fresh)->slot = slot;
    return TAKE_PTR(*fresh);
}

static int dso_lookup_file(struct dso_priv *dso, const struct mapping_event *event,
                           struct dso_match *match) {
    struct dsos *dsos = dso->dsos;
    const struct file_stat *st = &dso->file.st;
    int r = charge_set(&dso->fds, 1, NULL);

    if (r < 0)
        return r;
    r = file_ref_from_mapping(&dsos->lookups, event, dso->path, &dso->file);
    if (r < 0) {
        charge_deinit(&dso->fds);
        return r;
    }
    dso->key = (struct dso_key){
        .kind = DSO_FILE,
        .device = st->device,
        .inode = st->inode,
        .size = st->size,
        .mtime = st->mtime,
        .ctime = st->ctime,
        .btime = st->btime,
    };
    /* So a program that is run again and again has the same frames, and is named once. */
    dso->public.id = hash_bytes(hash_bytes(dsos->seed, &dso->key, sizeof(dso->key)), dso->path,
                                strlen(dso->path));
    dso->path_hash = hash_path(dso->file.held.fd);
    dso->unchanged_since = MIN(st->ctime, match->time);
    match->device = st->device;
    match->inode = st->inode;
    return 0;
}

static int map_shared(struct dsos *dsos, const struct mapping_event *event, const char *path,
                      struct dso_priv **out) {
    struct dso_match match = {
        .kind = event->kind,
        .device = makedev(event->major, event->minor),
        .inode = event->inode,
        .path = path,
        .time = clock_to_realtime(CLOCK_MONOTONIC, event->time),
    };

    /* A vDSO below 4 GiB is the compat vDSO, which the symbolizer does not have. */
    if (event->kind == DSO_VDSO && event->end && event->end <= UINT32_MAX)
        match.error = -EOPNOTSUPP;

    *out = find_or_add(dsos, &match, NULL);
    if (*out)
        return 0;

    CLEANUP(dso_freep) struct dso_priv *dso = NULL;
    int r = dso_new(dsos, event->kind, path, &dso);

    if (r < 0)
        return r;
    if (event->kind == DSO_FILE)
        match.error = dso_lookup_file(dso, event, &match);
    dso->error = match.error;
    *out = find_or_add(dsos, &match, &dso);
    return *out ? 0 : -ENOMEM;
}

static int map_jit(struct dsos *dsos, uint64_t session, const struct mapping_event *event,
                   struct dso_priv **out) {
    CLEANUP(dso_freep) struct dso_priv *dso = NULL;
    int r = dso_new(dsos, DSO_JIT, "[jit]", &dso);

    if (r < 0)
        return r;
    dso->session = session;
    dso->key.jit_id = dso->public.id;
    dso->error = charge_set(&dso->fds, 2, NULL);
    if (!dso->error)
        jit_file_init(&dso->jit, &dsos->lookups, event);

    LOCK_SCOPE(&dsos->lock);
    ARRAY_FOREACH (other, &dsos->jits)
        jit_file_check_pid_reuse(&(*other)->jit, &dso->jit);
    if (array_push(&dsos->jits, dso) < 0)
        return -ENOMEM;
    *out = TAKE_PTR(dso);
    return 0;
}

int dsos_map(struct dsos *dsos, uint64_t session, const struct mapping_event *event,
             struct dso **out) {
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s", event->path ? event->path : "");

    size_t length = strlen(path);

    if (length > strlen(DELETED) && strcmp(path + length - strlen(DELETED), DELETED) == 0)
        path[length - strlen(DELETED)] = 0;

    struct dso_priv *dso = NULL;
    int r = event->kind == DSO_JIT ? map_jit(dsos, session, event, &dso)
                                   : map_shared(dsos, event, path, &dso);

    if (r < 0)
        return r;
    *out = &dso->public;
    return 0;
}

size_t dsos_take_jits(struct dsos *dsos, uint64_t session, size_t *next, struct dso_priv **out,
                      size_t count) {
    size_t taken = 0;

    LOCK_SCOPE(&dsos->lock);
    for (size_t i = 0; i < dsos->jits.count && taken < count; i++) {
        struct dso_priv *dso = dsos->jits.items[(*next)++ % dsos->jits.count];

        if (dso->session == session && dso->queried)
            out[taken++] = dso_priv(dso_ref(&dso->public));
    }
    return taken;
}
