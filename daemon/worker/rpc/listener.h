/* The listening socket. */
#pragma once

#include "daemon/worker/rpc/connection.h"

#include <sys/types.h>
#include <systemd/sd-event.h>

struct listener {
    int fd;
    int spare_fd; /* given up to let root in when there is no other */
    struct loop_time loop_time;
    struct connections *connections;
    sd_event_source *source;
    sd_event_source *pause;
};

#define LISTENER_NONE ((struct listener){.fd = -1, .spare_fd = -1})

MUST_CHECK int listener_start(struct listener *listener, struct connections *connections);
void listener_deinit(struct listener *listener);
