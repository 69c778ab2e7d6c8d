/* All that the broker keeps. It has one thread that uses this, and that thread never blocks. */
#pragma once

#include "daemon/broker/link.h"
#include "daemon/broker/log.h"
#include "daemon/broker/policy/policy.h"
#include "daemon/broker/program.h"
#include "daemon/broker/store.h"
#include "lib/base/table.h"

#define SYMBOLIZERS_MAX 8 /* of one worker: the live one, and killed ones that have yet to exit */

/* One uid. It lasts as long as its workers, and then its log limit, which a new worker must not
 * reset. */
struct broker_user {
    uid_t uid;
    uint64_t used[QUOTA_COUNT];
    uint64_t ceiling[QUOTA_COUNT]; /* the highest limit among its grants */
    struct log_limit log_limit;
    unsigned references;
};

struct broker_grant {
    unsigned connections, sessions;
    unsigned saved_rights; /* those that a stored session had, before a restart */
    struct grant_info *info;
};

/* A worker's or an opener's process. */
struct broker_child {
    pid_t pid; /* 0 when there is none */
    struct link link;
    unsigned missed_pings;
};

/*
 * One user in one pair of pid and user namespaces. It outlives its processes while it has stored
 * sessions.
 */
struct worker {
    struct broker *broker;
    struct broker_user *user;
    uint64_t number;           /* never reused */
    struct client_creds creds; /* owns its fds */
    ARRAY(struct broker_grant *) grants;
    uint32_t last_grant_id;
    uint64_t used[QUOTA_COUNT];
    uint64_t idle_limit_ns;

    struct broker_child process, opener;
    pid_t symbolizers[SYMBOLIZERS_MAX];
    uint64_t symbolizer_cookie; /* as in NOTICE_SYMBOLIZER; or 0 */
    int replies_fd;
    sd_event_source *requests_source; /* owns the fd */
    sd_event_source *idle_source;
    uint64_t started_at;
    uint64_t policy_seq; /* the last that it has applied */
    uint32_t restoring;  /* the id of the session that it is restoring; or 0 */
    bool stopping;       /* it has been told to, and gets no more connections */
};

enum session_stage {
    SESSION_LIVE,       /* in its worker's process */
    SESSION_STORED,     /* waits for a process to restore it */
    SESSION_UNRESTORED, /* that failed; it stays in the store until it is closed */
};

struct broker_session {
    uint32_t id; /* never 0 */
    uint64_t serial;
    struct worker *worker;
    struct broker_grant *grant;
    enum session_stage stage;
    unsigned crashes;     /* of workers that were restoring it */
    bool shares_counters; /* it comes from a release in which users shared counters */
    struct store_entry entry;
    struct store_entry previous; /* until the service manager has `entry` */
    struct store_entry next;     /* while the worker fills it */
};

struct broker {
    sd_event *event;
    struct program worker_program, opener_program, symbolizer_program;
    int uprobe_events;                /* for the openers; or -1 */
    sd_event_io_handler_t on_request; /* with the worker as its context */

    struct policy *policy;
    uint64_t policy_seq;
    uint64_t fd_limit;       /* what RLIMIT_NOFILE leaves for sessions */
    uint64_t lockable_bytes; /* of rings, without CAP_IPC_LOCK; else UINT64_MAX */
    bool user_only;          /* the kernel lets the daemon observe user mode only */

    ARRAY(struct broker_user *) users;
    ARRAY(struct worker *) workers;
    ARRAY(struct broker_session *) sessions; /* by rising serial */
    struct table sessions_by_id;
    uint64_t last_worker_number, last_serial;

    sd_event_source *ping_source; /* on only while there are workers */
    bool stopping;
    bool failed; /* a worker did not stop cleanly */
};
