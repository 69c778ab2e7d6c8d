#include "daemon/worker/rpc/relay.h"

#include "daemon/worker/rpc/forward.h"

/* For the first reply. Closing hundreds of tracepoints takes tens of seconds. */
#define RELAY_TIMEOUT_S 60

struct relay {
    struct forward forward;
    struct session_notifier *notifier;
    sd_event_source *io, *timer;
    bool has_update, timed_out;
};

static void relay_free(struct relay *relay) {
    sd_event_source_disable_unref(relay->io);
    sd_event_source_disable_unref(relay->timer);
    forward_deinit(&relay->forward);
    free(relay);
}

DEFINE_CLEANUP(struct relay, relay_free)

static void relay_notify(struct relay *relay) {
    relay->has_update = true;
    session_notify(relay->notifier, false);
}

static int relay_on_readable(sd_event_source *source, int fd, uint32_t events, void *context) {
    relay_notify(context);
    return 0;
}

static int relay_on_timeout(sd_event_source *source, uint64_t now, void *context) {
    struct relay *relay = context;

    relay->timed_out = true;
    relay_notify(relay);
    return 0;
}

uint32_t relay_id(const struct relay *relay) {
    return relay->forward.id;
}

void relays_release(struct call *call, const char *id) {
    if (id && call->relays.count == 1) {
        const struct forward *last = &call->relays.items[0]->forward;

        if (!last->busy && strcmp(last->id_text, id) == 0)
            return;
    }
    ARRAY_FOREACH (relay, &call->relays)
        relay_free(*relay);
    array_deinit(&call->relays);
}

bool relays_have_update(const struct call *call) {
    ARRAY_FOREACH (relay, &call->relays)
        if ((*relay)->has_update)
            return true;
    return false;
}

static int relay_new(struct call *call, uint32_t id, struct relay **out) {
    sd_event *event = call->service->maintenance.event;
    CLEANUP(relay_freep) struct relay *relay = malloc(sizeof(*relay));

    if (!relay)
        return -ENOMEM;
    *relay = (struct relay){FORWARD_NONE, .notifier = &call->service->registry.notifier};

    int r = forward_connect(&relay->forward, call->peer, id);

    if (r < 0)
        return r;
    if (sd_event_add_io(event, &relay->io, relay->forward.fd, EPOLLIN, relay_on_readable, relay) <
            0 ||
        sd_event_add_time(event, &relay->timer, CLOCK_MONOTONIC, UINT64_MAX, 0, relay_on_timeout,
                          relay) < 0 ||
        array_push(&call->relays, relay) < 0)
        return -ENOMEM;
    sd_event_source_set_enabled(relay->io, SD_EVENT_OFF);
    *out = TAKE_PTR(relay);
    return 0;
}

int relay_open(struct call *call, const char *id, struct relay **relay) {
    uint32_t number;

    if (call->relays.count && call->message.method != METHOD_WATCH) {
        *relay = call->relays.items[0];
        return 0;
    }

    int r = call->peer->grant && session_id_parse(id, &number) ? relay_new(call, number, relay)
                                                               : -ENOENT;

    if (r == -ENOENT)
        return error_set(&call->error, ERROR_NO_SUCH_SESSION, "'kperfctl sessions' lists yours.",
                         "You have no session '%.100s'.", id);
    if (r == -ENODATA) {
        error_set(&call->error, ERROR_INVALID_STATE,
                  "Close it, or leave it for the next start of the daemon to try again.",
                  "Session %s could not be restored.", id);
        return r;
    }
    return r < 0 ? broker_explain(&call->error, r, "find the session") : 0;
}

static int relay_send(struct relay *relay, enum method method, const void *request, bool more) {
    int r = forward_send(&relay->forward, method, request, more);

    /* If the other worker has gone, reading says so. */
    if (r < 0 && r != -EPIPE)
        return r;
    sd_event_source_set_time_relative(relay->timer, RELAY_TIMEOUT_S * UINT64_C(1000000));
    sd_event_source_set_enabled(relay->timer, SD_EVENT_ONESHOT);
    return 0;
}

static int relay_receive(struct call *call, struct relay *relay, struct forward_reply *reply,
                         struct buffer *raw) {
    CLEANUP(arena_deinit) struct arena arena = {0};
    int r =
        forward_receive(&relay->forward, call->service->decoder, &arena, reply, raw, &call->error);

    relay->has_update = false;
    if (r == 0 && relay->timed_out)
        return error_set(&call->error, ERROR_BUSY, "Try again, or kill that worker.",
                         "The worker of uid %u, which has session %s, did not answer in %d s.",
                         relay->forward.uid, relay->forward.id_text, RELAY_TIMEOUT_S);
    if (r == 0)
        return sd_event_source_set_enabled(relay->io, SD_EVENT_ONESHOT) < 0 ? -ENOMEM : 0;
    sd_event_source_set_enabled(relay->timer, SD_EVENT_OFF);
    relay->timed_out = false;
    /* The next reply may have been read already. */
    if (r > 0 && reply->continues)
        relay_notify(relay);
    return r;
}

static int close_unrestored(struct call *call, const char *id) {
    CLEANUP(broker_answer_deinit) struct broker_answer answer = BROKER_ANSWER_NONE;
    struct control_request request = {.type = REQUEST_CLOSE_SESSION};

    call->error.kind = ERROR_NONE;
    session_id_parse(id, &request.id);

    int r = broker_call(request, BROKER_TIMEOUT_MS, &answer);

    if (r < 0)
        return broker_explain(&call->error, r, "close the session");
    varlink_encode_reply(&call->reply, METHOD_CLOSE, NULL, false);
    return STEP_REPLY;
}

int relay_begin(struct call *call) {
    const struct varlink_call *message = &call->message;
    struct relay *relay;
    int r = relay_open(call, message->request.session.session, &relay);

    if (r == -ENODATA && message->method == METHOD_CLOSE)
        return close_unrestored(call, message->request.session.session);
    if (r < 0)
        return r;
    r = relay_send(relay, message->method, &message->request,
                   message->more && message->method == METHOD_READ_SAMPLES);
    if (r < 0)
        return r;
    call->continues = true;
    return relay_next(call);
}

int relay_next(struct call *call) {
    struct forward_reply reply;
    int r = relay_receive(call, call->relays.items[0], &reply, &call->reply);

    if (r <= 0)
        return r < 0 ? r : STEP_PENDING;
    call->continues = reply.continues;
    return STEP_REPLY;
}

int relay_watch(struct relay *relay) {
    const char *id = relay->forward.id_text;

    return relay_send(relay, METHOD_WATCH, &(struct watch_request){{&id, 1}}, true);
}

int relay_take_state(struct call *call, struct relay *relay, enum kperf_state *state) {
    struct forward_reply reply;
    int r = relay_receive(call, relay, &reply, NULL);

    if (r > 0)
        *state = reply.watch.state;
    return r;
}
