/* Accepts clients, and passes each socket to its worker. It never reads a client's bytes. */
#pragma once

#include "daemon/broker/reload.h"

struct listener {
    int fd;
    struct broker *broker;
    struct reload *reload;
    sd_event_source *source;
    sd_event_source *pause;
    sd_event_source *flood_end;
    bool failing; /* the last accept did, and that has been logged */
    unsigned accepts;
    uint64_t counted_since;
    struct log_limit log_limit; /* for users who have no worker */
};

MUST_CHECK int listener_start(struct listener *listener);
void listener_deinit(struct listener *listener);
