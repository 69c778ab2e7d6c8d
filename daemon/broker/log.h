/* The broker's end of the log: structured if standard error is the journal, else plain lines. */
#pragma once

#include "daemon/ipc/log.h"

/* Each user has one, so that none can flood the others out of the log. All zeros is ready. */
struct log_limit {
    uint64_t since_ns;
    unsigned used;
    unsigned suppressed;
};

void log_choose_sink(void);
/* Whether lines still count against it. */
bool log_limit_is_in_use(const struct log_limit *limit);
/* These take untrusted text, and say whose it is. Main thread only. */
void log_user_message(struct log_limit *limit, uid_t uid, int priority, const char *text);
void log_user_audit(struct log_limit *limit, uid_t uid, const struct audit *audit);
