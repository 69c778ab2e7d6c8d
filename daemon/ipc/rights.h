/* The rights and quotas that a policy can give, and what it gives to one set of credentials. */
#pragma once

#include "lib/base/quota.h"

#include <stddef.h>
#include <sys/types.h>

enum right {
    RIGHT_OWN = 1 << 0,
    RIGHT_KERNEL = 1 << 1,
    RIGHT_SYSTEM_COUNT = 1 << 2,
    RIGHT_SYSTEM_SAMPLE = 1 << 3,
    RIGHT_TRACEPOINTS = 1 << 4,
    RIGHT_ADDRESSES = 1 << 5,
    RIGHT_SELF_READ = 1 << 6,
    RIGHT_PROBES = 1 << 7,
};

#define RIGHT_COUNT 8
#define RIGHTS_ALL ((1U << RIGHT_COUNT) - 1)

enum quota_kind {
    QUOTA_CONNECTIONS,
    QUOTA_SESSIONS,
    QUOTA_FDS,
    QUOTA_RING_BYTES,
    QUOTA_STORED_BYTES,
    QUOTA_QUEUED_BYTES,
    QUOTA_SAMPLE_RATE,      /* Hz, summed over a user's sessions */
    QUOTA_SYMBOLIZER_BYTES, /* of each worker's symbolizer */
    QUOTA_KEEP_NS,          /* how long an ended session may go unread; has no total */
    QUOTA_THREADS,          /* that sessions keep while they run */
    QUOTA_WORKERS,
    QUOTA_IDLE_NS, /* how long a worker stays with no connection and no session; has no total */
    QUOTA_COUNT,
};

/* As the policy file spells them. */
const char *right_name(enum right right);
const char *quota_name(enum quota_kind kind);
/* Names a quota for its errors. With `by_rlimit`, the daemon's resource limit is what binds. */
const struct quota_label *quota_label(enum quota_kind kind, bool by_rlimit);

/* Supplementary groups beyond this many are ignored. */
#define GRANT_GROUPS_MAX 8192

/* A connection's credentials, and what the policy gives them. Its sessions keep the same grant. */
struct grant_info {
    uint32_t id; /* within one worker; never 0 */
    uint32_t rights;
    uint64_t capabilities;
    uint64_t limits[QUOTA_COUNT]; /* UINT64_MAX is no limit */
    uint32_t by_rlimit;           /* a bit for each limit that is below the policy's */
    bool runtime_frames;          /* the memory of what it may sample may be read for names */
    uint32_t group_count;
    gid_t groups[]; /* the primary one first */
};

#define GRANT_BYTES_MAX (sizeof(struct grant_info) + GRANT_GROUPS_MAX * sizeof(gid_t))

static inline size_t grant_info_size(const struct grant_info *info) {
    return sizeof(*info) + info->group_count * sizeof(gid_t);
}

/* A copy of the grant in `size` bytes, for the caller to free. -EBADMSG or -ENOMEM. */
MUST_CHECK int grant_info_parse(const void *bytes, size_t size, struct grant_info **info);
bool grant_info_has_group(const struct grant_info *info, gid_t gid);
