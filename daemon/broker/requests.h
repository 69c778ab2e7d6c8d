/* Serves the requests of control.h. A worker may have been taken over, so none is believed. */
#pragma once

#include "daemon/broker/broker.h"

/* Serves one request that has been read, and answers it. -EPROTO if no honest worker sends it. */
MUST_CHECK int request_serve(struct worker *worker, const struct control_packet *packet,
                             size_t size);
/* An sd-event handler for a worker's requests. It serves at most one request. */
int requests_on_readable(sd_event_source *source, int fd, uint32_t events, void *context);
