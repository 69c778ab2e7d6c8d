#include "daemon/ipc/rights.h"

#include <string.h>

#define RAISE "have the administrator raise the quota in the policy file."
#define CLOSE_SESSIONS "Ask for less, close sessions that you no longer need, or " RAISE

static const struct quota_label labels[QUOTA_COUNT] = {
    [QUOTA_CONNECTIONS] = {"connections", .remedy = "Close other connections, or " RAISE},
    [QUOTA_SESSIONS] = {"sessions", .remedy = "Close sessions that you no longer need, or " RAISE},
    [QUOTA_FDS] = {"fds", .remedy = CLOSE_SESSIONS},
    [QUOTA_RING_BYTES] = {"ring-memory", .remedy = CLOSE_SESSIONS},
    [QUOTA_STORED_BYTES] = {"stored-bytes", .remedy = CLOSE_SESSIONS},
    [QUOTA_QUEUED_BYTES] = {"queued-bytes",
                            .remedy = "Read the replies on your other connections, or " RAISE},
    [QUOTA_SAMPLE_RATE] = {"sample-rate", .remedy = CLOSE_SESSIONS},
    [QUOTA_SYMBOLIZER_BYTES] = {"symbolizer-memory", .remedy = CLOSE_SESSIONS},
    [QUOTA_KEEP_NS] = {.name = "keep-finished"},
    [QUOTA_THREADS] = {"threads", .remedy = "Stop or close other sessions, or " RAISE},
    [QUOTA_WORKERS] = {"workers", .remedy = "Each container or sandbox has a worker of its own. "
                                            "Close the sessions of another, or " RAISE},
    [QUOTA_IDLE_NS] = {.name = "keep-idle"},
};

static const struct quota_label rlimit_labels[QUOTA_COUNT] = {
    [QUOTA_FDS] = {"fds", "RLIMIT_NOFILE",
                   "Observe fewer threads, CPUs or events, or have the administrator raise the "
                   "daemon's limit on open files (LimitNOFILE= in kperfd.service)."},
    [QUOTA_RING_BYTES] = {"ring-memory", "RLIMIT_MEMLOCK",
                          "Ask for smaller rings, or start the daemon with CAP_IPC_LOCK or a "
                          "higher limit on locked memory."},
};

const char *right_name(enum right right) {
    static const char *const names[RIGHT_COUNT] = {
        "own",         "kernel",    "system-count", "system-sample",
        "tracepoints", "addresses", "self-read",    "probes",
    };

    return names[__builtin_ctz(right)];
}

const char *quota_name(enum quota_kind kind) {
    return labels[kind].name;
}

const struct quota_label *quota_label(enum quota_kind kind, bool by_rlimit) {
    return by_rlimit && rlimit_labels[kind].name ? &rlimit_labels[kind] : &labels[kind];
}

int grant_info_parse(const void *bytes, size_t size, struct grant_info **info) {
    if (size < sizeof(**info) || size > GRANT_BYTES_MAX)
        return -EBADMSG;

    CLEANUP(freep) struct grant_info *copy = malloc(size);

    if (!copy)
        return -ENOMEM;
    memcpy(copy, bytes, size);
    if (!copy->group_count || size != grant_info_size(copy))
        return -EBADMSG;
    *info = TAKE_PTR(copy);
    return 0;
}

bool grant_info_has_group(const struct grant_info *info, gid_t gid) {
    for (uint32_t i = 0; i < info->group_count; i++)
        if (info->groups[i] == gid)
            return true;
    return false;
}
