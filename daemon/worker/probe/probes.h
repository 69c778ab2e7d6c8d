/*
 * A session's probes. Each is an EVENT_PROBE for one site, whose `tracepoint` names its definition
 * in tracefs. These block. After a failure, probes_remove still finds all that was defined.
 */
#pragma once

#include "daemon/worker/session/session_ops.h"

/* Replaces each EVENT_PROBE that was parsed with an event for each site that it names. */
MUST_CHECK int probe_events_define(struct session_ctx *ctx, const struct open_request *request,
                                   struct error *error);
/* For a trace's functions and USDT sites: adds their names to `events`, and probes to `sources`. */
MUST_CHECK int probe_calls_define(struct session_ctx *ctx, const struct open_request *request,
                                  struct error *error);
/* Removes the definitions that no event has open. The broker removes any that a worker leaves. */
void probes_remove(struct session_ctx *ctx);
