/* The worker's requests to the broker (daemon/ipc/control.h). Safe from any thread. */
#pragma once

#include "daemon/ipc/control.h"

/* The broker never blocks, so it misses this only if it is stopped or the host is overloaded. */
#define BROKER_TIMEOUT_MS 5000

struct broker_answer {
    struct control_reply reply;
    int fds[CONTROL_FDS_MAX];
    struct grant_info *grant;
};

#define BROKER_ANSWER_NONE ((struct broker_answer){.fds = {-1, -1}})

void broker_answer_deinit(struct broker_answer *answer);

/* Returns the reply's result; -ETIME if there was none in time, though it may yet be served. */
MUST_CHECK int broker_call(struct control_request request, int timeout_ms,
                           struct broker_answer *answer);
/* For a request that has no reply. Never blocks for long: what does not fit is sent later. */
void broker_tell(struct control_request request);
/* The same for a log line, which may be dropped. */
void broker_tell_text(const struct control_packet *packet, size_t text_size);
/* Explains a failure of broker_call. Returns `r`. */
int broker_explain(struct error *error, int r, const char *action);
