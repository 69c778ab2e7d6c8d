/*
 * What a kind of session does, and the part of a session that it works with.
 *
 * Operations run on job threads, may block, and never overlap within one session, except where
 * one says otherwise. Whether the session runs, who may see it and when it ends is decided in
 * session.c.
 */
#pragma once

#include "daemon/worker/access.h"
#include "lib/stat/count_table.h"
#include "lib/target/target.h"
#include "proto/messages.h"

/* Filled in before `open`, and in place until after `close`. */
struct session_ctx {
    const struct quotas *quotas;
    struct symbolizer_client *symclient;
    struct access access;
    struct target target;
    struct topology topology;
    struct event_list events;  /* parsed and checked; empty if the request named none */
    struct event_list sources; /* what a trace opens in their place */
    enum kperf_per per;
    struct warnings warnings;
    /* Tells followers that there is more to read. Safe from any thread. */
    void (*wake)(struct session_ctx *ctx);
};

struct samples_call {
    const struct samples_request *request;
    unsigned rights; /* the reader's, now */
    enum kperf_state state;
    bool follow; /* a stream: it continues until the end of a session that is not running */
    bool first;  /* of its call: in a stream, later batches are sent only if they hold something */

    /* Out. */
    struct buffer *reply;
    char cursor[96];
    bool end;
};

struct session_ops {
    /* Opens stopped; with `on_exec`, running from the exec on. Adds default events if need be. */
    int (*open)(struct session_ctx *ctx, const struct open_request *request, void **priv,
                struct error *error);
    void (*close)(void *priv);
    int (*start)(void *priv, struct error *error);
    /* Afterwards everything collected can be read. */
    int (*stop)(void *priv, struct error *error);
    /* The session is stopped and will never run again: give back what only collecting needs. */
    void (*finish)(void *priv);
    int (*reset)(void *priv, struct error *error);
    /* `cpu` has come online again; the context's topology is already current. */
    int (*cpu_returned)(void *priv, int cpu);
    /*
     * Fills in the events, call_graph, off_cpu, aggregate and summary; what it points to is in
     * `arena` or lasts as long as the session. Never blocks, and may overlap any but `close`.
     */
    int (*describe)(void *priv, struct kperf_session_info *info, struct arena *arena);
    /* Adds to `rows`, which knows the key to split by. */
    int (*read_counts)(void *priv, struct count_table *rows, struct error *error);
    /* Whether read_counts is now sure to take well under a millisecond. May be NULL. */
    bool (*reads_quickly)(void *priv);
    /* These three are NULL in a kind without samples. */
    bool (*holds_few_samples)(void *priv); /* see session_holds_few_samples */
    int (*read_samples)(void *priv, struct samples_call *call, struct error *error);
    int (*release)(void *priv, const char *cursor, struct error *error);

    /* Called after each of open, start, stop, finish, reset and cpu_returned, if detached. */
    void (*save)(void *priv, struct snapshot *out);
    /* The context has been restored already. Goes on collecting if `running`. */
    int (*restore)(struct session_ctx *ctx, struct snapshot_reader *in, bool running, void **priv);
    /* The worker is exiting: store what is in flight and free memory, but disable no event. */
    void (*suspend)(void *priv);
};

extern const struct session_ops counting_ops;
extern const struct session_ops sampling_ops; /* serves SPE too */

/* The common part of an event's description, with its name in `arena`. */
MUST_CHECK int event_describe(const struct event *event, struct kperf_event_info *info,
                              struct arena *arena);
/* Makes those the events of `info`, and returns them to be amended. NULL if memory ran out. */
struct kperf_event_info *events_describe(const struct event_list *events,
                                         struct kperf_session_info *info, struct arena *arena);
