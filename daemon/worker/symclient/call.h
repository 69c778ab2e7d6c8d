/* One request to a user's symbolizer, with the restarts, blame and notes that it may take. */
#pragma once

#include "daemon/worker/symclient/dso.h"
#include "daemon/worker/symclient/link.h"
#include "daemon/worker/symclient/symbolizer_client.h"

struct symbolizer_client {
    struct user *user;
    struct dsos dsos;
    uint64_t patience; /* the nanoseconds that one call of a resolver may take */
    pthread_mutex_t link_lock;
    struct link link;
};

struct resolver {
    struct symbolizer_client *symclient;
    struct warnings *warnings;
    uint64_t id;
    size_t jit_turn;
};

/* What one call of a resolver may spend, however many requests it comes to. */
struct allowance {
    uint64_t deadline;
    struct arena *arena; /* for the answers; or NULL */
    size_t arena_limit;
};

struct call {
    struct resolver *resolver;
    const struct allowance *allowance;
    enum message_type type;
    enum task task; /* that the caller depends on, for the note if it is barred */
    /* Writes the body. May use the exchange, and is called again after a restart. */
    void (*write)(struct call *call, struct buffer *body);
    /* Reads the reply. An error means that it made no sense. */
    int (*read)(struct call *call, struct cursor *reply);

    ARRAY(struct held_dso *) dsos;
    struct table indexes; /* a module to its index + 1 */
};

static inline bool allowance_is_full(const struct allowance *allowance) {
    return allowance->arena && allowance->arena->bytes > allowance->arena_limit;
}

struct allowance allowance_begin(const struct resolver *resolver, struct arena *arena);
/* -ETIME once the time is spent; -ENOBUFS once the memory is. */
MUST_CHECK int allowance_check(const struct allowance *allowance);

/* Makes `module` part of the request, and returns its index. Failure shows in `body`. */
uint64_t call_add_dso(struct call *call, struct buffer *body, struct dso *dso);
/* On failure a note has been added. */
int call_make(struct call *call);
/* Tells the session why frames of `module` stay raw, for a negative errno. */
void call_note(struct resolver *resolver, const struct held_dso *dso, int error);
