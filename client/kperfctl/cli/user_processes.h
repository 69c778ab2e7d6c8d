/* A user's processes as a target, for -u and for a `top` that may not see the host. */
#pragma once

#include "lib/base/macro.h"

#include <kperf/client.h>
#include <sys/types.h>

/*
 * Adds the processes that run as `uid` now, and returns how many. Of the caller's own, unless that
 * is root, those that the right 'own' does not cover are left out and counted in *withheld.
 */
MUST_CHECK int user_processes_add(struct kperf_config *config, uid_t uid, size_t *withheld);
