/*
 * Tells which new threads have inherited the events of an attach point.
 *
 * The kernel cannot be asked, so those events are opened between two sets of inherited dummy events
 * with attr.context_switch. A child inherits whatever its parent has at the fork, and each dummy
 * writes a PERF_RECORD_SWITCH when the child first runs. With the later dummy the child has every
 * event; with neither it has none; with only the earlier, it may have some.
 */
#pragma once

#include "lib/base/table.h"
#include "lib/target/sideband.h"

enum inherit_position {
    OPENED_BEFORE,
    OPENED_AFTER,
};

enum inheritance {
    INHERITED_NOTHING, /* certain only of a thread that had run before the latest drain */
    INHERITED_SOME,
    INHERITED_ALL,
};

struct inherit_dummy {
    int32_t tid; /* the thread that it was opened on; 0 once closed */
    enum inherit_position position;
    int *fds;
};

/* All zeros is empty. */
struct inherit_detector {
    struct ring_set sideband;
    ARRAY(struct inherit_dummy) dummies;
    struct table by_id;   /* the kernel's event id to an index into `dummies`, plus 1 */
    struct table seen[2]; /* by position: a tid to the same */
    struct charge fd_charge;
    bool records_lost;
};

MUST_CHECK int inherit_detector_init(struct inherit_detector *detector, const struct quotas *quotas,
                                     struct error *error);
void inherit_detector_deinit(struct inherit_detector *detector);
MUST_CHECK int inherit_detector_open(struct inherit_detector *detector, int32_t tid,
                                     enum inherit_position position, struct error *error);
void inherit_detector_close(struct inherit_detector *detector, int32_t tid);
/* Reads the rings. Call it every few milliseconds. */
void inherit_detector_drain(struct inherit_detector *detector);
/* Unless it is nothing, `origin` is the thread from which `tid` inherited. */
enum inheritance inherit_detector_query(const struct inherit_detector *detector, int32_t tid,
                                        int32_t *origin);
