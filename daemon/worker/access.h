/* Checks requests against a caller's rights. */
#pragma once

#include "daemon/ipc/rights.h"
#include "lib/base/warnings.h"
#include "lib/event/event.h"

/* The rights that a caller has, and those of them that a session has used. */
struct access {
    unsigned held;
    unsigned used;
    bool confined;  /* in a container or a sandbox */
    bool user_only; /* the kernel lets the daemon itself observe user mode only */
};

/* Marks a right as used, or denies `what`, as in "Sampling branches in the kernel". */
MUST_CHECK int access_require(struct access *access, enum right right, const char *what,
                              struct error *error);
/* Marks a right as used if the caller has it. For what a request did not explicitly ask for. */
bool access_try(struct access *access, enum right right);

/* event_list_parse, reading tracefs only for a caller with the right. `error` is not NULL. */
MUST_CHECK int access_parse_events(const struct access *access, struct event_list *events,
                                   const char *text, unsigned flags, struct error *error);
/*
 * Denies the events that explicitly ask for more than the caller has, and narrows the others to
 * user mode where needed, with a warning. `filter` is the tracepoints' filter, or NULL.
 */
MUST_CHECK int access_check_events(struct access *access, struct event_list *events, bool sampling,
                                   const char *filter, struct warnings *warnings,
                                   struct error *error);
