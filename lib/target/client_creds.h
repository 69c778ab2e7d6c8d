/*
 * A client's credentials and namespaces: which tasks it can see, by which pids, and which it may
 * access. Immutable and reference-counted, so safe from any thread. Calls read /proc.
 *
 * This only declares what the program that links lib/ must provide. The access rule is its own.
 */
#pragma once

#include "lib/base/error.h"

#include <sys/types.h>

struct namespace_id {
    uint64_t device, inode;
};

struct client_creds {
    uid_t uid;
    gid_t gid;
    uint64_t capabilities;
    bool confined;      /* in a pid or user namespace other than the daemon's */
    unsigned pid_level; /* of its pid namespace, below the daemon's */
    struct namespace_id pid_namespace, user_namespace;
    int pid_namespace_fd, user_namespace_fd; /* held when confined, so that the ids stay theirs */
};

/* The daemon's pid for the client's `number`, or -ESRCH. */
int32_t pid_from_client(const struct client_creds *creds, int32_t number);
/* The client's pid for a task; 0 if gone or outside its namespace. Free when pid_level is 0. */
int32_t pid_to_client(const struct client_creds *creds, int32_t tid);

/* One system call that is true only of a process that is still the client's own and dumpable. */
bool client_still_owns(const struct client_creds *creds, int32_t pid);
/*
 * 0 if the client may access this task now, -ESRCH if it is gone, -EACCES if not. With
 * `any_process` it need only be within the client's namespaces. A zombie is judged by its ids.
 */
MUST_CHECK int may_access_task(const struct client_creds *creds, int32_t tid, bool any_process,
                               struct error *error);
