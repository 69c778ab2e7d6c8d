/*
 * A session: who opened it, on what, its state, and the collector of its kind.
 *
 * The functions that can block need the session's turn (job.h), which the main thread has whenever
 * no job is waiting for it. The others say where they may be called.
 */
#pragma once

#include "daemon/worker/job.h"
#include "daemon/worker/peer.h"
#include "daemon/worker/session/fdstore.h"
#include "daemon/worker/session/session_ops.h"
#include "daemon/worker/stat/counts.h"
#include "lib/target/target_monitor.h"

struct connection;
struct registry;

/* What a session does without being called. */
enum chore {
    CHORE_UPDATE = 1, /* see whether the target has exited */
    CHORE_CPUS = 2,   /* see whether a CPU has come back */
    CHORE_CHECK = 4,  /* see whether the target is still the owner's */
    CHORE_REVOKE = 8,
    CHORE_CLOSE = 16,
    CHORE_SUSPEND = 32, /* with CLOSE: leave it in the vault for the next server */
};

struct session {
    /* Fixed once it is open. */
    uint32_t id;
    char id_text[9];
    char *name;
    uint64_t serial; /* sessions are listed in this order */
    struct credentials credentials;
    struct client_creds *creds;
    bool detached;
    enum kperf_kind kind;
    char *target_text;
    const struct session_ops *ops;
    void *priv;
    struct registry *registry;
    struct charge slot_charge, fd_charge;

    /* For whoever has the turn. */
    struct session_ctx ctx;
    struct target_monitor monitor;
    struct fdstore_entry stored;
    bool withheld;           /* its counts may cover a time when the target was not the owner's */
    struct error *objection; /* why, until the main thread has logged it */
    bool reads_slowly;       /* the last read did, so the next goes to a job */

    pthread_mutex_t lock; /* for these four, which change only with the turn */
    enum kperf_state state;
    uint64_t elapsed_ns; /* before `resumed_at` */
    uint64_t resumed_at;
    uint64_t touched_at; /* when it ended or was last read, whichever is later */
    _Atomic uint32_t wakes;

    /* The main thread's. */
    struct turn turn;
    bool listed;               /* clients can name it */
    struct connection *owner;  /* whose end is the session's; NULL if detached */
    struct connection *closer; /* waits to hear that it is closed */
    uint64_t keep_ns;
    unsigned chores_due;
    unsigned chores; /* in the job's hands; 0 if it is not submitted */
    struct job chore_job;
    sd_event_source *monitor_source;
    sd_event_source *expiry_source;
};

/* These two are for the main thread. A session must be released before it is freed. */
struct session *session_new(struct registry *registry, struct user *user);
void session_free(struct session *session);

/* From any thread, without blocking. */
enum kperf_state session_state(struct session *session);
MUST_CHECK int session_check_has_samples(const struct session *session, struct error *error);
MUST_CHECK int session_describe(struct session *session, struct kperf_session_info *info,
                                struct arena *arena);
MUST_CHECK int session_warnings(struct session *session, const struct kperf_warning *const **out,
                                size_t *count, struct arena *arena);
uint64_t session_elapsed_ns(struct session *session);
/* When an ended session is to be discarded; UINT64_MAX for never. */
uint64_t session_expiry(struct session *session);
/* Main thread. */
bool session_visible_to(const struct session *session, const struct peer *peer);
void request_describe_target(const struct open_request *request, struct buffer *out);

/* With the turn. */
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
/* Whether nothing has happened that CHORE_CHECK would have to look into. Quick. */
bool session_plainly_owned(const struct session *session);
void session_do_chores(struct session *session, unsigned chores);
/* Gives back all that is slow to close. With `suspend`, the vault keeps it for the next server. */
void session_release(struct session *session, bool suspend);
void session_set_state(struct session *session, enum kperf_state state);

/* Brings the vault up to date, if the session is detached and there is a store. */
void session_save(struct session *session);
/* The owner of a saved session, so that a user can be found to charge it to. */
uid_t saved_session_uid(struct snapshot_reader in);
MUST_CHECK int session_restore(struct session *session, struct snapshot_reader *in);
