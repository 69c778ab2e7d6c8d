/* The call that a connection is being served, from its decoding to its last reply. */
#pragma once

#include "daemon/worker/fd_list.h"
#include "daemon/worker/host/host.h"
#include "daemon/worker/session/maintenance.h"
#include "proto/varlink.h"

/* What calls act on. */
struct service {
    struct jobs jobs;
    struct grants grants;
    struct registry registry;
    struct maintenance maintenance;
    struct symbolizer_client *symclient;
    struct decoder *decoder;
    _Atomic int task_event_fd; /* see hold_task_event */
};

/* A session that a stream is about. It is looked up afresh each time, since it can be closed. */
struct subscription {
    uint32_t id;
    struct relay *relay; /* if another worker has it */
    int64_t last_sent; /* the last state, or count of wakes, that the client has had; at first -1 */
};

/* The part of a page of ListSessions that other workers have described. */
struct session_listing {
    struct listed_session *foreign;
    uint64_t next; /* the serial at which that stopped; or 0 */
};

struct call {
    /* These last as long as the connection. */
    struct service *service;
    struct peer *peer;
    struct counts_pages pages;
    ARRAY(struct relay *) relays;
    struct close_waiter close_waiter; /* finishes a call that is pending */

    struct varlink_call message;
    struct arena arena; /* for the message, and whatever else lasts as long as the call */
    struct caller caller;
    struct session *session;
    struct job job;

    int result;
    struct error error;
    struct buffer reply;
    struct fd_list reply_fds;
    bool continues; /* more replies are to come */

    struct subscription *subscriptions;
    uint32_t changes_seen; /* the registry's, when a watch last looked */
    struct session_listing listing;
    struct samples_call samples;
    char cursor[sizeof(((struct samples_call *)0)->cursor)];
};

enum step {
    STEP_REPLY,   /* the call's reply is ready */
    STEP_RUN,     /* the method's `run` is to be called on a job's thread */
    STEP_PENDING, /* nothing to send yet */
};

/* How a method is served. `begin` and `next` return a step, and any of them a negative errno. */
struct method_handler {
    bool anonymous;  /* the peer need not have been identified */
    bool on_session; /* call->session is found from the request before `begin` */
    bool uses_data;  /* so the peer needs the rights that the session was collected with */
    int (*begin)(struct call *call); /* on the main thread; NULL is STEP_RUN */
    int (*run)(struct call *call);   /* as a job, on the session's serial queue */
    void (*end)(struct call *call);  /* on the main thread after `run`; may be NULL */
    int (*next)(struct call *call);  /* of a stream: STEP_PENDING if nothing is new */
};
