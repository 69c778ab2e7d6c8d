/* The listening socket. */
#pragma once

#include "lib/base/error.h"

#include <sys/types.h>
#include <systemd/sd-event.h>

struct server;

struct listener {
    int fd;
    int spare_fd;     /* given up to let root in when there is no other */
    uint64_t loop_ns; /* see fairness.h */
    sd_event_source *source;
    sd_event_source *pause;
};

#define LISTENER_NONE ((struct listener){.fd = -1, .spare_fd = -1})

MUST_CHECK int listener_start(struct listener *listener, struct server *server);
void listener_deinit(struct listener *listener);
