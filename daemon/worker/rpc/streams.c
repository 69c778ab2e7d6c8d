#include "daemon/worker/rpc/streams.h"

#include "daemon/worker/rpc/relay.h"

#include <stdio.h>

static int subscription_find(struct call *call, const struct subscription *subscription,
                             struct session **session) {
    *session = registry_get(&call->service->registry, subscription->id);
    if (*session && (*session)->listed)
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
    *call->subscriptions = (struct subscription){call->session->id, NULL, -1};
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
    r = session_check_reader(session, call->peer, &call->error);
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
    if (!request->packed || !session_holds_few_samples(session))
        return STEP_RUN;
    r = read_samples_run(call);
    /* The rest goes at the loop's next turn. */
    if (r == 0 && !call->samples.end)
        session_wake(&session->ctx);
    return r < 0 ? r : STEP_REPLY;
}

static int subscribe(struct call *call, const char *name, struct subscription *subscription) {
    const struct session *session = registry_find(&call->service->registry, name);
    struct relay *relay = NULL;
    int r = session ? 0 : relay_open(call, name, &relay);

    if (r < 0)
        return r;
    *subscription = (struct subscription){session ? session->id : relay_id(relay), relay, -1};
    return relay ? relay_watch(relay) : 0;
}

/* 1 with the state; 0 if another worker has yet to say. */
static int subscription_state(struct call *call, const struct subscription *subscription,
                              enum kperf_state *state) {
    struct session *session;

    if (subscription->relay)
        return relay_take_state(call, subscription->relay, state);

    int r = subscription_find(call, subscription, &session);

    if (r < 0)
        return r;
    *state = session_state(session);
    return 1;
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
        int r = subscribe(call, names->items[i], &call->subscriptions[i]);

        if (r < 0)
            return r;
    }
    call->continues = true;
    return watch_next(call);
}

int watch_next(struct call *call) {
    call->changes_seen = atomic_load(&call->service->registry.notifier.changes);

    for (uint32_t i = 0; i < call->message.request.watch.sessions.count; i++) {
        struct subscription *subscription = &call->subscriptions[i];
        enum kperf_state state;
        char id[9];
        int r = subscription_state(call, subscription, &state);

        if (r < 0)
            return r;
        if (r == 0 || subscription->last_sent == state)
            continue;
        snprintf(id, sizeof(id), "%08x", subscription->id);
        varlink_encode_reply(&call->reply, METHOD_WATCH, &(struct watch_reply){i, id, state}, true);
        subscription->last_sent = state;
    }
    return call->reply.size || call->reply.failed ? STEP_REPLY : STEP_PENDING;
}

bool stream_has_update(const struct call *call) {
    const struct registry *registry = &call->service->registry;

    if (call->message.method == METHOD_WATCH)
        return call->changes_seen != atomic_load(&registry->notifier.changes) ||
               relays_have_update(call);
    if (call->relays.count)
        return relays_have_update(call);

    struct session *session = registry_get(registry, call->subscriptions->id);

    return !session || !session->listed ||
           call->subscriptions->last_sent != atomic_load(&session->wakes);
}
