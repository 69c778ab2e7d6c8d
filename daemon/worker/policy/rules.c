#include "daemon/worker/policy/rules.h"

#include "lib/base/clock.h"
#include "lib/base/parse.h"

/*
 * One user must be able to sample 2,000 threads on 64 CPUs: 384,000 fds at three for each thread
 * and CPU, and 64 rings of 4 MiB and a page. Each total leaves room for other users after that.
 */
const struct quota_type quota_types[QUOTA_COUNT] = {
    [QUOTA_CONNECTIONS] = {"connections", parse_u64, "256", 256, 4096},
    [QUOTA_SESSIONS] = {"sessions", parse_u64, "1024", 1024, 16384},
    [QUOTA_FDS] = {"fds", parse_u64, "400000", 400000, 1000000},
    [QUOTA_RING_BYTES] = {"ring-memory", parse_size, "512M", 512 * MIB, 2 * GIB},
    [QUOTA_STORED_BYTES] = {"stored-bytes", parse_size, "1G", GIB, 4 * GIB},
    [QUOTA_QUEUED_BYTES] = {"queued-bytes", parse_size, "32M", 32 * MIB, GIB},
    [QUOTA_SAMPLE_RATE] = {"sample-rate", parse_u64, "200000", 200000, 1000000},
    [QUOTA_SYMBOLIZER_BYTES] = {"symbolizer-memory", parse_size, "1G", GIB, 128 * GIB},
    [QUOTA_KEEP_NS] = {"keep-finished", parse_duration, "7d", 7 * 86400 * NS_PER_S, UINT64_MAX},
};

const char *right_name(enum right right) {
    static const char *const names[RIGHT_COUNT] = {
        "own", "kernel", "system-count", "system-sample", "tracepoints", "addresses",
    };

    return names[__builtin_ctz(right)];
}

const char *quota_name(enum quota_kind kind) {
    return quota_types[kind].name;
}

void policy_free(struct policy *policy) {
    if (!policy)
        return;
    array_deinit(&policy->rules);
    ARRAY_FOREACH (warning, &policy->warnings)
        free(*warning);
    array_deinit(&policy->warnings);
    free(policy);
}

const char *policy_warning(const struct policy *policy, size_t index) {
    return index < policy->warnings.count ? policy->warnings.items[index] : NULL;
}

static bool rule_matches(const struct policy_rule *rule, uid_t uid, const gid_t *groups,
                         size_t count) {
    for (size_t i = 0; rule->section == SECTION_GROUP && i < count; i++)
        if (groups[i] == rule->id)
            return true;
    return rule->section == SECTION_DEFAULT || (rule->section == SECTION_USER && rule->id == uid);
}

struct grant policy_grant(const struct policy *policy, uid_t uid, const gid_t *groups,
                          size_t group_count) {
    struct grant grant = {.rights = uid == 0 ? RIGHTS_ALL : 0};
    unsigned ranks[QUOTA_COUNT] = {0};

    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        grant.limits[kind] = uid == 0 ? UINT64_MAX : quota_types[kind].per_user;
    if (uid == 0)
        return grant;

    ARRAY_FOREACH (rule, &policy->rules) {
        unsigned rank = rule->section + 1;

        if (!rule_matches(rule, uid, groups, group_count))
            continue;
        grant.rights |= rule->rights;
        for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++) {
            if (!rule->lines[kind] || rank < ranks[kind])
                continue;
            if (rank > ranks[kind] || rule->limits[kind] > grant.limits[kind])
                grant.limits[kind] = rule->limits[kind];
            ranks[kind] = rank;
        }
    }
    return grant;
}

uint64_t policy_total(const struct policy *policy, enum quota_kind kind) {
    ARRAY_FOREACH (rule, &policy->rules)
        if (rule->section == SECTION_TOTAL && rule->lines[kind])
            return rule->limits[kind];
    return quota_types[kind].total;
}
