/* One request to a user's symbolizer, with the restarts, blame and notes that it may take. */
#pragma once

#include "daemon/naming/link.h"
#include "daemon/naming/module.h"
#include "daemon/naming/namer.h"

struct namer {
    struct user *user;
    struct modules modules;
    pthread_mutex_t link_lock;
    struct link link;
};

struct resolver {
    struct namer *namer;
    struct notes *notes;
    uint64_t id;
    size_t jit_turn;
    bool has_unwound;
};

struct call {
    struct resolver *resolver;
    enum message_type type;
    enum task task; /* that the caller depends on, for the note if it is barred */
    /* Writes the body. May use the exchange, and is called again after a restart. */
    void (*write)(struct call *call, struct buffer *body);
    /* Reads the reply. An error means that it made no sense. */
    int (*read)(struct call *call, struct cursor *reply);

    ARRAY(struct held_module *) modules;
    struct table indexes; /* a module to its index + 1 */
};

/* Makes `module` part of the request, and returns its index. Failure shows in `body`. */
uint64_t call_add_module(struct call *call, struct buffer *body, struct module *module);
/* On failure a note has been added. */
int call_make(struct call *call);
/* Tells the session why frames of `module` stay raw, for a negative errno. */
void call_note(struct resolver *resolver, const struct held_module *module, int error);
