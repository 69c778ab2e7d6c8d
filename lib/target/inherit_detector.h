/*
 * Tells which new threads have inherited a site's probes.
 *
 * The kernel cannot be asked, so each site's probes are opened between two sets of inherited dummy
 * events that record context switches. A thread gets a copy of whatever its creator had at that
 * instant, and shows the marks that it carries when it first runs: with the later mark it has every
 * probe; with neither it has none; with only the earlier, it may have some.
 */
#pragma once

#include "lib/base/table.h"
#include "lib/target/sideband.h"

enum mark {
    MARK_BEFORE,
    MARK_AFTER,
};

enum inheritance {
    INHERITED_NOTHING, /* certain only of a thread that had run before the latest marks_collect */
    INHERITED_SOME,
    INHERITED_ALL,
};

struct marker {
    int32_t point; /* the thread that it was placed on; 0 once withdrawn */
    enum mark mark;
    int *fds;
};

/* All zeros is empty. */
struct marks {
    struct ring_set sideband;
    ARRAY(struct marker) markers;
    struct table by_id;    /* the kernel's event id to an index into `markers`, plus 1 */
    struct table shown[2]; /* by mark: a tid to the same */
    struct charge fd_charge;
    bool unreliable; /* records were lost */
};

MUST_CHECK int marks_init(struct marks *marks, const struct quotas *quotas, struct error *error);
void marks_deinit(struct marks *marks);
MUST_CHECK int marks_place(struct marks *marks, int32_t point, enum mark mark, struct error *error);
void marks_withdraw(struct marks *marks, int32_t point);
/* Takes in what threads have shown. Call it every few milliseconds. */
void marks_collect(struct marks *marks);
/* Unless it is nothing, `site` is the thread from which `tid` inherited. */
enum inheritance marks_judge(const struct marks *marks, int32_t tid, int32_t *point);
