/* The call that a connection is being served, from its decoding to its last reply. */
#pragma once

#include "daemon/worker/host/host.h"
#include "daemon/worker/job.h"
#include "daemon/worker/session/session_ops.h"
#include "daemon/worker/stat/counts.h"
#include "proto/varlink.h"

struct connection;
struct session;

/* A session that a stream is about. It is looked up afresh each time, since it can be closed. */
struct interest {
    uint32_t id;
    int64_t told; /* the last state, or count of wakes, that the client has had; at first -1 */
};

struct call {
    struct varlink_call message;
    struct arena arena; /* for the message, and whatever else lasts as long as the call */
    struct caller caller;
    struct session *session;
    struct job job;

    int result;
    struct error error;
    struct buffer reply;
    bool continues; /* more replies are to come */

    struct interest *interests;
    uint32_t changes_seen; /* the registry's, when a watch last looked */
    struct samples_call samples;
    char cursor[sizeof(((struct samples_call *)0)->cursor)];
};

enum step {
    STEP_REPLY,   /* the call's reply is ready */
    STEP_RUN,     /* the method's `run` is to be called on a job's thread */
    STEP_PENDING, /* call_finish will be called later */
};

/* How a method is served. `begin` and `next` return a step, and any of them a negative errno. */
struct method_handler {
    bool anonymous;  /* the peer need not have been identified */
    bool on_session; /* call->session is found from the request before `begin` */
    int (*begin)(struct connection *connection); /* on the main thread; NULL is STEP_RUN */
    int (*run)(struct connection *connection);   /* on a job's thread, with the session's turn */
    void (*end)(struct connection *connection);  /* on the main thread after `run`; may be NULL */
    int (*next)(struct connection *connection);  /* of a stream: STEP_PENDING if nothing is new */
};

extern const struct method_handler method_handlers[METHOD_COUNT];

void call_deinit(struct call *call);
/* Decodes a message and serves it, or sets that going. Fails only if the message is malformed. */
MUST_CHECK int call_begin(struct connection *connection, const char *text, size_t size);
/* Sends a stream's next reply, if there is one and the client is keeping up. */
void call_continue(struct connection *connection);
/* Sends the reply, or the error if `result` is negative. The caller then advances the connection.
 */
void call_finish(struct connection *connection, int result);
