/* What the library's files share. */
#pragma once

#include "proto/frame_reader.h"
#include "proto/varlink.h"

#include <kperf/client.h>

#define NEVER UINT64_MAX

/* One connection to the daemon. */
struct client_connection {
    int fd;
    struct frame_reader input;
};

#define CONN_INIT ((struct client_connection){.fd = -1})

struct kperf {
    struct client_connection conn; /* for calls with one reply; each stream has its own */
    char *path;
    int timeout_ms;
    int interrupt_fd;
    struct decoder *decoder;
    struct buffer outgoing;
    struct kperf_error error;
    struct arena error_texts;
    bool keep_error; /* set while cleaning up after a failure, to keep `error` */
};

struct kperf_config {
    struct open_request request;
    struct arena arena;
};

struct kperf_session {
    struct kperf *client;
    const struct kperf_session_info *info; /* a result */
};

/* error.c. Each records the client's latest failure and returns its negative errno. */
enum client_failure {
    FAILURE_ARGUMENT,
    FAILURE_NO_DAEMON,
    FAILURE_DISCONNECTED,
    FAILURE_TIMED_OUT,
    FAILURE_BAD_REPLY,
    FAILURE_INTERRUPTED,
    FAILURE_RESOURCES,
    FAILURE_FORKED,
    FAILURE_COUNTERS_LOST,
};

int client_fail(struct kperf *client, enum client_failure failure, int r, const char *cause, ...)
    PRINTF_LIKE(4, 5);
/* For the errno of a decoder, an allocation or a connection. */
int client_fail_errno(struct kperf *client, int r);
/* Records a copy of the daemon's error. */
void client_set_error(struct kperf *client, const struct kperf_error *error);

/* connection.c. Each records its failure, and closes a connection that is out of step. */
uint64_t deadline_after(int timeout_ms);
int conn_open(struct kperf *client, struct client_connection *conn);
void conn_close(struct client_connection *conn);
void conn_deinit(struct client_connection *conn);
void conn_apply_timeout(const struct kperf *client, const struct client_connection *conn);

/* The caller's to close, whatever the outcome of the call. */
struct received_fds {
    int items[PROTO_FDS_MAX];
    size_t count;
    bool truncated; /* this process had no room for them all */
};

/* Where a reply goes: see varlink_decode_reply. */
struct call_reply {
    enum method method;
    struct arena *arena;
    void *result;
    struct varlink_reply reply;
    struct received_fds *fds; /* NULL unless the reply brings some */
};

/* A call and its reply on the client's own connection, within the client's timeout. */
int client_call(struct kperf *client, const void *request, struct call_reply *answer);
/* A call whose reply holds nothing. */
int client_command(struct kperf *client, enum method method, const void *request);
/* Begins a stream on a new connection. */
int stream_open(struct kperf *client, struct client_connection *conn, enum method method,
                const void *request);
/* Its next reply; -EAGAIN at the deadline, or -EINTR at kperf_interrupt. */
int stream_next(struct kperf *client, struct client_connection *conn, uint64_t deadline,
                struct call_reply *answer);

/* result.c: a new result from a method that replies with a session. *info is its last, or NULL. */
int fetch_session(struct kperf *client, enum method method, const void *request,
                  const struct kperf_session_info **info);
