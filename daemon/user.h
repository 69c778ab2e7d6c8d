/*
 * What the daemon keeps for one uid. Made and freed by the main thread; a user outlives all its
 * connections, sessions and jobs, so other threads may use the pointer that those hold.
 */
#pragma once

#include "base/meter.h"
#include "daemon/policy.h"

struct namer;

struct user {
    uid_t uid;
    struct meter meters[QUOTA_COUNT];
    struct meters engine; /* points into `meters` */
    struct namer *namer;
};
