#include "daemon/worker/symclient/dso.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#define DELETED " (deleted)"

/* What makes two modules one. */
struct likeness {
    enum dso_kind kind;
    uint64_t device, inode;
    const char *path;
    int error;
    int64_t time; /* when the content must have been there */
};

uint64_t naming_next_id(void) {
    static _Atomic uint64_t last;

    return ++last;
}

void dsos_init(struct dsos *dsos, uid_t uid, struct quota *fds, struct quota *bytes) {
    *dsos = (struct dsos){
        .pins = {.uid = uid, .fds = fds, .lock = PTHREAD_MUTEX_INITIALIZER},
        .bytes = bytes,
        .seed = random_u64(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
}

void dsos_deinit(struct dsos *dsos) {
    table_deinit(&dsos->files);
    array_deinit(&dsos->jits);
    pins_deinit(&dsos->pins);
}

static int dso_new(struct dsos *dsos, enum dso_kind kind, const char *path, struct held_dso **out) {
    size_t size = strlen(path) + 1;
    CLEANUP(freep) struct held_dso *dso = calloc(1, sizeof(*dso) + size);

    if (!dso)
        return -ENOMEM;
    dso->bytes.quota = dsos->bytes;
    /* A user has only one for the kernel, and no session can be opened or restored without it. */
    if (kind == DSO_KERNEL)
        charge_force(&dso->bytes, sizeof(*dso) + size);
    else if (charge_set(&dso->bytes, sizeof(*dso) + size, NULL) < 0)
        return -EDQUOT;
    memcpy(dso->path, path, size);
    dso->public.id = naming_next_id();
    dso->public.kind = kind;
    dso->public.path = dso->path;
    dso->dsos = dsos;
    dso->references = 1;
    dso->key = kind;
    dso->fds.quota = dsos->pins.fds;
    dso->file.fd = dso->jit.fd = dso->jit.directory = -1;
    *out = TAKE_PTR(dso);
    return 0;
}

static void dso_free(struct held_dso *dso) {
    pinned_deinit(&dso->dsos->pins, &dso->file);
    jit_file_deinit(&dso->jit);
    charge_deinit(&dso->fds);
    charge_deinit(&dso->bytes);
    free(dso);
}

DEFINE_CLEANUP(struct held_dso, dso_free)

struct dso *dso_ref(struct dso *dso) {
    if (dso)
        dso_held(dso)->references++;
    return dso;
}

/* Whether that was the last reference, so that nobody can find the module any more. */
static bool dso_release(struct held_dso *dso) {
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
    if (dso && dso_release(dso_held(dso)))
        dso_free(dso_held(dso));
}

static uint64_t place_of(int fd) {
    char path[PATH_MAX];

    pinned_path(fd, path, sizeof(path));
    return hash_bytes(0, path, strlen(path));
}

/* A write can be hidden by setting mtime back, so a new ctime needs some other explanation. */
static bool check_intact(struct held_dso *dso) {
    struct identity *was = &dso->file.identity;
    struct identity now;

    if (dso->rewritten || identity_read(dso->file.fd, &now) < 0)
        return false;
    dso->rewritten = now.size != was->size || now.modified != was->modified;
    if (!dso->rewritten && now.changed != was->changed) {
        uint64_t place = place_of(dso->file.fd);

        dso->rewritten = place == dso->place && now.links == was->links && now.mode == was->mode &&
                         now.owner == was->owner && now.group == was->group;
        dso->place = place;
        *was = now;
    }
    return !dso->rewritten;
}

bool dso_is_intact(struct held_dso *dso, struct identity *identity) {
    LOCK_SCOPE(&dso->dsos->lock);
    if (!check_intact(dso))
        return false;
    *identity = dso->file.identity;
    return true;
}

static uint64_t likeness_slot(const struct dsos *dsos, const struct likeness *like) {
    const uint64_t numbers[] = {like->kind, like->device, like->inode};

    return hash_bytes(hash_bytes(dsos->seed, numbers, sizeof(numbers)), like->path,
                      strlen(like->path));
}

static bool is_like(uint64_t value, const void *context) {
    struct held_dso *dso = table_pointer(value);
    const struct likeness *like = context;

    if (dso->public.kind != like->kind || dso->error != like->error ||
        strcmp(dso->path, like->path) != 0)
        return false;
    return dso->file.fd < 0 ||
           (dso->file.identity.device == like->device && dso->file.identity.inode == like->inode &&
            dso->held_from <= like->time && check_intact(dso));
}

/* A reference to the module that is like this; or else to `fresh`, which may be NULL. */
static struct held_dso *find_or_add(struct dsos *dsos, const struct likeness *like,
                                    struct held_dso **fresh) {
    uint64_t slot = likeness_slot(dsos, like);

    LOCK_SCOPE(&dsos->lock);

    struct held_dso *dso = table_pointer(table_find(&dsos->files, slot, is_like, like));

    if (dso)
        return dso_held(dso_ref(&dso->public));
    if (!fresh || table_add(&dsos->files, slot, (uintptr_t)*fresh) < 0)
        return NULL;
    (*fresh)->slot = slot;
    return TAKE_PTR(*fresh);
}

static int dso_pin(struct held_dso *dso, const struct mapping_event *event, struct likeness *like) {
    struct dsos *dsos = dso->dsos;
    const struct identity *identity = &dso->file.identity;
    int r = charge_set(&dso->fds, 1, NULL);

    if (r >= 0)
        r = pin_mapping(&dsos->pins, event, dso->path, &dso->file);
    if (r < 0) {
        charge_deinit(&dso->fds);
        return r;
    }
    dso->key = hash_bytes(dsos->seed, identity, offsetof(struct identity, mount));
    dso->place = place_of(dso->file.fd);
    dso->held_from = MIN(identity->changed, like->time);
    like->device = identity->device;
    like->inode = identity->inode;
    return 0;
}

static int map_shared(struct dsos *dsos, const struct mapping_event *event, const char *path,
                      struct held_dso **out) {
    struct likeness like = {
        .kind = event->kind,
        .device = makedev(event->major, event->minor),
        .inode = event->inode,
        .path = path,
        .time = wall_time(CLOCK_MONOTONIC, event->time),
    };

    /* Down there it is a 32-bit process's, which is not the one that the symbolizer has. */
    if (event->kind == DSO_VDSO && event->end && event->end <= UINT32_MAX)
        like.error = -EOPNOTSUPP;

    *out = find_or_add(dsos, &like, NULL);
    if (*out)
        return 0;

    CLEANUP(dso_freep) struct held_dso *dso = NULL;
    int r = dso_new(dsos, event->kind, path, &dso);

    if (r < 0)
        return r;
    if (event->kind == DSO_FILE)
        like.error = dso_pin(dso, event, &like);
    dso->error = like.error;
    *out = find_or_add(dsos, &like, &dso);
    return *out ? 0 : -ENOMEM;
}

static int map_jit(struct dsos *dsos, uint64_t session, const struct mapping_event *event,
                   struct held_dso **out) {
    CLEANUP(dso_freep) struct held_dso *dso = NULL;
    int r = dso_new(dsos, DSO_JIT, "[jit]", &dso);

    if (r < 0)
        return r;
    dso->session = session;
    dso->key = hash_bytes(dsos->seed, &dso->public.id, sizeof(dso->public.id));
    dso->error = charge_set(&dso->fds, 2, NULL);
    if (!dso->error)
        jit_file_init(&dso->jit, &dsos->pins, event);

    LOCK_SCOPE(&dsos->lock);
    ARRAY_FOREACH (other, &dsos->jits)
        jit_file_succeed(&(*other)->jit, &dso->jit);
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

    struct held_dso *dso = NULL;
    int r = event->kind == DSO_JIT ? map_jit(dsos, session, event, &dso)
                                   : map_shared(dsos, event, path, &dso);

    if (r >= 0)
        *out = &dso->public;
    return r;
}

size_t dsos_take_jits(struct dsos *dsos, uint64_t session, size_t *turn, struct held_dso **out,
                      size_t count) {
    size_t taken = 0;

    LOCK_SCOPE(&dsos->lock);
    for (size_t i = 0; i < dsos->jits.count && taken < count; i++) {
        struct held_dso *dso = dsos->jits.items[(*turn)++ % dsos->jits.count];

        if (dso->session == session && dso->asked)
            out[taken++] = dso_held(dso_ref(&dso->public));
    }
    return taken;
}
