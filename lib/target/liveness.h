/*
 * Watches over a target of tasks: when the last of them has exited, and whether its processes are
 * still the observer's to watch. For one thread at a time.
 */
#pragma once

#include "lib/target/sentinel.h"
#include "lib/target/target.h"

/* A process that existed at the attach. Those born later have only what they inherited. */
struct member {
    int32_t pid;
    int32_t tid; /* the thread that the sentinel is on */
    uint64_t start_time;
    uint64_t credentials; /* a digest, to tell a privileged exec from an exit */
    struct sentinel sentinel;
};

struct liveness {
    int fd; /* polls readable when liveness_update has something to do; -1 if there is no watch */
    /* One inherited event per thread, which hangs up when the thread and its heirs are all gone. */
    struct attachment lifelines;
    struct ring watched; /* of the last lifeline: they are waited for one at a time */
    ARRAY(struct member) members;
    struct charge fd_charge;
    const struct meters *meters;
    bool detached; /* the kernel took the events off a process that execed a privileged program */
};

#define LIVENESS_NONE ((struct liveness){.fd = -1})

MUST_CHECK int liveness_init(struct liveness *liveness, const struct target *target,
                             const struct meters *meters, struct error *error);
/* Gives up everything but `fd` and `detached`, when there is nothing more to watch for. */
void liveness_end(struct liveness *liveness);
void liveness_deinit(struct liveness *liveness);
/* Whether anything of the target is left. */
bool liveness_update(struct liveness *liveness);
/* True at once if the members are plainly the observer's own; if false, ask liveness_check. */
bool liveness_plainly_owned(const struct liveness *liveness, const struct observer *observer);
/* -EACCES if a member is not the observer's own. */
MUST_CHECK int liveness_check(struct liveness *liveness, const struct observer *observer,
                              struct error *error);

void liveness_save(const struct liveness *liveness, struct snapshot *out);
MUST_CHECK int liveness_restore(struct liveness *liveness, struct snapshot_reader *in,
                                const struct meters *meters);
