#include "daemon/worker/symclient/module.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#define DELETED " (deleted)"

/* What makes two modules one. */
struct likeness {
    enum module_kind kind;
    uint64_t device, inode;
    const char *path;
    int error;
    int64_t time; /* when the content must have been there */
};

uint64_t naming_next_id(void) {
    static _Atomic uint64_t last;

    return ++last;
}

void modules_init(struct modules *modules, uid_t uid, struct meter *fds, struct meter *bytes) {
    *modules = (struct modules){
        .pins = {.uid = uid, .fds = fds, .lock = PTHREAD_MUTEX_INITIALIZER},
        .bytes = bytes,
        .seed = random_u64(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
}

void modules_deinit(struct modules *modules) {
    table_deinit(&modules->files);
    array_deinit(&modules->jits);
    pins_deinit(&modules->pins);
}

static int module_new(struct modules *modules, enum module_kind kind, const char *path,
                      struct held_module **out) {
    size_t size = strlen(path) + 1;
    CLEANUP(freep) struct held_module *module = calloc(1, sizeof(*module) + size);

    if (!module)
        return -ENOMEM;
    module->bytes.meter = modules->bytes;
    /* A user has only one for the kernel, and no session can be opened or restored without it. */
    if (kind == MODULE_KERNEL)
        charge_force(&module->bytes, sizeof(*module) + size);
    else if (charge_set(&module->bytes, sizeof(*module) + size, NULL) < 0)
        return -EDQUOT;
    memcpy(module->path, path, size);
    module->public.id = naming_next_id();
    module->public.kind = kind;
    module->public.path = module->path;
    module->modules = modules;
    module->references = 1;
    module->key = kind;
    module->fds.meter = modules->pins.fds;
    module->file.fd = module->jit.fd = module->jit.directory = -1;
    *out = TAKE_PTR(module);
    return 0;
}

static void module_free(struct held_module *module) {
    pinned_deinit(&module->modules->pins, &module->file);
    jit_file_deinit(&module->jit);
    charge_deinit(&module->fds);
    charge_deinit(&module->bytes);
    free(module);
}

DEFINE_CLEANUP(struct held_module, module_free)

struct module *module_ref(struct module *module) {
    if (module)
        module_held(module)->references++;
    return module;
}

/* Whether that was the last reference, so that nobody can find the module any more. */
static bool module_release(struct held_module *module) {
    struct modules *modules = module->modules;

    LOCK_SCOPE(&modules->lock);
    if (--module->references)
        return false;
    table_remove(&modules->files, module->slot, (uintptr_t)module);
    for (size_t i = 0; module->public.kind == MODULE_JIT && i < modules->jits.count; i++)
        if (modules->jits.items[i] == module)
            array_swap_remove(&modules->jits, i);
    return true;
}

void module_unref(struct module *module) {
    if (module && module_release(module_held(module)))
        module_free(module_held(module));
}

static uint64_t place_of(int fd) {
    char path[PATH_MAX];

    pinned_path(fd, path, sizeof(path));
    return hash_bytes(0, path, strlen(path));
}

/* A write can be hidden by setting mtime back, so a new ctime needs some other explanation. */
static bool check_intact(struct held_module *module) {
    struct identity *was = &module->file.identity;
    struct identity now;

    if (module->rewritten || identity_read(module->file.fd, &now) < 0)
        return false;
    module->rewritten = now.size != was->size || now.modified != was->modified;
    if (!module->rewritten && now.changed != was->changed) {
        uint64_t place = place_of(module->file.fd);

        module->rewritten = place == module->place && now.links == was->links &&
                            now.mode == was->mode && now.owner == was->owner &&
                            now.group == was->group;
        module->place = place;
        *was = now;
    }
    return !module->rewritten;
}

bool module_is_intact(struct held_module *module, struct identity *identity) {
    LOCK_SCOPE(&module->modules->lock);
    if (!check_intact(module))
        return false;
    *identity = module->file.identity;
    return true;
}

static uint64_t likeness_slot(const struct modules *modules, const struct likeness *like) {
    const uint64_t numbers[] = {like->kind, like->device, like->inode};

    return hash_bytes(hash_bytes(modules->seed, numbers, sizeof(numbers)), like->path,
                      strlen(like->path));
}

static bool is_like(uint64_t value, const void *context) {
    struct held_module *module = table_pointer(value);
    const struct likeness *like = context;

    if (module->public.kind != like->kind || module->error != like->error ||
        strcmp(module->path, like->path) != 0)
        return false;
    return module->file.fd < 0 || (module->file.identity.device == like->device &&
                                   module->file.identity.inode == like->inode &&
                                   module->held_from <= like->time && check_intact(module));
}

/* A reference to the module that is like this; or else to `fresh`, which may be NULL. */
static struct held_module *find_or_add(struct modules *modules, const struct likeness *like,
                                       struct held_module **fresh) {
    uint64_t slot = likeness_slot(modules, like);

    LOCK_SCOPE(&modules->lock);

    struct held_module *module = table_pointer(table_find(&modules->files, slot, is_like, like));

    if (module)
        return module_held(module_ref(&module->public));
    if (!fresh || table_add(&modules->files, slot, (uintptr_t)*fresh) < 0)
        return NULL;
    (*fresh)->slot = slot;
    return TAKE_PTR(*fresh);
}

static int module_pin(struct held_module *module, const struct mapping_event *event,
                      struct likeness *like) {
    struct modules *modules = module->modules;
    const struct identity *identity = &module->file.identity;
    int r = charge_set(&module->fds, 1, NULL);

    if (r >= 0)
        r = pin_mapping(&modules->pins, event, module->path, &module->file);
    if (r < 0) {
        charge_deinit(&module->fds);
        return r;
    }
    module->key = hash_bytes(modules->seed, identity, offsetof(struct identity, mount));
    module->place = place_of(module->file.fd);
    module->held_from = MIN(identity->changed, like->time);
    like->device = identity->device;
    like->inode = identity->inode;
    return 0;
}

static int map_shared(struct modules *modules, const struct mapping_event *event, const char *path,
                      struct held_module **out) {
    struct likeness like = {
        .kind = event->kind,
        .device = makedev(event->major, event->minor),
        .inode = event->inode,
        .path = path,
        .time = wall_time(CLOCK_MONOTONIC, event->time),
    };

    /* Down there it is a 32-bit process's, which is not the one that the symbolizer has. */
    if (event->kind == MODULE_VDSO && event->end && event->end <= UINT32_MAX)
        like.error = -EOPNOTSUPP;

    *out = find_or_add(modules, &like, NULL);
    if (*out)
        return 0;

    CLEANUP(module_freep) struct held_module *module = NULL;
    int r = module_new(modules, event->kind, path, &module);

    if (r < 0)
        return r;
    if (event->kind == MODULE_FILE)
        like.error = module_pin(module, event, &like);
    module->error = like.error;
    *out = find_or_add(modules, &like, &module);
    return *out ? 0 : -ENOMEM;
}

static int map_jit(struct modules *modules, uint64_t session, const struct mapping_event *event,
                   struct held_module **out) {
    CLEANUP(module_freep) struct held_module *module = NULL;
    int r = module_new(modules, MODULE_JIT, "[jit]", &module);

    if (r < 0)
        return r;
    module->session = session;
    module->key = hash_bytes(modules->seed, &module->public.id, sizeof(module->public.id));
    module->error = charge_set(&module->fds, 2, NULL);
    if (!module->error)
        jit_file_init(&module->jit, &modules->pins, event);

    LOCK_SCOPE(&modules->lock);
    ARRAY_FOREACH (other, &modules->jits)
        jit_file_succeed(&(*other)->jit, &module->jit);
    if (array_push(&modules->jits, module) < 0)
        return -ENOMEM;
    *out = TAKE_PTR(module);
    return 0;
}

int modules_map(struct modules *modules, uint64_t session, const struct mapping_event *event,
                struct module **out) {
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s", event->path ? event->path : "");

    size_t length = strlen(path);

    if (length > strlen(DELETED) && strcmp(path + length - strlen(DELETED), DELETED) == 0)
        path[length - strlen(DELETED)] = 0;

    struct held_module *module = NULL;
    int r = event->kind == MODULE_JIT ? map_jit(modules, session, event, &module)
                                      : map_shared(modules, event, path, &module);

    if (r >= 0)
        *out = &module->public;
    return r;
}

size_t modules_take_jits(struct modules *modules, uint64_t session, size_t *turn,
                         struct held_module **out, size_t count) {
    size_t taken = 0;

    LOCK_SCOPE(&modules->lock);
    for (size_t i = 0; i < modules->jits.count && taken < count; i++) {
        struct held_module *module = modules->jits.items[(*turn)++ % modules->jits.count];

        if (module->session == session && module->asked)
            out[taken++] = module_held(module_ref(&module->public));
    }
    return taken;
}
