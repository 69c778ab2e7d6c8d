/*
 * Connections. The usual call is two system calls: a send, and a recv that the socket's own timeout
 * bounds. Whatever takes longer, such as a signal or a reply in pieces, goes on with poll.
 */
#include "client/libkperf-client/internal.h"
#include "lib/base/clock.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

uint64_t deadline_after(int timeout_ms) {
    return timeout_ms < 0 ? NEVER : clock_now_ns() + (uint64_t)timeout_ms * NS_PER_MS;
}

static uint64_t time_until(uint64_t deadline) {
    uint64_t now = clock_now_ns();

    return deadline > now ? deadline - now : 0;
}

static void set_socket_timeout(int fd, int option, uint64_t deadline) {
    /* A timeout of zero means none. */
    uint64_t us = deadline == NEVER ? 0 : time_until(deadline) / NS_PER_US + 1;
    struct timeval span = {(time_t)(us / 1000000), (suseconds_t)(us % 1000000)};

    (void)setsockopt(fd, SOL_SOCKET, option, &span, sizeof(span));
}

void conn_apply_timeout(const struct kperf *client, const struct client_connection *conn) {
    if (conn->fd >= 0)
        set_socket_timeout(conn->fd, SO_RCVTIMEO, deadline_after(client->timeout_ms));
}

void conn_close(struct client_connection *conn) {
    closep(&conn->fd);
}

void conn_deinit(struct client_connection *conn) {
    conn_close(conn);
    frame_reader_deinit(&conn->input);
}

static int connect_to(int fd, const char *path, uint64_t deadline) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);

    if (length == 0 || length >= sizeof(address.sun_path))
        return length ? -ENAMETOOLONG : -ENOENT;
    memcpy(address.sun_path, path, length + 1);
    for (;;) {
        set_socket_timeout(fd, SO_SNDTIMEO, deadline);
        if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
            return 0;
        if (errno == EAGAIN || (errno == EINTR && !time_until(deadline)))
            return -ETIMEDOUT;
        if (errno != EINTR)
            return negative_errno();
    }
}

int conn_open(struct kperf *client, struct client_connection *conn) {
    char text[128];

    conn_deinit(conn);
    if (!client->path)
        return client_fail_errno(client, -ENOTCONN);

    CLEANUP(closep) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return client_fail_errno(client, negative_errno());

    int r = connect_to(fd, client->path, deadline_after(client->timeout_ms));
    if (r == -ETIMEDOUT)
        return client_fail_errno(client, r);
    if (r < 0)
        return client_fail(client, FAILURE_NO_DAEMON, r, "Could not reach kperfd at %s: %s.",
                           client->path, strerror_r(-r, text, sizeof(text)));
    conn->fd = TAKE_FD(fd);
    return 0;
}

/* 0 when `fd` is ready; -ETIMEDOUT; or -EINTR if `interrupt_fd`, which may be -1, was written. */
static int wait_for(int fd, short events, int interrupt_fd, uint64_t deadline) {
    struct pollfd fds[] = {{.fd = fd, .events = events}, {.fd = interrupt_fd, .events = POLLIN}};
    uint64_t interrupts;

    for (;;) {
        struct timespec span = clock_timespec(time_until(deadline));
        int ready = ppoll(fds, COUNT_OF(fds), deadline == NEVER ? NULL : &span, NULL);

        if (ready == 0)
            return -ETIMEDOUT;
        if (ready < 0 && errno != EINTR)
            return negative_errno();
        if (ready > 0 && fds[1].revents && read(interrupt_fd, &interrupts, sizeof(interrupts)) > 0)
            return -EINTR;
        if (ready > 0 && fds[0].revents)
            return 0;
    }
}

static int send_all(int fd, struct cursor bytes, uint64_t deadline) {
    while (bytes.left) {
        ssize_t sent = send(fd, bytes.at, bytes.left, MSG_NOSIGNAL | MSG_DONTWAIT);

        if (sent >= 0) {
            cursor_take(&bytes, (size_t)sent);
            continue;
        }
        /* The daemon may have sent an error before it closed, which the next read finds. */
        if (errno == EPIPE || errno == ECONNRESET)
            return 0;

        int r = errno == EAGAIN || errno == EINTR ? wait_for(fd, POLLOUT, -1, deadline)
                                                  : negative_errno();
        if (r < 0)
            return r;
    }
    return 0;
}

static int conn_break(struct kperf *client, struct client_connection *conn, int r) {
    conn_close(conn);
    return client_fail_errno(client, r);
}

static int send_call(struct kperf *client, struct client_connection *conn, enum method method,
                     const void *request, uint64_t deadline) {
    struct buffer *out = &client->outgoing;

    if (conn->fd < 0)
        return client_fail_errno(client, client->path ? -ECONNRESET : -ENOTCONN);
    buffer_clear(out);
    varlink_encode_call(out, method, request, conn != &client->conn);
    if (out->failed)
        return client_fail_errno(client, -ENOMEM);
    if (out->size > PROTO_REQUEST_MAX)
        return client_fail(client, FAILURE_ARGUMENT, -E2BIG,
                           "The request takes %zu bytes, and the limit is %zu.", out->size,
                           (size_t)PROTO_REQUEST_MAX);

    int r = send_all(conn->fd, cursor_over(out->data, out->size), deadline);
    return r < 0 ? conn_break(client, conn, r) : 0;
}

static int read_more(struct client_connection *conn) {
    ssize_t got = frame_reader_fill(&conn->input, conn->fd, PROTO_REPLY_MAX);

    if (got > 0 || got == -EINTR)
        return 0;
    return got == -EAGAIN ? -ETIMEDOUT : got == -ENOMEM ? -ENOMEM : -ECONNRESET;
}

static int receive(struct kperf *client, struct client_connection *conn, int interrupt_fd,
                   uint64_t deadline, struct call_reply *answer) {
    char *text;
    size_t size;
    int r;

    while ((r = frame_reader_next(&conn->input, PROTO_REPLY_MAX, &text, &size)) == 0) {
        r = wait_for(conn->fd, POLLIN, interrupt_fd, deadline);
        if (r < 0)
            return r;
        r = read_more(conn);
        if (r < 0)
            return r;
    }
    if (r < 0)
        return -EBADMSG;
    return varlink_decode_reply(client->decoder, text, size, answer->method, answer->arena,
                                answer->result, &answer->reply);
}

static int finish_call(struct kperf *client, struct client_connection *conn, int r,
                       const struct call_reply *answer) {
    if (r < 0)
        return conn_break(client, conn, r);
    if (answer->reply.result < 0)
        client_set_error(client, &answer->reply.error);
    return answer->reply.result;
}

/* A peek gives copies of the fds, and leaves the bytes for the frame reader. */
static int peek_fds(int fd, uint64_t deadline, struct received_fds *fds) {
    union {
        struct cmsghdr header;
        uint8_t room[CMSG_SPACE(sizeof(fds->items))];
    } control;
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(fds->items))};
    int r = wait_for(fd, POLLIN, -1, deadline);

    if (r < 0)
        return r;
    if (TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_PEEK | MSG_CMSG_CLOEXEC)) < 0)
        return errno == ENOMEM ? -ENOMEM : -ECONNRESET;
    fds->truncated = message.msg_flags & MSG_CTRUNC;
    if (CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS) {
        fds->count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->items, CMSG_DATA(&control.header), fds->count * sizeof(int));
    }
    return 0;
}

int client_call(struct kperf *client, const void *request, struct call_reply *answer) {
    struct client_connection *conn = &client->conn;
    uint64_t deadline = deadline_after(client->timeout_ms);
    int r = send_call(client, conn, answer->method, request, deadline);

    if (r < 0)
        return r;
    if (answer->fds)
        r = peek_fds(conn->fd, deadline, answer->fds);
    if (r == 0 && !frame_reader_pending(&conn->input))
        r = read_more(conn);
    if (r < 0)
        return conn_break(client, conn, r);
    r = receive(client, conn, -1, deadline, answer);
    return finish_call(client, conn, r >= 0 && answer->reply.continues ? -EBADMSG : r, answer);
}

int client_command(struct kperf *client, enum method method, const void *request) {
    CLEANUP(arena_deinit) struct arena arena = {0};

    return client_call(client, request, &(struct call_reply){.method = method, .arena = &arena});
}

int stream_open(struct kperf *client, struct client_connection *conn, enum method method,
                const void *request) {
    int r = conn_open(client, conn);

    if (r < 0)
        return r;
    r = send_call(client, conn, method, request, deadline_after(client->timeout_ms));
    if (r < 0)
        conn_close(conn);
    return r;
}

int stream_next(struct kperf *client, struct client_connection *conn, uint64_t deadline,
                struct call_reply *answer) {
    int r =
        conn->fd < 0 ? -ECONNRESET : receive(client, conn, client->interrupt_fd, deadline, answer);

    if (r == -ETIMEDOUT)
        return -EAGAIN;
    if (r == -EINTR)
        return client_fail_errno(client, r);
    return finish_call(client, conn, r, answer);
}
