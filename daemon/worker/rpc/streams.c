#include "daemon/worker/rpc/streams.h"

#include "daemon/worker/rpc/connection.h"
#include "daemon/worker/server.h"
#include "daemon/worker/session/session.h"

static int interest_find(struct connection *connection, const struct interest *interest,
                         struct session **session) {
    *session = registry_get(&connection->server->registry, interest->id);
    if (*session && session_visible_to(*session, &connection->peer))
        return 0;
    return error_set(&connection->call.error, ERROR_NO_SUCH_SESSION, "Open a new one.",
                     "Session %08x has been closed.", interest->id);
}

int read_samples_begin(struct connection *connection) {
    struct call *call = &connection->call;
    int r = session_check_has_samples(call->session, &call->error);

    if (r < 0)
        return r;
    call->interests = arena_alloc(&call->arena, 1, sizeof(*call->interests));
    if (!call->interests)
        return -ENOMEM;
    *call->interests = (struct interest){call->session->id, -1};
    call->samples = (struct samples_call){.request = &call->message.request.samples,
                                          .follow = call->message.more,
                                          .first = true,
                                          .reply = &call->reply};
    return STEP_RUN;
}

int read_samples_run(struct connection *connection) {
    struct call *call = &connection->call;
    struct samples_call *samples = &call->samples;

    samples->rights = call->caller.access.held;
    call->interests->told = atomic_load(&call->session->wakes);

    int r = session_read_samples(call->session, samples, &call->error);

    call->continues = samples->follow && (!samples->end || samples->state == KPERF_STATE_RUNNING);
    return r;
}

int read_samples_next(struct connection *connection) {
    struct call *call = &connection->call;
    struct samples_request *request = &call->message.request.samples;
    struct session *session;
    int r = interest_find(connection, call->interests, &session);

    if (r < 0)
        return r;
    if (call->samples.end && call->interests->told == atomic_load(&session->wakes))
        return STEP_PENDING;
    /* What has been sent may not have arrived, so only the client can say to release it. */
    memcpy(call->cursor, call->samples.cursor, sizeof(call->cursor));
    request->cursor = call->cursor;
    request->release = false;
    call->samples.first = false;
    call->session = session;
    return STEP_RUN;
}

int watch_begin(struct connection *connection) {
    struct call *call = &connection->call;
    const struct string_list *names = &call->message.request.watch.sessions;

    if (!names->count)
        return error_set(&call->error, ERROR_INVALID_ARGUMENT, "Name at least one.",
                         "There are no sessions to watch.");
    call->interests = arena_alloc(&call->arena, names->count, sizeof(*call->interests));
    if (!call->interests)
        return -ENOMEM;
    for (size_t i = 0; i < names->count; i++) {
        struct session *session;
        int r = registry_find(&connection->server->registry, &connection->peer, names->items[i],
                              &session, &call->error);

        if (r < 0)
            return r;
        call->interests[i] = (struct interest){session->id, -1};
    }
    call->continues = true;
    return watch_next(connection);
}

int watch_next(struct connection *connection) {
    struct call *call = &connection->call;

    call->changes_seen = atomic_load(&connection->server->registry.changes);

    for (uint32_t i = 0; i < call->message.request.watch.sessions.count; i++) {
        struct session *session;
        int r = interest_find(connection, &call->interests[i], &session);

        if (r < 0)
            return r;

        enum kperf_state state = session_state(session);

        if (call->interests[i].told != state)
            varlink_encode_reply(&call->reply, METHOD_WATCH,
                                 &(struct watch_reply){i, session->id_text, state}, true);
        call->interests[i].told = state;
    }
    return call->reply.size || call->reply.failed ? STEP_REPLY : STEP_PENDING;
}

/* Cheap, as every stream is asked at every wake. */
static bool stream_has_news(const struct connection *connection) {
    const struct registry *registry = &connection->server->registry;
    const struct call *call = &connection->call;

    if (call->message.method == METHOD_WATCH)
        return call->changes_seen != atomic_load(&registry->changes);

    struct session *session = registry_get(registry, call->interests->id);

    return !session || !session->listed || call->interests->told != atomic_load(&session->wakes);
}

void streams_advance(struct server *server) {
    for (size_t i = server->connections.count; i-- > 0;) {
        struct connection *connection = server->connections.items[i];

        if (connection->state == CONNECTION_STREAMING && stream_has_news(connection))
            connection_advance(connection);
    }
}
