/*
 * Shares the event loop between users, rather than between connections. The more of the loop's
 * time a user has had of late, the lower the priority of all their connections, so a flood on
 * hundreds of them delays another user by one turn and no more.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct connection;

/* Whether the connection may have its turn now. If not, it has been moved back and will be called
 * again. */
bool fairness_admit(struct connection *connection, uint64_t now);
