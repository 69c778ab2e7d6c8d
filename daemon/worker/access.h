/* Holds requests against a caller's rights. */
#pragma once

#include "daemon/worker/policy/policy.h"
#include "lib/base/warnings.h"
#include "lib/event/event.h"

/* The rights that a caller has, and those of them that a session has come to rely on. */
struct access {
    unsigned held;
    unsigned used;
    bool confined;  /* in a container or a sandbox */
    bool user_only; /* the kernel lets the daemon itself observe user mode only */
};

/* Takes up a right that is asked for outright, or refuses `what` ("Sampling branches in the
 * kernel"). */
MUST_CHECK int access_require(struct access *access, enum right right, const char *what,
                              struct error *error);
/* Takes up a right if the caller has it, for what a request leaves open. */
bool access_try(struct access *access, enum right right);

/*
 * Refuses the events that ask outright for more than the caller has, and narrows those that leave
 * it open, with a note. `filter` is the tracepoints' filter, or NULL.
 */
MUST_CHECK int access_check_events(struct access *access, struct event_list *events, bool sampling,
                                   const char *filter, struct warnings *warnings,
                                   struct error *error);
