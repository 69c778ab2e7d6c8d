#include "tests/unit/fake_resolver.h"

#include "lib/base/thread.h"

#include <inttypes.h>
#include <string.h>

_Atomic int fake_dsos;
pthread_mutex_t fake_resolver_gate = PTHREAD_MUTEX_INITIALIZER;
struct dso *fake_jit;

struct counted_dso {
    struct dso dso;
    _Atomic unsigned references;
    char path[];
};

int resolver_new(struct symbolizer_client *symclient, struct warnings *warnings,
                 struct resolver **resolver) {
    *resolver = NULL;
    return 0;
}

void resolver_free(struct resolver *resolver) {
}

struct dso *dso_ref(struct dso *dso) {
    ((struct counted_dso *)dso)->references++;
    return dso;
}

void dso_unref(struct dso *dso) {
    if (--((struct counted_dso *)dso)->references)
        return;
    fake_dsos--;
    free(dso);
}

int resolver_map(struct resolver *resolver, const struct mapping_event *event, struct dso **dso) {
    static _Atomic uint64_t last_id;
    size_t size = strlen(event->path) + 1;
    struct counted_dso *made = calloc(1, sizeof(*made) + size);

    if (!made)
        return -ENOMEM;
    made->dso.id = ++last_id;
    made->dso.kind = event->kind;
    made->dso.path = memcpy(made->path, event->path, size);
    made->references = 1;
    fake_dsos++;
    *dso = &made->dso;
    if (event->kind == DSO_JIT)
        fake_jit = *dso;
    return 0;
}

void resolver_map_dump(struct resolver *resolver, struct dso *jit,
                       const struct mapping_event *event) {
}

void resolver_name(struct resolver *resolver, struct frame_query *queries, size_t count, bool lines,
                   struct arena *arena) {
    LOCK_SCOPE(&fake_resolver_gate);

    for (struct frame_query *query = queries; query < queries + count; query++) {
        struct function_name *names = arena_alloc(arena, 2, sizeof(*names));
        uint64_t offset = query->offset - query->return_address;

        names[0].name = query->dso->kind == DSO_KERNEL
                            ? "kernel_function"
                            : arena_printf(arena, "%s@%" PRIx64, query->dso->path,
                                           (offset >> 8) + query->dso->epoch);
        names[1].name = "outer";
        query->functions = names;
        query->function_count = lines ? 2 : 1;
        query->file_address = query->offset;
        query->symbol_start = offset & ~UINT64_C(0xff);
        query->symbol_size = 0x100;
    }
}

void resolver_poll(struct resolver *resolver) {
}

uint64_t unwind_register_mask(void) {
    return 1;
}

void resolver_unwind(struct resolver *resolver, struct unwind_query *queries, size_t count,
                     struct arena *arena) {
    LOCK_SCOPE(&fake_resolver_gate);

    for (struct unwind_query *query = queries; query < queries + count; query++) {
        uint64_t *addresses = arena_alloc(arena, query->stack_size / 8 + 1, 8);
        uint8_t *is_return = arena_alloc(arena, query->stack_size / 8 + 1, 1);
        const uint64_t *words = (const uint64_t *)query->stack;

        addresses[0] = query->registers[0];
        for (query->depth = 1; query->depth <= query->stack_size / 8 && words[query->depth - 1];
             query->depth++) {
            addresses[query->depth] = words[query->depth - 1];
            is_return[query->depth] = 1;
        }
        query->addresses = addresses;
        query->is_return = is_return;
        query->complete = true;
    }
}

bool resolver_has_frame_pointers(struct resolver *resolver, struct dso *dso) {
    return false;
}
