/* The system calls that each of the daemon's processes may make. */
#pragma once

#include "lib/base/macro.h"

enum sandbox_role {
    SANDBOX_BROKER, /* includes all that the others need, since they inherit its filter */
    SANDBOX_OPENER,
    SANDBOX_WORKER,
    SANDBOX_SYMBOLIZER,
};

/*
 * Sets no_new_privs and a seccomp filter on every thread of the process, for good. Any other call
 * then fails with ENOSYS, which is what makes libc fall back from a call newer than these lists.
 * Uids and capabilities are the caller's business, and are to be settled first.
 */
MUST_CHECK int sandbox_enter(enum sandbox_role role);
