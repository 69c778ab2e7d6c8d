/*
 * A session: who opened it, on what, its state, and the private data of its kind.
 *
 * The functions that can block must run on the session's serial queue (job.h), or on the main
 * thread while that queue is empty. The others say where they may be called.
 */
#pragma once

#include "daemon/ipc/log.h"
#include "daemon/worker/job.h"
#include "daemon/worker/peer.h"
#include "daemon/worker/session/fdstore.h"
#include "daemon/worker/session/session_ops.h"
#include "daemon/worker/session/times.h"
#include "daemon/worker/stat/counts_pages.h"
#include "lib/target/target_monitor.h"

struct maintenance;

/* How sessions tell the main thread of changes. Safe from any thread. */
struct session_notifier {
    _Atomic uint32_t changes; /* of any session's state, and closes */
    int fd;                   /* an eventfd, written when a stream may have something to send */
};

/* Called once, on the main thread, when a session has been closed and freed. */
struct close_waiter {
    void (*closed)(struct close_waiter *waiter);
};

/* What a session does without being called. */
enum session_work {
    WORK_CHECK_EXIT = 1,    /* see whether the target has exited */
    WORK_CHECK_HOTPLUG = 2, /* see whether a CPU has come back */
    WORK_CHECK_ACCESS = 4,  /* see whether the target is still the owner's */
    WORK_REVOKE = 8,
    WORK_CLOSE = 16,
    WORK_SUSPEND = 32, /* with CLOSE: leave it in the fd store for the next worker */
    WORK_SAVE = 1 << 10,
};

struct session {
    /* Fixed once it is open. */
    uint32_t id;
    char id_text[9];
    char *name;
    uint64_t serial; /* sessions are listed in this order */
    struct grant *grant;
    bool detached;
    enum kperf_kind kind;
    char *target_text;
    const struct session_ops *ops;
    void *priv;
    struct session_notifier *notifier;
    struct charge fd_charge;

    /* For the serial queue. */
    struct session_ctx ctx;
    struct target_monitor monitor;
    struct fdstore_entry stored;
    bool has_id;          /* from the broker, and yet to be given back */
    bool withheld;        /* its counts may cover a time when the target was not the owner's */
    struct error *denial; /* why, until the main thread has logged it */
    bool reads_slowly;    /* the last read did, so the next goes to a job */

    pthread_mutex_t lock; /* for these four, which change only on the serial queue */
    enum kperf_state state;
    uint64_t elapsed_ns; /* before `resumed_at` */
    uint64_t resumed_at;
    uint64_t touched_at;        /* when it ended or was last read, whichever is later */
    struct session_times times; /* under `lock` too; any thread notes the clock */
    _Atomic uint32_t wakes;

    /* The main thread's. */
    struct serial_queue queue;
    bool listed;              /* clients can name it */
    const struct peer *owner; /* whose disconnection closes it; NULL if detached */
    struct close_waiter *close_waiter;
    struct maintenance *maintenance;
    uint64_t keep_ns;
    unsigned work_pending;
    unsigned work; /* given to the job; 0 if it is not submitted */
    struct job work_job;
    sd_event_source *monitor_source;
    sd_event_source *expiry_source;
};

/* With `state_changed`, watchers are told too. */
void session_notify(struct session_notifier *notifier, bool state_changed);
/* Has the streams of the session look for more. From any thread. */
void session_wake(struct session_ctx *ctx);

/* These two are for the main thread. A session must be released before it is freed. */
struct session *session_new(struct session_notifier *notifier, struct symbolizer_client *symclient,
                            struct grant *grant);
void session_free(struct session *session);

/* From any thread, without blocking. */
enum kperf_state session_state(struct session *session);
MUST_CHECK int session_check_has_samples(const struct session *session, struct error *error);
/* Whether no job has it, and its samples are so few that the loop may pack a reply or release them.
 */
bool session_holds_few_samples(const struct session *session);
MUST_CHECK int session_describe(struct session *session, struct kperf_session_info *info,
                                struct arena *arena);
MUST_CHECK int session_warnings(struct session *session, const struct kperf_warning *const **out,
                                size_t *count, struct arena *arena);
/* Gives whether the wall clock had been set, or the machine suspended, while it was running. */
bool session_note_clock(struct session *session);
uint64_t session_elapsed_ns(struct session *session);
/* When an ended session is to be discarded; UINT64_MAX for never. */
uint64_t session_expiry(struct session *session);
/* The right that it would need for any process. */
enum right session_system_right(const struct session *session);
/* Those that it relies on, and `rights` lacks. */
unsigned session_missing_rights(const struct session *session, unsigned rights);
/* Main thread. */
MUST_CHECK int session_check_reader(const struct session *session, const struct peer *peer,
                                    struct error *error);
void request_describe_target(const struct open_request *request, struct buffer *out);

/* On the serial queue. */
MUST_CHECK int session_open(struct session *session, const struct open_request *request,
                            struct access access, struct error *error);
MUST_CHECK int session_start(struct session *session, struct error *error);
MUST_CHECK int session_stop(struct session *session, struct error *error);
MUST_CHECK int session_reset(struct session *session, struct error *error);
/* With `quickly`, gives -EWOULDBLOCK rather than take long. */
MUST_CHECK int session_read_counts(struct session *session, enum kperf_per per, bool quickly,
                                   struct counts_pages *pages, struct error *error);
MUST_CHECK int session_read_samples(struct session *session, struct samples_call *call,
                                    struct error *error);
/* Whether nothing has happened that WORK_CHECK_ACCESS would have to look into. Quick. */
bool session_quick_access_check(const struct session *session);
void session_do_work(struct session *session, unsigned work);
/* Gives back all that is slow to close. With `suspend`, the fd store keeps it for the next worker.
 */
void session_release(struct session *session, bool suspend);
void session_set_state(struct session *session, enum kperf_state state);

/* Brings the fd store up to date, if the session is detached. */
void session_save(struct session *session);
void session_save_for_exit(struct session *session);
MUST_CHECK int session_restore(struct session *session, struct snapshot_reader *in);
