/* The worker's event loop, and what it does at the broker's word. */
#pragma once

#include "daemon/worker/rpc/connection.h"

struct main_loop {
    sd_event *event;
    struct service service;
    struct connections connections;
    uint64_t policy_seq; /* that its grants are of */
};

/* Restores the stored sessions too. */
MUST_CHECK int main_loop_init(struct main_loop *loop, const struct notice *setup);
/* Serves until the broker says to stop. */
MUST_CHECK int main_loop_run(struct main_loop *loop);
void main_loop_deinit(struct main_loop *loop);
