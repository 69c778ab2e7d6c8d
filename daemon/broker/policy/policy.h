/* The policy file: who has which rights and quotas. A loaded policy is immutable. */
#pragma once

#include "daemon/ipc/rights.h"

#include <sys/types.h>

#define POLICY_DEFAULT_PATH "/etc/kperfd.conf"

struct policy;

/*
 * Reads a policy; a NULL path gives the built-in one. An error's cause begins "PATH:LINE: ".
 * -ENOENT if there is no such file. Users and groups are looked up now, so this can block. A name
 * that is not found keeps the id that it had in `previous`, which may be NULL, as a name service
 * that is down cannot be told from an account that has gone.
 */
MUST_CHECK int policy_load(const char *path, const struct policy *previous, struct policy **policy,
                           struct error *error);
/* The same text as `previous`, with its names looked up again. */
MUST_CHECK int policy_resolve_again(const char *path, const struct policy *previous,
                                    struct policy **policy, struct error *error);
void policy_free(struct policy *policy);
/* Each section that has no effect, such as an unknown user's: worth logging. NULL past the last. */
const char *policy_warning(const struct policy *policy, size_t index);

/* How many sections name an account that was not found, and all the rights that they would give. */
size_t policy_unresolved(const struct policy *policy, unsigned *rights);

/* Sets the rights and limits of a grant that has its groups. Never blocks. */
void policy_apply(const struct policy *policy, uid_t uid, struct grant_info *grant);
/* The limit on all users together. */
uint64_t policy_total(const struct policy *policy, enum quota_kind kind);
