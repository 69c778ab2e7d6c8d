#include "daemon/broker/policy/rules.h"

#include "lib/base/clock.h"
#include "lib/base/parse.h"

/*
 * One user must be able to sample 2,000 threads on 64 CPUs: 384,000 fds at three for each thread
 * and CPU, and 64 rings of 4 MiB and a page. Each total leaves room for other users after that.
 */
const struct quota_type quota_types[QUOTA_COUNT] = {
    [QUOTA_CONNECTIONS] = {parse_u64, "256", 256, 4096},
    [QUOTA_SESSIONS] = {parse_u64, "1024", 1024, 16384},
    [QUOTA_FDS] = {parse_u64, "400000", 400000, 1000000},
    [QUOTA_RING_BYTES] = {parse_size, "512M", 512 * MIB, 2 * GIB},
    [QUOTA_STORED_BYTES] = {parse_size, "1G", GIB, 4 * GIB},
    [QUOTA_QUEUED_BYTES] = {parse_size, "32M", 32 * MIB, GIB},
    [QUOTA_SAMPLE_RATE] = {parse_u64, "200000", 200000, 1000000},
    [QUOTA_SYMBOLIZER_BYTES] = {parse_size, "1G", GIB, 128 * GIB},
    [QUOTA_KEEP_NS] = {parse_duration, "7d", 7 * 86400 * NS_PER_S, UINT64_MAX},
    [QUOTA_THREADS] = {parse_u64, "2048", 2048, 16384},
    [QUOTA_WORKERS] = {parse_u64, "64", 64, 1024},
    [QUOTA_IDLE_NS] = {parse_duration, "1min", 60 * NS_PER_S, UINT64_MAX},
};

void policy_free(struct policy *policy) {
    if (!policy)
        return;
    buffer_deinit(&policy->text);
    ARRAY_FOREACH (account, &policy->accounts)
        free(account->name);
    array_deinit(&policy->accounts);
    array_deinit(&policy->rules);
    ARRAY_FOREACH (warning, &policy->warnings)
        free(*warning);
    array_deinit(&policy->warnings);
    free(policy);
}

const char *policy_warning(const struct policy *policy, size_t index) {
    return index < policy->warnings.count ? policy->warnings.items[index] : NULL;
}

size_t policy_unresolved(const struct policy *policy, unsigned *rights) {
    if (rights)
        *rights = policy->unresolved_rights;
    return policy->unresolved;
}

static bool rule_matches(const struct policy_rule *rule, uid_t uid,
                         const struct grant_info *grant) {
    if (rule->section == SECTION_GROUP)
        return grant_info_has_group(grant, rule->id);
    return rule->section == SECTION_DEFAULT || (rule->section == SECTION_USER && rule->id == uid);
}

/* Root has no quota but these: its symbolizer parses everyone's files, and its worker can idle. */
static bool binds_root(enum quota_kind kind) {
    return kind == QUOTA_SYMBOLIZER_BYTES || kind == QUOTA_IDLE_NS;
}

/* As with a quota, the most specific section decides, and of several groups the most generous. */
static bool allows_runtime_frames(const struct policy *policy, uid_t uid,
                                  const struct grant_info *grant) {
    enum section_kind decided = SECTION_COUNT;
    bool allowed = true;

    ARRAY_FOREACH (rule, &policy->rules) {
        if (!rule->runtime_frames_line || !rule_matches(rule, uid, grant) ||
            (decided < SECTION_COUNT && rule->section < decided))
            continue;
        allowed = rule->runtime_frames || (rule->section == decided && allowed);
        decided = rule->section;
    }
    return allowed;
}

void policy_apply(const struct policy *policy, uid_t uid, struct grant_info *grant) {
    unsigned ranks[QUOTA_COUNT] = {0};

    grant->rights = 0;
    grant->runtime_frames = allows_runtime_frames(policy, uid, grant);
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        grant->limits[kind] = quota_types[kind].per_user;
    ARRAY_FOREACH (rule, &policy->rules) {
        unsigned rank = rule->section + 1;

        if (!rule_matches(rule, uid, grant))
            continue;
        grant->rights |= rule->rights;
        for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++) {
            if (!rule->lines[kind] || rank < ranks[kind])
                continue;
            if (rank > ranks[kind] || rule->limits[kind] > grant->limits[kind])
                grant->limits[kind] = rule->limits[kind];
            ranks[kind] = rank;
        }
    }
    if (uid != 0)
        return;
    grant->rights = RIGHTS_ALL;
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        if (!binds_root(kind))
            grant->limits[kind] = UINT64_MAX;
}

uint64_t policy_total(const struct policy *policy, enum quota_kind kind) {
    ARRAY_FOREACH (rule, &policy->rules)
        if (rule->section == SECTION_TOTAL && rule->lines[kind])
            return rule->limits[kind];
    return quota_types[kind].total;
}
