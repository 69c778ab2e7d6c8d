/* The log. The broker writes it, and a worker sends its lines to the broker. */
#pragma once

#include "lib/base/error.h"

#include <syslog.h>

enum audit_action {
    AUDIT_OPEN,
    AUDIT_REFUSE,
    AUDIT_REVOKE,
    AUDIT_ACTION_COUNT,
};

/* A decision about a user's request. */
struct audit {
    enum audit_action action;
    pid_t pid;
    const char *session; /* these may be NULL */
    const char *target;
    const char *events;
    const struct error *refusal;
};

/* `priority` is syslog's. Rate-limited, and safe from any thread. */
void log_message(int priority, const char *format, ...) PRINTF_LIKE(2, 3);
/* In a worker only: the broker adds the uid. */
void log_audit(const struct audit *audit);
