/* Giving up root and capabilities. Capabilities are per thread, and new threads copy them. */
#pragma once

#include "lib/base/macro.h"

#include <linux/capability.h>
#include <sys/types.h>

#define CAP_BIT(capability) (UINT64_C(1) << (capability))

/* For the rings. */
#define SERVER_CAPABILITIES CAP_BIT(CAP_IPC_LOCK)
/* perf_event_open, at any paranoid level; other users' /proc files and mapped files; kallsyms. */
#define OPENER_CAPABILITIES                                                    \
    (CAP_BIT(CAP_SYS_ADMIN) | CAP_BIT(CAP_PERFMON) | CAP_BIT(CAP_SYS_PTRACE) | \
     CAP_BIT(CAP_DAC_READ_SEARCH) | CAP_BIT(CAP_CHECKPOINT_RESTORE) | CAP_BIT(CAP_SYSLOG))

struct account {
    uid_t uid;
    gid_t gid;
};

/* Whom the daemon runs as: the caller, unless that is root; then the user kperfd, or an unused uid.
 */
MUST_CHECK int account_choose(struct account *account);
/* Becomes `account`, keeping at most the capabilities in `keep`. Call it before any thread starts.
 */
MUST_CHECK int account_enter(struct account account, uint64_t keep);

/* Gives up, for good, all of this thread's capabilities but `keep`, and puts those in effect. */
MUST_CHECK int capabilities_limit(uint64_t keep);
/* The same, but they are ambient, and no exec can add to them. */
MUST_CHECK int capabilities_keep_across_exec(uint64_t keep);
bool capability_held(int capability);
/* Puts all the capabilities that this thread has in effect, or none. */
MUST_CHECK int capabilities_use(bool use);
