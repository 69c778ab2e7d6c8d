/* The modules of one user's sessions. A file is held once, however many processes map it. */
#pragma once

#include "daemon/worker/symclient/jit_file.h"

struct dsos {
    struct pins pins;
    struct quota *bytes;
    uint64_t seed;
    pthread_mutex_t lock;
    struct table files; /* by device, inode and path; the vDSO and the kernel too */
    ARRAY(struct held_dso *) jits;
};

struct held_dso {
    struct dso public;
    struct dsos *dsos;
    _Atomic unsigned references;
    uint64_t slot; /* its key in `files` */
    uint64_t key;  /* in the symbolizer's cache */
    int error;     /* why it has no file */
    struct charge fds, bytes;

    /* A file. The identity and the two after it are under the lock. */
    struct pinned file;
    uint64_t place; /* a hash of its present path */
    bool rewritten;
    int64_t held_from; /* the content is known to have been there since */

    /* JIT code. After its making, only the thread that names for `session` uses these. */
    uint64_t session;
    struct jit_file jit;
    bool asked; /* names or misses have been given out */

    /* Under the lock of the link. */
    unsigned barred, suspected; /* tasks */
    int fetch_error;            /* of the last delivery */

    char path[];
};

static inline struct held_dso *dso_held(struct dso *dso) {
    return (struct held_dso *)dso;
}

/* Above every earlier result. Ids of modules and of sessions both serve as eras. */
uint64_t naming_next_id(void);

void dsos_init(struct dsos *dsos, uid_t uid, struct quota *fds, struct quota *bytes);
/* Every module must have been released. */
void dsos_deinit(struct dsos *dsos);
/* As resolver_map. */
MUST_CHECK int dsos_map(struct dsos *dsos, uint64_t session, const struct mapping_event *event,
                        struct dso **dso);
/* References to at most `count` of a session's JIT modules that were asked about; their number. */
size_t dsos_take_jits(struct dsos *dsos, uint64_t session, size_t *turn, struct held_dso **out,
                      size_t count);
/* Whether a pinned file still has its content. Gives its identity, if so. */
bool dso_is_intact(struct held_dso *dso, struct identity *identity);
