/* What the library's files share. */
#pragma once

#include "proto/frame_reader.h"
#include "proto/varlink.h"

#include <kperf/client.h>

#define NEVER UINT64_MAX

/* One connection to the daemon. */
struct link {
    int fd;
    struct frame_reader input;
};

#define LINK_INIT ((struct link){.fd = -1})

struct kperf {
    struct link link; /* for calls with one reply; each stream has its own */
    char *path;
    int timeout_ms;
    int interrupt_fd;
    struct decoder *decoder;
    struct buffer outgoing;
    struct kperf_error error;
    struct arena error_texts;
    bool keep_error; /* set while cleaning up after a failure, to keep `error` */
};

struct kperf_session {
    struct kperf *client;
    const struct kperf_session_info *info; /* a result */
};

/* error.c. Each records the client's latest failure and returns its negative errno. */
enum failure {
    FAILURE_ARGUMENT,
    FAILURE_NO_DAEMON,
    FAILURE_DISCONNECTED,
    FAILURE_TIMED_OUT,
    FAILURE_BAD_REPLY,
    FAILURE_INTERRUPTED,
    FAILURE_RESOURCES,
};

int client_fail(struct kperf *client, enum failure failure, int r, const char *cause, ...)
    PRINTF_LIKE(4, 5);
/* For the errno of a decoder, an allocation or a connection. */
int client_fail_errno(struct kperf *client, int r);
int client_fail_reply(struct kperf *client, const struct varlink_reply *reply);

/*
 * connection.c. Each records its failure, and closes the connection if the stream is out of step.
 */
uint64_t deadline_after(int timeout_ms);
int link_open(struct kperf *client, struct link *link);
void link_close(struct link *link);
void link_deinit(struct link *link);
void link_apply_timeout(const struct kperf *client, const struct link *link);

/* Where a reply goes: see varlink_decode_reply. */
struct answer {
    enum method method;
    struct arena *arena;
    void *result;
    struct varlink_reply reply;
};

/* A call and its reply on the client's own connection, within the client's timeout. */
int client_call(struct kperf *client, const void *request, struct answer *answer);
/* A call whose reply holds nothing. */
int client_command(struct kperf *client, enum method method, const void *request);
/* Begins a stream on a new connection. */
int stream_open(struct kperf *client, struct link *link, enum method method, const void *request);
/* Its next reply; -EAGAIN at the deadline, or -EINTR at kperf_interrupt. */
int stream_next(struct kperf *client, struct link *link, uint64_t deadline, struct answer *answer);

/* result.c. What the library hands out for kperf_result_free: a struct, and an arena behind it. */
struct result {
    struct arena arena;
    union {
        struct session_reply session;
        struct kperf_session_info info;
        struct kperf_session_list list;
        struct counts_reply counts;
        struct sessions_reply sessions;
        struct events_reply events;
        struct kperf_encodings encodings;
        struct kperf_host host;
    } as;
};

void result_free(struct result *result);
DEFINE_CLEANUP(struct result, result_free)

/* A new result from a method that replies with a session. */
int fetch_session(struct kperf *client, enum method method, const void *request,
                  const struct kperf_session_info **info);

/* config.c */
const struct open_request *config_request(const struct kperf_config *config);
