/* The user that the daemon's processes run as. */
#pragma once

#include "lib/base/macro.h"

#include <sys/types.h>

struct account {
    uid_t uid;
    gid_t gid;
};

/* The caller, unless that is root; then the user kperfd, or an unused uid. */
MUST_CHECK int account_choose(struct account *account);
/*
 * Becomes `account`, keeping at most the capabilities in `keep`, of which it can pass on those in
 * `inheritable`. Call it before any thread starts.
 */
MUST_CHECK int account_enter(struct account account, uint64_t keep, uint64_t inheritable);
