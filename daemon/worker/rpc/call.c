#include "daemon/worker/rpc/connection.h"
#include "daemon/worker/server.h"
#include "daemon/worker/session/session.h"

#define REPLY_KEPT_MAX (64 * KIB)

static const struct method_handler *call_handler(const struct call *call) {
    return &method_handlers[call->message.method];
}

void call_deinit(struct call *call) {
    arena_deinit(&call->arena);
    buffer_deinit(&call->reply);
}

static void call_send_error(struct connection *connection, int result) {
    struct call *call = &connection->call;

    error_from_errno(&call->error, result,
                     call->message.method == METHOD_OPEN ? "open the session" : "serve the call");
    if (call->error.kind == ERROR_FAILED || call->error.kind == ERROR_OUT_OF_RESOURCES)
        log_message(LOG_WARNING, "For uid %u: %s", connection->peer.user->uid, call->error.cause);
    buffer_clear(&call->reply);
    varlink_encode_error(&call->reply, &call->error);
    if (connection_send(connection, &call->reply, NULL) < 0)
        connection->dropped = true;
}

void call_finish(struct connection *connection, int result) {
    struct call *call = &connection->call;

    if (result >= 0 && !call->message.oneway)
        result = connection_send(connection, &call->reply, &call->error);
    if (result < 0 && !call->message.oneway)
        call_send_error(connection, result);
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
    struct connection *connection = JOB_OWNER(job, struct connection, call.job);

    connection->call.result = call_handler(&connection->call)->run(connection);
}

static void call_job_done(struct job *job) {
    struct connection *connection = JOB_OWNER(job, struct connection, call.job);
    struct call *call = &connection->call;
    struct session *session = call->session;

    if (call_handler(call)->end)
        call_handler(call)->end(connection);
    call_finish(connection, call->result);
    if (session)
        registry_settle(&connection->server->registry, session);
    connection_advance(connection);
}

static void call_take_step(struct connection *connection, int step) {
    struct call *call = &connection->call;

    if (step < 0 || step == STEP_REPLY) {
        call_finish(connection, step);
    } else if (step == STEP_RUN) {
        connection->state = CONNECTION_WORKING;
        call->job = (struct job){
            .user = connection->peer.user,
            .turn = call->session ? &call->session->turn : NULL,
            .run = call_job_run,
            .done = call_job_done,
        };
        jobs_submit(&connection->server->jobs, &call->job);
    }
}

/* Rights are taken afresh for each reply, so that a reload reaches into streams too. */
static void call_take_rights(struct connection *connection) {
    const struct peer *peer = &connection->peer;

    connection->call.caller =
        (struct caller){peer->user, access_for(connection->server, peer->creds, peer->rights)};
}

static int call_first_step(struct connection *connection) {
    struct call *call = &connection->call;

    if (call->message.fault != FAULT_NONE) {
        varlink_encode_fault(&call->reply, call->message.fault, call->message.bad_field);
        return STEP_REPLY;
    }

    const struct method_handler *handler = call_handler(call);
    int r = handler->anonymous ? 0 : peer_check_identified(&connection->peer, &call->error);

    if (r == 0 && !handler->anonymous)
        call_take_rights(connection);
    if (r == 0 && handler->on_session)
        r = registry_find(&connection->server->registry, &connection->peer,
                          call->message.request.session.session, &call->session, &call->error);
    if (r < 0)
        return r;
    return handler->begin ? handler->begin(connection) : STEP_RUN;
}

int call_begin(struct connection *connection, const char *text, size_t size) {
    struct call *call = &connection->call;
    int r = varlink_decode_call(connection->server->decoder, text, size, &call->arena,
                                &call->message, &call->error);

    if (r < 0)
        return r;
    call->continues = false;
    call_take_step(connection, call_first_step(connection));
    return 0;
}

void call_continue(struct connection *connection) {
    if (connection_backed_up(connection))
        return;
    call_take_rights(connection);
    call_take_step(connection, call_handler(&connection->call)->next(connection));
}
