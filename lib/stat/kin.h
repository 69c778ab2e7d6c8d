/* The inside of a family: its threads, and the records by which births.c keeps up with them. */
#pragma once

#include "lib/base/thread.h"
#include "lib/stat/family.h"
#include "lib/target/sideband.h"

struct kin {
    int32_t tid;
    int32_t seen_pid, seen_tid; /* as the observer numbers them */
    char comm[16];
    int32_t point; /* if it was there at the attach, and so has the site's twin probes; else -1 */
    int *fds;      /* a late thread's own probes; NULL if it has none, or has exited */
    bool owed;
    bool blind; /* it has no probes of its own, so its row is short */
    bool exited;
    size_t reports;        /* of its exit, one for each probe */
    struct reading sums[]; /* a sheet; then another, for the reports less its own counts */
};

/* A birth, an exit, a change of name, or an exiting thread's report on one probe. */
struct news {
    uint32_t type; /* PERF_RECORD_* */
    uint64_t time;
    int32_t pid, tid, parent;
    char comm[16];
    size_t spec;
    struct reading reading;
};

struct family {
    const struct count_request *request;
    struct tap tap;
    size_t width; /* probes in a sheet */
    size_t point_count;

    pthread_mutex_t lock; /* for all below */
    /* `width` inherited probes, as many twins that are not, and a dummy a CPU for the news. */
    struct evlist evlist;
    struct reading *totals; /* a sheet per site, from the inherited probes */
    ARRAY(struct kin *) kin;
    struct table by_tid;
    bool running;
    bool unsure;   /* the attach may have missed threads */
    bool doubtful; /* there may be threads that have no row */
    struct charge fd_charge, memory_charge;

    struct ring_set sideband;
    struct ring *reports; /* by site and probe */
    struct thread thread;
    int stop_fd;
};

/* A new thread's row, with no probes; NULL if there is no room for it. */
struct kin *family_add_kin(struct family *family, int32_t pid, int32_t tid);
void kin_close(struct family *family, struct kin *kin);
/* sheet_apply with a thread's own probes, if it has any. */
MUST_CHECK int kin_apply(const struct family *family, const struct kin *kin, struct reading *sheet,
                         enum edge edge);

/* Maps the rings and starts the thread. The sideband's rings must exist. */
MUST_CHECK int births_begin(struct family *family);
void births_end(struct family *family);
/* Takes in what has happened. The caller holds the lock. */
void births_catch_up(struct family *family);
