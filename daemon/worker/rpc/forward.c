#include "daemon/worker/rpc/forward.h"

#include <stdio.h>
#include <sys/socket.h>

void forward_set_id(struct forward *forward, uint32_t id) {
    forward->id = id;
    snprintf(forward->id_text, sizeof(forward->id_text), "%08x", id);
}

int forward_connect(struct forward *forward, const struct peer *peer, uint32_t id) {
    CLEANUP(broker_answer_deinit) struct broker_answer answer = BROKER_ANSWER_NONE;
    struct control_request request = {REQUEST_FORWARD, .grant = peer->notice.grant, .id = id,
                                      .amount = (uint32_t)peer->notice.pid};
    int r = broker_call(request, BROKER_TIMEOUT_MS, &answer);

    if (r < 0)
        return r;
    *forward = (struct forward){.uid = answer.reply.uid, .fd = TAKE_FD(answer.fds[0])};
    forward_set_id(forward, id);
    return 0;
}

void forward_deinit(struct forward *forward) {
    closep(&forward->fd);
    frame_reader_deinit(&forward->input);
    *forward = FORWARD_NONE;
}

int forward_send(struct forward *forward, enum method method, const void *request, bool more) {
    CLEANUP(buffer_deinit) struct buffer call = {0};

    forward->method = method;
    forward->more = more;
    forward->busy = true;
    varlink_encode_call(&call, method, request, more);
    if (call.failed)
        return -ENOMEM;
    /* A call fits in the socket's buffer, unless the other end has left earlier ones unread. */
    return send(forward->fd, call.data, call.size, MSG_NOSIGNAL) == (ssize_t)call.size ? 0 : -EPIPE;
}

static void copy_printable(char *out, size_t size, const char *text) {
    snprintf(out, size, "%s", text);
    for (; *out; out++)
        if (*out < ' ' || *out > '~')
            *out = '?';
}

static int take_error(const struct kperf_error *theirs, struct error *error) {
    const char *name = strrchr(theirs->name, '.');

    error->kind = ERROR_FAILED;
    for (enum error_kind kind = ERROR_NONE + 1; name && kind < ERROR_KIND_COUNT; kind++)
        if (strcmp(name + 1, error_kind_name(kind)) == 0)
            error->kind = kind;
    copy_printable(error->cause, sizeof(error->cause), theirs->cause);
    copy_printable(error->remedy, sizeof(error->remedy), theirs->remedy);
    return error_kind_errno(error->kind);
}

static int next_message(struct forward *forward, char **text, size_t *size) {
    for (;;) {
        int r = frame_reader_next(&forward->input, PROTO_REPLY_MAX, text, size);

        if (r != 0)
            return r;

        ssize_t got = frame_reader_fill(&forward->input, forward->fd, PROTO_REPLY_MAX);

        if (got <= 0)
            return got == -EAGAIN ? 0 : got == -ENOMEM ? -ENOMEM : -EPIPE;
    }
}

static int describes_session(enum method method) {
    return method == METHOD_START || method == METHOD_STOP || method == METHOD_RESET ||
           method == METHOD_DESCRIBE;
}

static int forward_decode(struct forward *forward, struct decoder *decoder, struct arena *arena,
                          struct forward_reply *reply, struct buffer *raw, struct error *error) {
    struct varlink_reply envelope;
    char *text;
    size_t size;
    int r = next_message(forward, &text, &size);

    if (r <= 0)
        return r;
    /* Decoding overwrites the text. */
    if (raw && !describes_session(forward->method))
        buffer_append(raw, text, size + 1);
    r = varlink_decode_reply(decoder, text, size, forward->method, arena, reply, &envelope);
    if (r < 0 || (envelope.continues && !forward->more))
        return r ?: -EBADMSG;
    forward->busy = reply->continues = envelope.continues;
    if (envelope.result < 0)
        return take_error(&envelope.error, error);
    if (!describes_session(forward->method))
        return 1;

    struct kperf_session_info *info = (struct kperf_session_info *)reply->session.session;

    if (!info || !(info->id = arena_strdup(arena, forward->id_text)))
        return -EBADMSG;
    info->uid = forward->uid;
    if (raw)
        varlink_encode_reply(raw, forward->method, &reply->session, false);
    return 1;
}

int forward_receive(struct forward *forward, struct decoder *decoder, struct arena *arena,
                    struct forward_reply *reply, struct buffer *raw, struct error *error) {
    int r = forward_decode(forward, decoder, arena, reply, raw, error);

    if (r >= 0 || r == -ENOMEM || error->kind != ERROR_NONE)
        return r;
    return error_set(error, ERROR_FAILED,
                     "Try again: a worker that dies is replaced, with its detached sessions.",
                     "The worker of uid %u, which has session %s, %s.", forward->uid,
                     forward->id_text,
                     r == -EPIPE ? "has gone" : "sent a reply that makes no sense");
}
