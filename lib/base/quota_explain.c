/* Apart from quota.c, of which the broker needs nothing else. */
#include "lib/base/quota.h"

#include <inttypes.h>

int quota_explain(struct error *error, const struct quota_label *label, bool host_wide,
                  uint64_t used, uint64_t more, uint64_t limit) {
    /* A user is left more than half of a resource limit. */
    if (label->rlimit)
        return error_set(error, ERROR_QUOTA_EXCEEDED, label->remedy,
                         "The daemon's %s is too low: it leaves %s %" PRIu64
                         " for '%s', with %" PRIu64 " in use and %" PRIu64
                         " more needed. A limit of %" PRIu64 " would do.",
                         label->rlimit, host_wide ? "all users" : "you", limit, label->name, used,
                         more, 2 * (used + more));
    return error_set(error, ERROR_QUOTA_EXCEEDED, label->remedy,
                     "%s quota '%s' is exceeded: %" PRIu64 " in use, %" PRIu64
                     " more needed, and the limit is %" PRIu64 ".",
                     host_wide ? "The host-wide" : "Your", label->name, used, more, limit);
}
