/* The policy file: who has which rights and quotas. A loaded policy is immutable. */
#pragma once

#include "lib/base/error.h"

#include <sys/types.h>

#define POLICY_DEFAULT_PATH "/etc/kperfd.conf"

enum right {
    RIGHT_OWN = 1 << 0,
    RIGHT_KERNEL = 1 << 1,
    RIGHT_SYSTEM_COUNT = 1 << 2,
    RIGHT_SYSTEM_SAMPLE = 1 << 3,
    RIGHT_TRACEPOINTS = 1 << 4,
    RIGHT_ADDRESSES = 1 << 5,
};

#define RIGHT_COUNT 6
#define RIGHTS_ALL ((1U << RIGHT_COUNT) - 1)

enum quota_kind {
    QUOTA_CONNECTIONS,
    QUOTA_SESSIONS,
    QUOTA_FDS,
    QUOTA_RING_BYTES,
    QUOTA_STORED_BYTES,
    QUOTA_QUEUED_BYTES,
    QUOTA_SAMPLE_RATE, /* Hz, summed over a user's sessions */
    QUOTA_SYMBOLIZER_BYTES,
    QUOTA_KEEP_NS, /* how long an ended session may go unread; has no total */
    QUOTA_COUNT,
};

/* UINT64_MAX is no limit. */
struct grant {
    unsigned rights;
    uint64_t limits[QUOTA_COUNT];
};

struct policy;

/* As the file spells them. */
const char *right_name(enum right right);
const char *quota_name(enum quota_kind kind);

/*
 * Reads a policy; a NULL path gives the built-in one. An error's cause begins "PATH:LINE: ".
 * Users and groups are looked up now, so this can block. -ENOENT if there is no such file.
 */
MUST_CHECK int policy_load(const char *path, struct policy **policy, struct error *error);
void policy_free(struct policy *policy);
/* Each section that has no effect, such as an unknown user's: worth logging. NULL past the last. */
const char *policy_warning(const struct policy *policy, size_t index);

/* `groups` holds the primary group too. Never blocks. */
struct grant policy_grant(const struct policy *policy, uid_t uid, const gid_t *groups,
                          size_t group_count);
/* The limit on all users together. */
uint64_t policy_total(const struct policy *policy, enum quota_kind kind);
