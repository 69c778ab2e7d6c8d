/* Passes a call on to the worker that has its session, and the replies back, without blocking. */
#pragma once

#include "daemon/worker/rpc/call.h"

/*
 * Adds a relay for a session that is not this worker's. One from the connection's last call is used
 * again, since a reading of counts is kept by its connection.
 */
MUST_CHECK int relay_open(struct call *call, const char *id, struct relay **relay);
/* Closes those of the last call that a call on session `id` cannot use; all if that is NULL. */
void relays_release(struct call *call, const char *id);
bool relays_have_update(const struct call *call);

/* The steps of a call on one such session. */
int relay_begin(struct call *call);
int relay_next(struct call *call);

/* For Watch. The second gives 1 with the session's next state, or 0. */
MUST_CHECK int relay_watch(struct relay *relay);
MUST_CHECK int relay_take_state(struct call *call, struct relay *relay, enum kperf_state *state);
uint32_t relay_id(const struct relay *relay);
