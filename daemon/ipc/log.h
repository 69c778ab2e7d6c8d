/* The log: structured if standard error is the journal, else plain lines. Safe from any thread. */
#pragma once

#include "lib/base/error.h"

#include <sys/types.h>
#include <syslog.h>

/* All zeros is ready. For one thread at a time. */
struct log_limit {
    uint64_t since_ns;
    unsigned used;
    unsigned suppressed;
};

/* A decision about one user's request. */
struct audit {
    const char *action; /* "open", "refuse" or "revoke" */
    uid_t uid;
    pid_t pid;
    const char *session; /* these may be NULL */
    const char *target;
    const char *events;
    const struct error *refusal;
};

void log_choose_sink(void);
/* The daemon's own news and troubles. `priority` is syslog's. Rate-limited. */
void log_message(int priority, const char *format, ...) PRINTF_LIKE(2, 3);
/* Each user has a limit, so that one cannot flood the others out of the log. */
void log_audit(struct log_limit *limit, const struct audit *audit);
