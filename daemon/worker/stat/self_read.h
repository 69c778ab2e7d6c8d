/* Sessions whose owner reads the counters itself, with the right 'self-read'. */
#pragma once

#include "daemon/worker/fd_list.h"
#include "daemon/worker/session/session_ops.h"

extern const struct session_ops self_read_ops;

/* What can be refused before the target and the events are looked up. */
MUST_CHECK int self_read_check_request(struct access *access, const struct open_request *request,
                                       struct error *error);
/* Adds a copy of each event's fd to an empty list, in the order of the events. */
MUST_CHECK int self_read_copy_fds(void *priv, struct fd_list *copies);
