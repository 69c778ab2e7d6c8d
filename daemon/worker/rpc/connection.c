#include "daemon/worker/rpc/connection.h"

#include "daemon/worker/rpc/methods.h"
#include "daemon/worker/rpc/relay.h"
#include "daemon/worker/rpc/streams.h"
#include "daemon/worker/rpc/transport.h"
#include "lib/base/clock.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#define CALLS_PER_DISPATCH 8
#define DISPATCH_NS NS_PER_MS
#define REPLY_KEPT_MAX (64 * KIB)

enum connection_state {
    CONNECTION_IDLE,
    CONNECTION_WORKING,   /* a job is serving its call */
    CONNECTION_STREAMING, /* between the replies of a `more` call, or waiting for a relay */
};

struct connection {
    struct connections *all;
    size_t index; /* in their list */
    struct transport transport;
    sd_event_source *source;
    struct peer peer;
    enum connection_state state;
    struct call call;
};

/* Does whatever can be done now: serves calls, feeds a stream, writes. May free the connection. */
static void connection_advance(struct connection *connection);

static void report_closed(const struct notice_connection *notice) {
    if (notice->grant)
        broker_tell((struct control_request){REQUEST_CONNECTION_CLOSED, .grant = notice->grant});
}

static void connection_free(struct connection *connection) {
    struct connections *all = connection->all;

    if (connection->source) {
        array_swap_remove(&all->list, connection->index);
        if (connection->index < all->list.count)
            all->list.items[connection->index]->index = connection->index;
        maintenance_close_attached(&all->service->maintenance, &connection->peer);
    }
    sd_event_source_disable_unref(connection->source);
    arena_deinit(&connection->call.arena);
    buffer_deinit(&connection->call.reply);
    counts_pages_deinit(&connection->call.pages);
    relays_release(&connection->call, NULL);
    /* Before the close, after which the client may count on the connection being free. */
    report_closed(&connection->peer.notice);
    transport_deinit(&connection->transport);
    grant_unref(connection->peer.grant);
    free(connection);
}

static void call_send_error(struct connection *connection, int result) {
    struct call *call = &connection->call;

    error_from_errno(&call->error, result,
                     call->message.method == METHOD_OPEN ? "open the session" : "serve the call");
    if (call->error.kind == ERROR_FAILED || call->error.kind == ERROR_OUT_OF_RESOURCES)
        log_message(LOG_WARNING, "%s", call->error.cause);
    buffer_clear(&call->reply);
    varlink_encode_error(&call->reply, &call->error);
    if (transport_send(&connection->transport, &call->reply, NULL) < 0)
        connection->transport.dropped = true;
}

/* Sends the reply, or the error if `result` is negative. */
static void call_finish(struct connection *connection, int result) {
    struct call *call = &connection->call;

    if (result >= 0 && !call->message.oneway)
        result = transport_send(&connection->transport, &call->reply, &call->error);
    if (result >= 0 && !call->message.oneway && call->reply_fds.count)
        SWAP(connection->transport.fds, call->reply_fds);
    if (result < 0 && !call->message.oneway)
        call_send_error(connection, result);
    fd_list_deinit(&call->reply_fds);
    buffer_clear(&call->reply);
    if (call->reply.capacity > REPLY_KEPT_MAX)
        buffer_deinit(&call->reply);
    call->session = NULL;
    call->continues &= result >= 0 && !call->message.oneway;
    connection->state = call->continues ? CONNECTION_STREAMING : CONNECTION_IDLE;
    if (!call->continues)
        arena_deinit(&call->arena);
}

static void call_job_run(struct job *job) {
    struct connection *connection = CONTAINER_OF(job, struct connection, call.job);

    connection->call.result = method_handler(&connection->call)->run(&connection->call);
}

static void call_job_done(struct job *job) {
    struct connection *connection = CONTAINER_OF(job, struct connection, call.job);
    struct call *call = &connection->call;
    struct session *session = call->session;

    if (method_handler(call)->end)
        method_handler(call)->end(call);
    call_finish(connection, call->result);
    if (session)
        maintenance_schedule(&call->service->maintenance, session);
    connection_advance(connection);
}

static void call_take_step(struct connection *connection, int step) {
    struct call *call = &connection->call;

    if (step < 0 || step == STEP_REPLY) {
        call_finish(connection, step);
    } else if (step == STEP_RUN) {
        connection->state = CONNECTION_WORKING;
        call->job = (struct job){
            .queue = call->session ? &call->session->queue : NULL,
            .run = call_job_run,
            .done = call_job_done,
        };
        jobs_submit(&call->service->jobs, &call->job);
    } else {
        connection->state = call->continues ? CONNECTION_STREAMING : CONNECTION_WORKING;
    }
}

/* Decodes a message and serves it, or sets that going. Fails only if it is malformed. */
static int call_begin(struct connection *connection, const char *text, size_t size) {
    struct call *call = &connection->call;
    int r = varlink_decode_call(call->service->decoder, text, size, &call->arena, &call->message,
                                &call->error);

    if (r < 0)
        return r;
    call->continues = false;
    call_take_step(connection, method_begin(call));
    return 0;
}

static void call_continue(struct connection *connection) {
    if (transport_backed_up(&connection->transport))
        return;
    call_take_step(connection, method_continue(&connection->call));
}

static void call_on_closed(struct close_waiter *waiter) {
    struct connection *connection = CONTAINER_OF(waiter, struct connection, call.close_waiter);

    call_finish(connection, 0);
    connection_advance(connection);
}

/* Whether there was a call to serve. */
static bool connection_serve_next(struct connection *connection) {
    struct error *error = &connection->call.error;
    char *text;
    size_t size;
    int r = frame_reader_next(&connection->transport.input, PROTO_REQUEST_MAX, &text, &size);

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
        transport_reject(&connection->transport, error);
    }
    return true;
}

/* Its call goes on after a hang-up, as do the `oneway` calls that were sent behind it. */
static bool connection_is_busy(const struct connection *connection) {
    return connection->state == CONNECTION_WORKING ||
           (connection->state == CONNECTION_STREAMING && connection->call.message.oneway);
}

static void connection_listen(struct connection *connection, bool has_more) {
    bool sending = transport_unsent(&connection->transport) || has_more;
    uint32_t events =
        (transport_can_read(&connection->transport) ? EPOLLIN : 0U) | (sending ? EPOLLOUT : 0U);
    /* A hang-up is reported whatever the mask, and would spin the loop until the job ends. */
    bool source_off = connection->transport.hung_up && connection_is_busy(connection);

    if (sd_event_source_set_io_events(connection->source, events) < 0 ||
        sd_event_source_set_enabled(connection->source, source_off ? SD_EVENT_OFF : SD_EVENT_ON) <
            0) {
        connection->transport.dropped = connection->transport.hung_up = true;
        if (connection->state != CONNECTION_WORKING)
            connection_free(connection);
    }
}

static void connection_advance(struct connection *connection) {
    uint64_t deadline = clock_now_ns() + DISPATCH_NS;
    bool out_of_input = false;

    for (unsigned served = 0; served < CALLS_PER_DISPATCH && !out_of_input; served++) {
        if (connection->state == CONNECTION_STREAMING && !connection->transport.dropped)
            call_continue(connection);
        if (connection->state != CONNECTION_IDLE || connection->transport.dropped ||
            transport_backed_up(&connection->transport) || (served && clock_now_ns() > deadline))
            break;
        out_of_input = !connection_serve_next(connection);
    }

    bool was_backed_up = transport_backed_up(&connection->transport);

    transport_write(&connection->transport);
    transport_trim(&connection->transport);

    bool over = connection->transport.dropped ||
                (out_of_input && connection->transport.input_ended) ||
                (connection->state == CONNECTION_STREAMING && connection->transport.hung_up &&
                 !connection_is_busy(connection));

    if (over && connection->state != CONNECTION_WORKING &&
        !transport_unsent(&connection->transport))
        connection_free(connection);
    else
        connection_listen(connection,
                          connection->state == CONNECTION_IDLE
                              ? !out_of_input
                              : connection->state == CONNECTION_STREAMING && was_backed_up);
}

static int connection_on_io(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct connection *connection = context;

    connection->transport.hung_up |= (events & (EPOLLHUP | EPOLLERR)) != 0;
    if (events & ~(uint32_t)EPOLLOUT && transport_can_read(&connection->transport))
        transport_read(&connection->transport);
    connection_advance(connection);
    return 0;
}

static int connection_admit(struct connection *connection) {
    struct connections *all = connection->all;
    struct peer *peer = &connection->peer;
    int r =
        peer->notice.grant ? grant_get(&all->service->grants, peer->notice.grant, &peer->grant) : 0;

    if (r < 0)
        return r;
    connection->transport.queue_charge.quota = peer_queue_quota(peer);
    if (array_reserve(&all->list, 1) < 0)
        return -ENOMEM;
    r = sd_event_add_io(all->service->maintenance.event, &connection->source,
                        connection->transport.fd, EPOLLIN, connection_on_io, connection);
    if (r < 0)
        return r;
    connection->index = all->list.count;
    return array_push(&all->list, connection);
}

void connection_accept(struct connections *all, int fd, const struct notice_connection *notice) {
    struct connection *connection = fd < 0 ? NULL : calloc(1, sizeof(*connection));
    struct error error = {0};

    if (!connection) {
        report_closed(notice);
        closep(&fd);
        return;
    }
    connection->all = all;
    connection->peer.notice = *notice;
    connection->call.service = all->service;
    connection->call.peer = &connection->peer;
    connection->call.close_waiter.closed = call_on_closed;
    connection->transport.fd = fd;

    int r = connection_admit(connection);

    if (r == 0)
        return;
    broker_explain(&error, r, "accept the connection");
    transport_reject(&connection->transport, &error);
    transport_write(&connection->transport);
    connection_free(connection);
}

void connections_drop(struct connections *all) {
    for (size_t i = all->list.count; i-- > 0;) {
        struct connection *connection = all->list.items[i];

        connection->transport.dropped = connection->transport.hung_up = true;
        shutdown(connection->transport.fd, SHUT_RDWR);
        connection_advance(connection);
    }
}

static int connections_on_notify(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct connections *all = context;
    eventfd_t count;

    eventfd_read(fd, &count);
    for (size_t i = all->list.count; i-- > 0;) {
        struct connection *connection = all->list.items[i];

        if (connection->state == CONNECTION_STREAMING && stream_has_update(&connection->call))
            connection_advance(connection);
    }
    return 0;
}

int connections_init(struct connections *all, struct service *service) {
    all->service = service;
    return sd_event_add_io(service->maintenance.event, &all->notify_source,
                           service->registry.notifier.fd, EPOLLIN, connections_on_notify, all);
}

void connections_deinit(struct connections *all) {
    sd_event_source_disable_unref(all->notify_source);
    array_deinit(&all->list);
}
