/*
 * Shares the event loop between users, rather than between connections. The more of the loop's
 * time a user has had of late, the lower the priority of all their connections, so a flood on
 * hundreds of them delays another user by one turn and no more. The listener counts as a user.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <systemd/sd-event.h>

struct server;

/*
 * Whether a source may have the turn that the loop offers it, given the time that its owner has
 * had. If not, it has been moved back, and will be offered another.
 */
bool fairness_admit(struct server *server, sd_event_source *source, const uint64_t *loop_ns);
/* Whether an owner has had so little time that it need not wait for the loop to offer a turn. */
bool fairness_is_modest(uint64_t loop_ns);
