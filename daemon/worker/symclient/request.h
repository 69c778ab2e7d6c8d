/* One request to a user's symbolizer, with its restarts, denylisting and warnings. */
#pragma once

#include "daemon/worker/symclient/dso.h"
#include "daemon/worker/symclient/hung_memory.h"
#include "daemon/worker/symclient/process.h"
#include "lib/base/warnings.h"

struct symbolizer_client {
    struct dsos dsos;
    uint64_t timeout_ns; /* for one call of a resolver */
    pthread_mutex_t process_lock;
    struct symbolizer_process process;
    struct hung_memory hung; /* under that lock too */
};

struct resolver {
    struct symbolizer_client *symclient;
    struct warnings *warnings;
    uint64_t id;
    size_t next_jit;
    struct dso *functions; /* the DSO_RUNTIME; NULL until it is needed */
    bool has_unwound;
};

/* What one call of a resolver may spend, however many requests it comes to. */
struct resolver_budget {
    uint64_t deadline;
    struct arena *arena; /* for the answers; or NULL */
    size_t arena_limit;
};

struct symclient_request;
/* Writes the body. May use the shared memory, and is called again after a restart. */
typedef void symclient_writer(struct symclient_request *request, struct buffer *body);
/* Reads the reply. An error means that it is malformed. */
typedef int symclient_reader(struct symclient_request *request, struct cursor *reply);

struct symclient_request {
    struct resolver *resolver;
    const struct resolver_budget *budget;
    enum symbolizer_message type;
    enum symbolizer_phase phase; /* that the caller needs, for the warning if it is denylisted */
    symclient_writer *write;
    symclient_reader *read;
    /* Has the memory of the query at `index` sent on `socket`. NULL if none may be asked for. */
    int (*send_memory)(struct symclient_request *request, uint64_t index, int socket);

    ARRAY(struct dso_priv *) dsos;
    struct table indexes; /* a DSO to its index + 1 */
};

static inline struct symclient_request
symclient_request_init(struct resolver *resolver, const struct resolver_budget *budget,
                       enum symbolizer_message type, enum symbolizer_phase phase,
                       symclient_writer *write, symclient_reader *read) {
    return (struct symclient_request){.resolver = resolver,
                                      .budget = budget,
                                      .type = type,
                                      .phase = phase,
                                      .write = write,
                                      .read = read};
}

static inline bool budget_is_full(const struct resolver_budget *budget) {
    return budget->arena && budget->arena->bytes > budget->arena_limit;
}

struct resolver_budget budget_begin(const struct resolver *resolver, struct arena *arena);
/* -ETIME once the time is spent; -ENOBUFS once the memory is. */
MUST_CHECK int budget_check(const struct resolver_budget *budget);

/* Adds `dso` to the request, and returns its index. Failure shows in `body`. */
uint64_t symclient_request_add_dso(struct symclient_request *request, struct buffer *body,
                                   struct dso *dso);
/* Sends it, answers file requests and reads the reply. Blocks. A failure adds a warning. */
int symclient_request_run(struct symclient_request *request);
/* Adds the warning that says why frames of `dso` stay raw, for a negative errno. */
void resolver_warn_dso(struct resolver *resolver, const struct dso_priv *dso, int error);
