#include "daemon/worker/rpc/connection.h"

#include "daemon/worker/rpc/fairness.h"
#include "daemon/worker/rpc/stray_fds.h"
#include "daemon/worker/server.h"
#include "lib/base/clock.h"

#include <sys/socket.h>

#define CALLS_PER_TURN 8
#define SLOW_CLOSES_MAX 64 /* waiting, of one user */
#define TURN_NS NS_PER_MS
#define BACKLOG_MAX (64 * KIB) /* also the size up to which a reply is never refused */

static void connection_dispose(struct connection *connection) {
    closep(&connection->fd);
    charge_deinit(&connection->slot_charge);
    charge_deinit(&connection->fd_charge);
    peer_deinit(&connection->peer);
    free(connection);
}

static void slow_close_run(struct job *job) {
    stray_fds_close(&JOB_OWNER(job, struct connection, call.job)->fd);
}

static void slow_close_done(struct job *job) {
    job->user->slow_closes--;
    connection_dispose(JOB_OWNER(job, struct connection, call.job));
}

static void connection_close_slowly(struct connection *connection) {
    struct user *user = connection->peer.user;

    if (!user || user->slow_closes == SLOW_CLOSES_MAX) {
        stray_fds_close(&connection->fd);
        connection_dispose(connection);
        return;
    }
    user->slow_closes++;
    connection->call.job =
        (struct job){user, NULL, LANE_CLOSES, .run = slow_close_run, .done = slow_close_done};
    jobs_submit(&connection->server->jobs, &connection->call.job);
}

static void connection_free(struct connection *connection) {
    struct server *server = connection->server;

    if (connection->source) {
        array_swap_remove(&server->connections, connection->index);
        if (connection->index < server->connections.count)
            server->connections.items[connection->index]->index = connection->index;
        registry_close_attached(&server->registry, connection);
    }
    sd_event_source_disable_unref(connection->source);
    call_deinit(&connection->call);
    counts_pages_deinit(&connection->pages);
    frame_reader_deinit(&connection->input);
    buffer_deinit(&connection->outbox);
    charge_deinit(&connection->queue_charge);
    if (connection->wary && stray_fds_remain(connection->fd))
        connection_close_slowly(connection);
    else
        connection_dispose(connection);
}

static size_t connection_unsent(const struct connection *connection) {
    return connection->outbox.size - connection->sent;
}

bool connection_backed_up(const struct connection *connection) {
    return connection_unsent(connection) >= BACKLOG_MAX;
}

static uint64_t connection_queued(const struct connection *connection) {
    return frame_reader_pending(&connection->input) + connection->outbox.size;
}

int connection_send(struct connection *connection, struct buffer *reply, struct error *error) {
    if (reply->failed)
        return -ENOMEM;
    if (reply->size > PROTO_REPLY_MAX)
        return -EMSGSIZE;
    if (reply->size > BACKLOG_MAX) {
        int r = charge_set(&connection->queue_charge, connection_queued(connection) + reply->size,
                           error);

        if (r < 0)
            return r;
    }
    buffer_consume(&connection->outbox, connection->sent);
    connection->sent = 0;
    if (connection->outbox.size) {
        buffer_append(&connection->outbox, reply->data, reply->size);
    } else {
        struct buffer empty = connection->outbox;

        connection->outbox = *reply;
        *reply = empty;
    }
    buffer_clear(reply);
    /* With a reply missing, the client would take each later one for the wrong call's. */
    if (connection->outbox.failed)
        connection->dropped = connection->hung_up = true;
    return 0;
}

static void connection_write(struct connection *connection) {
    if (connection_unsent(connection) && !connection->hung_up) {
        ssize_t sent = send(connection->fd, connection->outbox.data + connection->sent,
                            connection_unsent(connection), MSG_NOSIGNAL);

        if (sent >= 0)
            connection->sent += (size_t)sent;
        else if (errno != EAGAIN && errno != EINTR && errno != ENOBUFS && errno != ENOMEM)
            connection->hung_up = true;
    }
    if (connection_unsent(connection) && !connection->hung_up)
        return;
    connection->sent = 0;
    buffer_clear(&connection->outbox);
    if (connection->outbox.capacity > BACKLOG_MAX)
        buffer_deinit(&connection->outbox);
}

static bool connection_can_read(const struct connection *connection) {
    return !connection->input_ended && !connection->dropped &&
           frame_reader_pending(&connection->input) <= PROTO_REQUEST_MAX;
}

/* Answers with an error, and serves no more. */
static void connection_reject(struct connection *connection, const struct error *error) {
    CLEANUP(buffer_deinit) struct buffer reply = {0};

    varlink_encode_error(&reply, error);
    if (connection_send(connection, &reply, NULL) < 0)
        connection->hung_up = true;
    connection->dropped = true;
}

static void connection_read(struct connection *connection) {
    size_t limit = PROTO_REQUEST_MAX;
    ssize_t size = connection->wary ? stray_fds_look_ahead(connection->fd) : 1;

    /* The inbox reads until it holds one byte more than its limit. */
    if (connection->wary && size > 0)
        limit = MIN(limit, frame_reader_pending(&connection->input) + (size_t)size - 1);
    if (size > 0)
        size = frame_reader_fill(&connection->input, connection->fd, limit);
    if (size == -EBADMSG)
        connection_reject(connection,
                          &(struct error){ERROR_INVALID_ARGUMENT,
                                          "A message came with a file descriptor.", "Send none."});
    else if (size == 0 || (size < 0 && size != -EAGAIN && size != -EINTR && size != -ENOBUFS))
        connection->input_ended = true;
}

/* Whether there was a call to serve. */
static bool connection_serve_next(struct connection *connection) {
    struct error *error = &connection->call.error;
    char *text;
    size_t size;
    int r = frame_reader_next(&connection->input, PROTO_REQUEST_MAX, &text, &size);

    if (r == 0)
        return false;
    error->kind = ERROR_NONE;
    if (r < 0)
        error_set(error, ERROR_INVALID_ARGUMENT,
                  "End each message with a NUL byte, and keep it shorter.",
                  "The message is longer than %ju bytes.", (uintmax_t)PROTO_REQUEST_MAX);
    else
        r = call_begin(connection, text, size);
    if (r < 0) {
        error_from_errno(error, r, "read the message");
        connection_reject(connection, error);
    }
    return true;
}

static void connection_listen(struct connection *connection, bool has_more) {
    bool sending = connection_unsent(connection) || has_more;
    uint32_t events = (connection_can_read(connection) ? EPOLLIN : 0) | (sending ? EPOLLOUT : 0);
    /* A hang-up is reported whatever the mask, and would spin the loop until the job ends. */
    bool deaf = connection->hung_up && connection->state == CONNECTION_WORKING;

    if (sd_event_source_set_io_events(connection->source, events) < 0 ||
        sd_event_source_set_enabled(connection->source, deaf ? SD_EVENT_OFF : SD_EVENT_ON) < 0) {
        connection->dropped = connection->hung_up = true;
        if (connection->state != CONNECTION_WORKING)
            connection_free(connection);
    }
}

static void connection_take_turn(struct connection *connection) {
    uint64_t deadline = clock_now_ns() + TURN_NS;
    bool starved = false;

    for (unsigned turn = 0; turn < CALLS_PER_TURN && !starved; turn++) {
        if (connection->state == CONNECTION_STREAMING && !connection->dropped)
            call_continue(connection);
        if (connection->state != CONNECTION_IDLE || connection->dropped ||
            connection_backed_up(connection) || (turn && clock_now_ns() > deadline))
            break;
        starved = !connection_serve_next(connection);
    }

    bool was_backed_up = connection_backed_up(connection);

    connection_write(connection);
    frame_reader_trim(&connection->input);
    charge_force(&connection->queue_charge, connection_queued(connection));

    bool over = connection->dropped || (starved && connection->input_ended) ||
                (connection->state == CONNECTION_STREAMING && connection->hung_up);

    if (over && connection->state != CONNECTION_WORKING && !connection_unsent(connection))
        connection_free(connection);
    else
        connection_listen(connection,
                          connection->state == CONNECTION_IDLE
                              ? !starved
                              : connection->state == CONNECTION_STREAMING && was_backed_up);
}

/* The connection may be gone after its turn, but a user lingers. */
static void connection_take_timed_turn(struct connection *connection) {
    struct user *user = connection->peer.user;
    uint64_t began = clock_now_ns();

    connection_take_turn(connection);
    user->loop_ns += clock_now_ns() - began;
}

void connection_advance(struct connection *connection) {
    if (connection->dropped || fairness_is_modest(connection->peer.user->loop_ns)) {
        connection_take_timed_turn(connection);
        return;
    }
    connection_write(connection);
    connection_listen(connection, connection->state != CONNECTION_WORKING);
}

static int connection_on_io(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct connection *connection = context;

    if (!fairness_admit(connection->server, source, &connection->peer.user->loop_ns))
        return 0;
    connection->hung_up |= (events & (EPOLLHUP | EPOLLERR)) != 0;
    if (events & ~(uint32_t)EPOLLOUT && connection_can_read(connection))
        connection_read(connection);
    connection_take_timed_turn(connection);
    return 0;
}

static void identify_run(struct job *job) {
    struct connection *connection = JOB_OWNER(job, struct connection, call.job);

    peer_identify(&connection->peer, connection->fd);
}

static void identify_done(struct job *job) {
    struct connection *connection = JOB_OWNER(job, struct connection, call.job);

    connection->state = CONNECTION_IDLE;
    connection_advance(connection);
}

static int connection_admit(struct connection *connection, bool root_only, struct error *error) {
    struct server *server = connection->server;
    int r = peer_init(&connection->peer, server, connection->fd);
    struct user *user = connection->peer.user;

    if (r < 0 || (root_only && user->uid != 0))
        return r ?: -EMFILE;
    connection->slot_charge.quota = &user->quotas[QUOTA_CONNECTIONS];
    connection->fd_charge.quota = &user->quotas[QUOTA_FDS];
    connection->queue_charge.quota = &user->quotas[QUOTA_QUEUED_BYTES];
    r = charge_set(&connection->slot_charge, 1, error);
    r = r ?: charge_set(&connection->fd_charge, 1, error);
    if (r < 0)
        log_audit(&user->log_limit,
                  &(struct audit){"refuse", user->uid, connection->peer.pid, .refusal = error});
    r = r ?: array_reserve(&server->connections, 1);
    if (r == 0)
        r = sd_event_add_io(server->event, &connection->source, connection->fd, EPOLLIN,
                            connection_on_io, connection);
    if (r < 0)
        return r;
    connection->index = server->connections.count;
    return array_push(&server->connections, connection);
}

void connection_accept(struct server *server, int fd, bool root_only) {
    struct connection *connection = calloc(1, sizeof(*connection));
    struct error error = {0};

    if (!connection) {
        closep(&fd);
        return;
    }
    connection->server = server;
    connection->fd = fd;
    connection->wary = stray_fds_possible(fd);

    int r = connection_admit(connection, root_only, &error);

    if (r < 0) {
        error_from_errno(&error, r, "accept the connection");
        connection_reject(connection, &error);
        connection_write(connection);
        connection_free(connection);
        return;
    }
    connection->state = CONNECTION_WORKING;
    connection->call.job = (struct job){connection->peer.user, NULL, LANE_GREETINGS,
                                        .run = identify_run, .done = identify_done};
    jobs_submit(&server->jobs, &connection->call.job);
}

void connection_drop(struct connection *connection) {
    connection->dropped = connection->hung_up = true;
    shutdown(connection->fd, SHUT_RDWR);
    connection_advance(connection);
}

void connection_apply_policy(struct connection *connection) {
    connection->peer.rights =
        user_apply_policy(connection->peer.user, &connection->peer.credentials);
}
