/* For sessions that have no opener, and so can have no probes. */
#include "daemon/worker/probe/probes.h"

int probe_events_define(struct session_ctx *ctx, const struct open_request *request,
                        struct error *error) {
    ARRAY_FOREACH (event, &ctx->events.events)
        if (event->class == EVENT_PROBE)
            return -EOPNOTSUPP;
    return 0;
}

int probe_calls_define(struct session_ctx *ctx, const struct open_request *request,
                       struct error *error) {
    return -EOPNOTSUPP;
}

void probes_remove(struct session_ctx *ctx) {
}
