/*
 * What the broker says to a worker and its opener, and what a worker asks of the broker.
 *
 * A worker must not be able to send the broker an fd, whose closing could block. So its requests
 * come on a socket that refuses fds; before Linux 6.16, on a pipe in packet mode, which a writer
 * can keep locked. That channel is a request's only credential. The broker's ends of the other
 * sockets are shut for reading, and it never waits for a worker.
 */
#pragma once

#include "daemon/ipc/rights.h"
#include "lib/target/client_creds.h"

#include <limits.h>

/* The fds that a worker and an opener are exec'd with. */
enum {
    CONTROL_FD_NOTICES = 3,                 /* SOCK_SEQPACKET; EOF means stop */
    CONTROL_FD_PID_NAMESPACE,               /* of a confined client; else /dev/null */
    CONTROL_FD_USER_NAMESPACE,              /* likewise */
    CONTROL_FD_REQUESTS,                    /* a worker's, to the broker */
    CONTROL_FD_REPLIES,                     /* SOCK_SEQPACKET */
    OPENER_FD_WORKER = CONTROL_FD_REQUESTS, /* an opener's control socket; see opener_protocol.h */
    OPENER_FD_UPROBE_EVENTS,                /* for writing; else /dev/null, for reading */
};

/* The exit status of a process that could not give up its privileges. */
#define EXIT_UNCONFINED 77

enum notice_type {
    NOTICE_SETUP,      /* the first to each */
    NOTICE_PING,       /* a worker answers REQUEST_PONG, and an opener the same notice */
    NOTICE_OPENER,     /* to a worker, with the control socket of a new opener */
    NOTICE_CONNECTION, /* to a worker, with a client's socket */
    NOTICE_GRANT,      /* to an opener; a grant_info follows. One with no rights is forgotten */
    NOTICE_SYMBOLIZER, /* to an opener: which socket leads to the worker's symbolizer */
};

struct notice {
    uint32_t type;
    union {
        struct {
            struct client_creds creds; /* but for the gid, the capabilities and the fds */
            int32_t worker_pid;
            bool user_only; /* the kernel lets the daemon observe user mode only */
        } setup;
        struct {
            uint64_t policy_seq; /* rises with each reload */
        } ping;
        struct {
            uint64_t cookie; /* SO_COOKIE of the worker's end */
        } symbolizer;
        struct notice_connection {
            uint32_t grant; /* 0 if another worker forwards calls on it; the rest is its client's */
            uint32_t rights;
            uid_t uid;
            int32_t pid;   /* 0 if it is outside the daemon's pid namespace */
            int32_t error; /* why the client could not be identified; or 0 */
        } connection;
    };
};

/* After the arrow is what the reply has. The others get none. */
enum request_type {
    REQUEST_PONG,              /* amount: the policy_seq that is applied -> quotas */
    REQUEST_LOG,               /* kind: the priority; text */
    REQUEST_AUDIT,             /* kind: the action; id: a pid; amount: an error kind; four texts */
    REQUEST_CONNECTION_CLOSED, /* grant */
    REQUEST_GET_GRANT,         /* grant -> quotas, and a grant_info after the reply */
    REQUEST_GET_QUOTAS,        /* -> quotas */
    REQUEST_RESERVE,           /* grant, kind, amount: all that it needs -> amount, quotas */
    REQUEST_SET_RESERVED,      /* kind, amount; for giving back, and for what is already taken */
    REQUEST_OPEN_SESSION,      /* grant -> id, serial; quotas with -EDQUOT */
    REQUEST_CLOSE_SESSION,     /* id -> nothing. It may be a visible one that was not restored */
    REQUEST_STORE_BEGIN,       /* id -> both ends of a socket, to queue a snapshot on */
    REQUEST_STORE_COMMIT,      /* id -> a pipe that hangs up once the service manager has it */
    REQUEST_STORE_DROP,        /* id; kind: 0 for the entry before the last commit, 1 for both */
    REQUEST_NEXT_STORED,       /* kind: the last one's errno -> id, serial, grant, its socket */
    REQUEST_NEXT_FOREIGN,      /* amount: a serial -> id, serial, uid, and in amount its worker */
    REQUEST_FORWARD,           /* grant, id; amount: the client's pid -> uid, a connection */
    REQUEST_SPAWN_SYMBOLIZER,  /* amount: its memory limit -> its socket and a pidfd */
    REQUEST_KILL_SYMBOLIZER,
    REQUEST_TYPE_COUNT,
};

struct control_request {
    uint32_t type;
    uint32_t seq;
    uint32_t grant;
    uint32_t id;
    uint32_t kind;
    uint32_t unused;
    uint64_t amount;
};

/* A request with its texts, each of which ends in a NUL. */
struct control_packet {
    struct control_request request;
    char text[PIPE_BUF - sizeof(struct control_request)];
};

/* One resource, less what the asking worker has reserved. */
struct quota_status {
    uint64_t user_used; /* by the user's other workers; by all, of what the broker counts itself */
    uint64_t host_used;
    uint64_t host_limit; /* UINT64_MAX for root */
    uint64_t spare;      /* how much to reserve beyond the need, so that most charges ask nothing */
};

#define CONTROL_FDS_MAX 2

struct control_reply {
    uint32_t type, seq; /* the request's */
    int32_t result;
    uint32_t id;
    uint32_t grant;
    uid_t uid;
    uint64_t serial;
    uint64_t amount;
    uint32_t host_by_rlimit; /* as in a grant_info */
    bool shares_counters;    /* a stored session's counters may be other users' too */
    struct quota_status quotas[QUOTA_COUNT];
};

/* Receives NOTICE_SETUP, and gives its creds their fds. */
MUST_CHECK int control_receive_setup(struct notice *notice);
