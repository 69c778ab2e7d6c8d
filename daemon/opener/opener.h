/*
 * The opener holds the capabilities, and does for one worker only what one of that worker's grants
 * allows. It trusts nothing that the worker sends. All of this is safe from any thread.
 */
#pragma once

#include "daemon/ipc/control.h"
#include "daemon/ipc/opener_protocol.h"

#include <sys/stat.h>

/* From NOTICE_SETUP, and constant after it. */
extern struct client_creds worker_creds;
extern pid_t ring_owner_pid; /* what a pid of 0 stands for */

static inline int or_errno(long result) {
    return result < 0 ? negative_errno() : (int)result;
}

/* requests.c */

struct opener_call {
    struct opener_request request;
    int fd; /* that came with it, or -1 */
    struct opener_reply reply;
    int reply_fds[PERF_GROUP_MAX];
    size_t reply_fd_count;
};

/* Fills in the reply. The fds are the caller's to close, whatever the outcome. */
void call_serve(struct opener_call *call);
/* Adds `fd` to the reply and returns 0, unless it is an error. */
int call_add_fd(struct opener_call *call, int fd);

/* grants.c */

/* As `system`: only `own` will do. */
#define NO_SYSTEM_RIGHT UINT_MAX

struct needs {
    unsigned rights; /* all of these */
    unsigned system; /* all of these for another user's task; either system right if 0 */
    bool unconfined;
    bool any_task; /* as for a CPU: `own` does not do */
};

/* A grant that meets some needs. All zeros is before the first. */
struct grant_match {
    struct grant_info *grant;
    bool any_process; /* by a system right */
    int32_t tid;
    int task_exit_event; /* a dummy event on the task: its fd plus one, or 0 */
};

MUST_CHECK int grants_update(const void *bytes, size_t size);
/* Whether one grant has all of `rights`. */
bool grants_have(unsigned rights);
/* Moves to the next grant that has the rights, and `own` or the system right. -EACCES if none. */
MUST_CHECK int grant_match_next(struct grant_match *match, const struct needs *needs);
/*
 * Finds a grant that also covers a task: 0, -EACCES or -ESRCH. With `pin`, grant_match_confirm can
 * tell afterwards that it covered the same task throughout, but a zombie counts as gone.
 */
MUST_CHECK int grant_match_task(struct grant_match *match, const struct needs *needs, int32_t tid,
                                bool pin);
MUST_CHECK int grant_match_confirm(const struct grant_match *match);
void grant_match_deinit(struct grant_match *match);

/* attr.c */

/* An idle dummy, which is all that may be opened on pid 0. */
#define ATTR_OWNS_RING 1

/*
 * Builds `attr` from what is allowed in `asked`, and adds what it needs on `pid` to `needs`.
 * Returns ATTR_OWNS_RING, 0 or a negative errno.
 */
MUST_CHECK int attr_build(const struct perf_event_attr *asked, int32_t pid,
                          struct perf_event_attr *attr, struct needs *needs);

/* pmus.c */

enum pmu_class {
    PMU_CLASS_CORE,
    PMU_CLASS_UNCORE,
    PMU_CLASS_SPE,
    PMU_CLASS_OTHER,
};

struct pmu_use {
    enum pmu_class class;
    bool whole_core; /* counts the sibling threads too */
    bool physical;   /* addresses or time */
    bool has_rdpmc;  /* the PMU has, or may have, that term of Arm's */
};

/* -ENOENT if there is no such PMU; -EPERM for probes and hardware tracers. */
MUST_CHECK int pmu_classify(uint32_t type, uint64_t config, struct pmu_use *use);

/* tracepoints.c */

enum tracepoint_set {
    TRACEPOINTS_FTRACE,
    TRACEPOINTS_OF_WAKER,
    TRACEPOINTS_OF_SYSCALLS,
    TRACEPOINTS_OF_PROBES,
    TRACEPOINT_SET_COUNT,
};

/* 1, 0 or a negative errno. */
MUST_CHECK int tracepoint_is_in(enum tracepoint_set set, uint64_t id);
/* Has the set read anew. That of the probes holds only while probes_lock does. */
void tracepoint_set_forget(enum tracepoint_set which);
/* A directory, an id or a format below events/. */
int tracefs_open(const char *path);

/* probes.c */

int serve_define_probe(struct opener_call *call);
int serve_remove_probe(struct opener_call *call);

/* events.c */

int perf_open(struct perf_event_attr *attr, int32_t pid, int cpu, int leader, unsigned long flags);
int serve_perf(struct opener_call *call);
int serve_try_perf(struct opener_call *call);
int serve_filter(struct opener_call *call);

/* handles.c */

enum handle_kind {
    HANDLE_FILE,
    HANDLE_ROOT,
    HANDLE_TMP,
};

struct handle_entry {
    int fd; /* O_PATH */
    enum handle_kind kind;
    bool foreign;     /* out of the user's reach without the daemon */
    bool by_system;   /* found with system-sample, and refused without it */
    uid_t owner;      /* of a HANDLE_TMP's task */
    uint32_t own_pid; /* likewise, in its own pid namespace */
};

/* Holds a copy of `entry` and of its fd. -EMFILE if there are `most` already. */
MUST_CHECK int handle_new(const struct handle_entry *entry, uint64_t most, uint64_t *handle);
/* A copy, with an fd of its own. */
MUST_CHECK int handle_get(uint64_t handle, enum handle_kind kind, struct handle_entry *entry);
void handle_release(uint64_t handle);

static inline void handle_entry_deinit(struct handle_entry *entry) {
    closep(&entry->fd);
}

/* walk.c */

struct fd_path {
    char text[48];
};

/* The magic link to an fd. */
struct fd_path fd_path(int fd);
/* Does not wait for the file system. */
MUST_CHECK int fd_stat(int fd, struct statx *status);
/* -EACCES on /proc, /sys and their like, whose files show what their opener may see. */
MUST_CHECK int fd_check_file_system(int fd);
bool user_reads_everything(const struct grant_info *grant);
/* `wanted` is S_IROTH or S_IXOTH. A NULL grant stands for a user who owns nothing. */
bool user_may(const struct grant_info *grant, int fd, const struct statx *status, unsigned wanted);
/* O_PATH: `path` with `root` as its root, if the user may search each directory on the way. */
int walk(const struct grant_info *grant, int root, const char *path);

/* files.c */

/* Finds a grant that may sample a task, and pins that. `foreign` is set unless `own` does. */
MUST_CHECK int grant_match_sampling(struct grant_match *match, int32_t pid, bool *foreign);
int serve_find_of_task(struct opener_call *call);
int serve_find_in_directory(struct opener_call *call);
int serve_deliver(struct opener_call *call);

/* memory.c */

/* From the latest NOTICE_SYMBOLIZER. */
extern _Atomic uint64_t symbolizer_cookie;

int serve_deliver_memory(struct opener_call *call);
