/*
 * libkperf-client: count and sample through kperfd, with no privileges.
 *
 * Errors. Functions return 0 or more on success and a negative errno on failure, and then leave
 * their outputs untouched. kperf_last_error() has the cause and the remedy.
 *
 * Threads. A client, with its sessions, readers and watches, belongs to one thread at a time.
 * Only kperf_interrupt() may be called from elsewhere. Separate clients share nothing.
 *
 * The library prints nothing, starts no thread or process, and raises no SIGPIPE. Its fds are
 * close-on-exec, and signals do not make calls fail.
 */
#ifndef KPERF_CLIENT_H
#define KPERF_CLIENT_H

#include <kperf/types.h>

#ifdef __cplusplus
extern "C" {
#endif

struct kperf;
struct kperf_config;
struct kperf_self;
struct kperf_session;
struct kperf_reader;
struct kperf_file;
struct kperf_watch;

const char *kperf_version(void);

/* A client that is not yet connected. */
int kperf_new(struct kperf **client);
/* Ends the sessions that are not detached. Free readers, watches and sessions first. Takes NULL. */
void kperf_free(struct kperf *client);
/* NULL is $KPERF_SOCKET, else /run/kperfd/kperfd.sock. Call it again after -ECONNRESET. */
int kperf_connect(struct kperf *client, const char *socket_path);
/* How long the daemon has to answer: 30 s at first, -1 for ever. -ETIMEDOUT disconnects. */
void kperf_set_timeout(struct kperf *client, int timeout_ms);
/* The latest failure of this client or of anything made from it, until the next. Never NULL. */
const struct kperf_error *kperf_last_error(const struct kperf *client);
/*
 * Makes the current or next wait in kperf_collect, kperf_reader_next or kperf_watch_next return
 * -EINTR. Safe from any thread and from a signal handler.
 */
void kperf_interrupt(struct kperf *client);
/* Frees a kperf_counts, _session_info, _session_list, _catalog, _encodings or _host. Takes NULL. */
void kperf_result_free(const void *result);

/* "list" options grow with each call; the others are replaced. Flags are 0 or 1. */
enum kperf_option {
    KPERF_OPT_KIND,     /* enum kperf_kind */
    KPERF_OPT_EVENT,    /* string list, in perf's syntax; each may hold several, with commas */
    KPERF_OPT_PID,      /* number list: processes, with their threads and children */
    KPERF_OPT_TID,      /* number list: threads, with those that they start later */
    KPERF_OPT_ALL_CPUS, /* flag: the whole system */
    KPERF_OPT_CPUS,     /* string, as "0-3,8"; alone, or narrowing another target */
    KPERF_OPT_CGROUP,   /* string list: paths from the hierarchy's root, with globs */
    KPERF_OPT_UNIT,     /* string list: systemd units */
    KPERF_OPT_NAME,     /* string */
    KPERF_OPT_DETACHED, /* flag: the session outlives this client */
    KPERF_OPT_START,    /* flag: start at once */
    KPERF_OPT_ON_EXEC,  /* flag: start when the target next calls exec */
    KPERF_OPT_PER,      /* enum kperf_per: the split that counts must allow */
    KPERF_OPT_FILTER,   /* string: a kernel filter for the tracepoints */

    KPERF_OPT_FREQUENCY,     /* Hz */
    KPERF_OPT_PERIOD,        /* events per sample */
    KPERF_OPT_CALL_GRAPH,    /* enum kperf_call_graph */
    KPERF_OPT_STACK_BYTES,   /* of stack to copy for DWARF unwinding */
    KPERF_OPT_LINES,         /* flag: source lines and inlined functions */
    KPERF_OPT_SWITCH_EVENTS, /* flag */
    KPERF_OPT_OFF_CPU,       /* flag */
    KPERF_OPT_BRANCH_FILTER, /* string of perf's -j names, as "any,u" */
    KPERF_OPT_RING_BYTES,    /* per CPU */
    KPERF_OPT_KEEP_BYTES,    /* a flight recorder of this size */
    KPERF_OPT_KEEP_NS,       /* a flight recorder of this length */
    KPERF_OPT_AGGREGATE,     /* flag: keep only a count per stack */

    /* String list, of: timestamps, physical-addresses, physical-timestamps, jitter, loads, stores,
     * branches, retired, l1d-refill, tlb-walk, mispredict; and u or k to keep to one mode. */
    KPERF_OPT_SPE_FLAG,
    KPERF_OPT_SPE_MIN_LATENCY, /* cycles */

    /* Any of the next three makes a sampling session a trace: see KPERF_SAMPLE_CALL. */
    KPERF_OPT_SYSCALL,  /* string list: names or globs; "*" for all */
    KPERF_OPT_FUNCTION, /* string list: [FILE:]GLOB */
    KPERF_OPT_USDT,     /* string list: [FILE:]PROVIDER:NAME, with globs */
    /* String list: paths that the target will map. With ON_EXEC, probes look only in these. */
    KPERF_OPT_PROBE_FILE,
    KPERF_OPT_SLOWER_THAN_NS, /* in a trace with call graphs, only such calls keep a stack */

    KPERF_OPT_BUFFERED, /* flag: followers may wait up to 2 s for samples, which costs less */
};

/* What to collect. Setters give -EINVAL for an unknown option, or one of the other type. */
int kperf_config_new(struct kperf_config **config);
void kperf_config_free(struct kperf_config *config);
int kperf_config_number(struct kperf_config *config, enum kperf_option option, int64_t value);
int kperf_config_string(struct kperf_config *config, enum kperf_option option, const char *value);

/* Opens all of `config`, or nothing. The session is stopped unless the config starts it. */
int kperf_session_open(struct kperf *client, const struct kperf_config *config,
                       struct kperf_session **session);
/* A handle on a session that already exists. */
int kperf_session_find(struct kperf *client, const char *id_or_name,
                       struct kperf_session **session);
/* Frees the handle and leaves the session as it is. Takes NULL. */
void kperf_session_free(struct kperf_session *session);
/* Ends the session and discards its data. Frees the handle, even on failure. Takes NULL. */
int kperf_session_close(struct kperf_session *session);
/* As of the latest open, find, start, stop, reset or refresh, and valid until the next. */
const struct kperf_session_info *kperf_session_info(const struct kperf_session *session);
int kperf_session_refresh(struct kperf_session *session);
/* Starts or resumes. Starting a running session, or stopping one that is not, does nothing. */
int kperf_session_start(struct kperf_session *session);
int kperf_session_stop(struct kperf_session *session);
/* Sets counts to zero and discards samples. */
int kperf_session_reset(struct kperf_session *session);
/* Totals since the start or the last reset. Works while running. */
int kperf_session_counts(struct kperf_session *session, enum kperf_per per,
                         const struct kperf_counts **counts);

/*
 * Starts the sessions, waits, and stops them. The wait ends after `timeout_ms` (-1: never), giving
 * 0; or when all their targets have exited, giving 1; or at kperf_interrupt(), giving -EINTR.
 */
int kperf_collect(struct kperf_session *const *sessions, size_t count, int timeout_ms);

enum kperf_read_flags {
    KPERF_READ_FOLLOW = 1,  /* wait for more, for as long as the session is running */
    KPERF_READ_CONSUME = 2, /* release each batch of samples once the caller has moved past it */
};

/* Reads a session's samples from the oldest held, in bounded memory. Free it before the session. */
int kperf_reader_new(struct kperf_session *session, unsigned flags, struct kperf_reader **reader);
void kperf_reader_free(struct kperf_reader *reader);
/*
 * 1 with a sample, valid until the next call; its stack, frames and strings last for its
 * generation. 0 at the end; a later call gives what has been stored since. A follower waits up to
 * `timeout_ms` (-1: for ever) and then gives -EAGAIN.
 */
int kperf_reader_next(struct kperf_reader *reader, int timeout_ms,
                      const struct kperf_sample **sample);
/* Lets the daemon discard every batch that has been read to its end. */
int kperf_reader_release(struct kperf_reader *reader);
/* For a follower: an fd that polls readable when, after -EAGAIN, there is reason to call again. */
int kperf_reader_fd(struct kperf_reader *reader);

/* A time of this session, such as a sample's, in nanoseconds since 1970-01-01T00:00:00Z. */
uint64_t kperf_wall_time(const struct kperf_session_info *info, uint64_t time);

/*
 * Opens a .kperf profile. The client need not be connected, and must outlive the file. -ENOEXEC if
 * it is no profile, -ENOTSUP if it needs a later release, -ENODATA if it ends before its first
 * description, and -EBADMSG if it is damaged.
 */
int kperf_file_open(struct kperf *client, const char *path, struct kperf_file **file);
void kperf_file_free(struct kperf_file *file);
/* Valid for as long as the file is. */
const struct kperf_recording *kperf_file_recording(const struct kperf_file *file);
/* As kperf_reader_next. Damage can show at any sample, so trust the whole only after a 0. */
int kperf_file_next(struct kperf_file *file, const struct kperf_sample **sample);

/* Reports each session's state at first, and then whenever it changes. */
int kperf_watch_new(struct kperf_session *const *sessions, size_t count,
                    struct kperf_watch **watch);
void kperf_watch_free(struct kperf_watch *watch);
/* An fd that polls readable when, after -EAGAIN, there is reason to call kperf_watch_next. */
int kperf_watch_fd(struct kperf_watch *watch);
/* Gives a session's index and state; -EAGAIN after `timeout_ms`; -ENOENT if one was closed. */
int kperf_watch_next(struct kperf_watch *watch, int timeout_ms, size_t *index,
                     enum kperf_state *state);

/*
 * Counts the calling thread alone, and reads with no round trip: from the PMU's registers where the
 * kernel allows it, and else with one read(2). Needs the right 'self-read'. `events` is a list of
 * up to 64 hardware, software and breakpoint events, which count as one group from now on.
 *
 * The counters go on if the daemon goes away. After fork they give the child -ECHILD, and it may
 * only close them. Reading uses the client only to record a failure.
 */
int kperf_self_open(struct kperf *client, const char *events, struct kperf_self **self);
/* Call it before kperf_free. Takes NULL. */
void kperf_self_close(struct kperf_self *self);
/* The events and warnings, as of the open. */
const struct kperf_session_info *kperf_self_info(const struct kperf_self *self);
/*
 * The counts since the open, in the order of the events. They belong to `self`, and last until its
 * next read or end: do not free them. Their times pass only while the thread is on a CPU.
 */
int kperf_self_read(struct kperf_self *self, const struct kperf_counts **counts);
/* A region. Ending gives the counts since the latest begin, as above, and may be repeated. */
int kperf_self_begin(struct kperf_self *self);
int kperf_self_end(struct kperf_self *self, const struct kperf_counts **counts);
/* 1 if the latest reading came from the registers, and 0 if it took a system call. */
int kperf_self_used_registers(const struct kperf_self *self);

struct kperf_session_list {
    const struct kperf_session_info *const *sessions;
    size_t count;
};

/* The caller's sessions; for root, everyone's. */
int kperf_list_sessions(struct kperf *client, const struct kperf_session_list **list);
/* `pattern` is NULL, a kind, a glob, or text to find in names and descriptions. */
int kperf_list_events(struct kperf *client, const char *pattern,
                      const struct kperf_catalog **catalog);
int kperf_encode_event(struct kperf *client, const char *event,
                       const struct kperf_encodings **encodings);
/* With `diagnose`, the daemon also tries what the host can do, and fills in `checks`. */
int kperf_describe_host(struct kperf *client, bool diagnose, const struct kperf_host **host);

#ifdef __cplusplus
}
#endif

#endif
