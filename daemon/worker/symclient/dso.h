/* The DSOs of one user's sessions. A file has one O_PATH fd, however many processes map it. */
#pragma once

#include "daemon/ipc/symbolizer_protocol.h"
#include "daemon/worker/symclient/jit_file.h"

struct dsos {
    struct file_lookups lookups;
    struct quota *bytes;
    uint64_t seed;
    pthread_mutex_t lock;
    struct table files; /* by device, inode and path; the vDSO and the kernel too */
    ARRAY(struct dso_priv *) jits;
};

struct dso_priv {
    struct dso public;
    struct dsos *dsos;
    _Atomic unsigned references;
    uint64_t generation;
    uint64_t slot;      /* its key in `files` */
    struct dso_key key; /* in the symbolizer's cache */
    int error;          /* why it has no file */
    struct charge fds, bytes;

    /* DSO_FILE. `file.st` and the next two members are under the lock. */
    struct file_ref file;
    uint64_t path_hash; /* of its current path; a collision only makes it count as rewritten */
    bool rewritten;
    int64_t unchanged_since; /* on CLOCK_REALTIME */

    /* DSO_JIT. Once it is made, only the thread that symbolizes for `session` uses these. */
    uint64_t session;
    struct jit_file jit;
    bool queried; /* a query has been answered, perhaps with a miss */

    /* Under the process_lock of the client. */
    unsigned denylisted, crashed_once; /* phases */
    int send_error;                    /* of the last attempt to send its file */

    char path[];
};

static inline struct dso_priv *dso_priv(struct dso *dso) {
    return (struct dso_priv *)dso;
}

/* Increases with each call. It gives the generations of DSOs, and the ids of resolvers, which serve
 * as such. */
uint64_t symclient_next_id(void);

void dsos_init(struct dsos *dsos, uid_t uid, struct quota *fds, struct quota *bytes);
/* Every DSO must have been released. */
void dsos_deinit(struct dsos *dsos);
/* As resolver_map. */
MUST_CHECK int dsos_map(struct dsos *dsos, uint64_t session, const struct mapping_event *event,
                        struct dso **dso);
/* References up to `count` of a session's queried JIT DSOs, round robin. Returns how many. */
size_t dsos_take_jits(struct dsos *dsos, uint64_t session, size_t *next, struct dso_priv **out,
                      size_t count);
/* Whether the file has not been rewritten. If so, fills in `st`. */
bool dso_is_intact(struct dso_priv *dso, struct file_stat *st);
