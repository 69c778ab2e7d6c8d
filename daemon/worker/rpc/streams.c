#include "daemon/worker/rpc/streams.h"

static int subscription_find(struct call *call, const struct subscription *subscription,
                             struct session **session) {
    *session = registry_get(&call->service->registry, subscription->id);
    if (*session && session_visible_to(*session, call->peer))
        return 0;
    return error_set(&call->error, ERROR_NO_SUCH_SESSION, "Open a new one.",
                     "Session %08x has been closed.", subscription->id);
}

int read_samples_begin(struct call *call) {
    int r = session_check_has_samples(call->session, &call->error);

    if (r < 0)
        return r;
    call->subscriptions = arena_alloc(&call->arena, 1, sizeof(*call->subscriptions));
    if (!call->subscriptions)
        return -ENOMEM;
    *call->subscriptions = (struct subscription){call->session->id, -1};
    call->samples = (struct samples_call){.request = &call->message.request.samples,
                                          .follow = call->message.more,
                                          .first = true,
                                          .reply = &call->reply};
    return STEP_RUN;
}

int read_samples_run(struct call *call) {
    struct samples_call *samples = &call->samples;

    samples->rights = call->caller.access.held;
    call->subscriptions->last_sent = atomic_load(&call->session->wakes);

    int r = session_read_samples(call->session, samples, &call->error);

    call->continues = samples->follow && (!samples->end || samples->state == KPERF_STATE_RUNNING);
    return r;
}

int read_samples_next(struct call *call) {
    struct samples_request *request = &call->message.request.samples;
    struct session *session;
    int r = subscription_find(call, call->subscriptions, &session);

    if (r < 0)
        return r;
    if (call->samples.end && call->subscriptions->last_sent == atomic_load(&session->wakes))
        return STEP_PENDING;
    /* What has been sent may not have arrived, so only the client can say to release it. */
    memcpy(call->cursor, call->samples.cursor, sizeof(call->cursor));
    request->cursor = call->cursor;
    request->release = false;
    call->samples.first = false;
    call->session = session;
    return STEP_RUN;
}

int watch_begin(struct call *call) {
    const struct string_list *names = &call->message.request.watch.sessions;

    if (!names->count)
        return error_set(&call->error, ERROR_INVALID_ARGUMENT, "Name at least one.",
                         "There are no sessions to watch.");
    call->subscriptions = arena_alloc(&call->arena, names->count, sizeof(*call->subscriptions));
    if (!call->subscriptions)
        return -ENOMEM;
    for (size_t i = 0; i < names->count; i++) {
        struct session *session;
        int r = registry_find(&call->service->registry, call->peer, names->items[i], &session,
                              &call->error);

        if (r < 0)
            return r;
        call->subscriptions[i] = (struct subscription){session->id, -1};
    }
    call->continues = true;
    return watch_next(call);
}

int watch_next(struct call *call) {
    call->changes_seen = atomic_load(&call->service->registry.notifier.changes);

    for (uint32_t i = 0; i < call->message.request.watch.sessions.count; i++) {
        struct session *session;
        int r = subscription_find(call, &call->subscriptions[i], &session);

        if (r < 0)
            return r;

        enum kperf_state state = session_state(session);

        if (call->subscriptions[i].last_sent != state)
            varlink_encode_reply(&call->reply, METHOD_WATCH,
                                 &(struct watch_reply){i, session->id_text, state}, true);
        call->subscriptions[i].last_sent = state;
    }
    return call->reply.size || call->reply.failed ? STEP_REPLY : STEP_PENDING;
}

bool stream_has_update(const struct call *call) {
    const struct registry *registry = &call->service->registry;
    if (call->message.method == METHOD_WATCH)
        return call->changes_seen != atomic_load(&registry->notifier.changes);

    struct session *session = registry_get(registry, call->subscriptions->id);

    return !session || !session->listed ||
           call->subscriptions->last_sent != atomic_load(&session->wakes);
}
