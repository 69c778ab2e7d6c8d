/* Samples, one batch at a time: by a call each, or for a follower from a stream of its own. */
#include "client/libkperf-client/internal.h"
#include "lib/profile/batch_decoder.h"

struct kperf_reader {
    struct kperf *client;
    const struct kperf_session_info *info; /* its own, as samples point into it */
    bool follow, consume;
    struct client_connection stream;
    struct batch_decoder *batch_decoder;
    struct buffer payload; /* a copy, as other calls reuse the client's receive buffer */
    char *begin, *end;     /* cursors around the current batch */
    bool unreleased;       /* samples were handed out since the last release */
    bool last;             /* the current batch ends what there is to read */
};

void kperf_reader_free(struct kperf_reader *reader) {
    if (!reader)
        return;
    conn_deinit(&reader->stream);
    batch_decoder_free(reader->batch_decoder);
    buffer_deinit(&reader->payload);
    kperf_result_free(reader->info);
    free(reader->begin);
    free(reader->end);
    free(reader);
}

DEFINE_CLEANUP(struct kperf_reader, kperf_reader_free)

int kperf_reader_new(struct kperf_session *session, unsigned flags, struct kperf_reader **reader) {
    struct kperf *client = session->client;

    if (flags & ~(unsigned)(KPERF_READ_FOLLOW | KPERF_READ_CONSUME))
        return client_fail(client, FAILURE_ARGUMENT, -EINVAL, "Unknown reader flags %#x.", flags);

    CLEANUP(kperf_reader_freep) struct kperf_reader *made = malloc(sizeof(*made));
    if (!made)
        return client_fail_errno(client, -ENOMEM);
    *made = (struct kperf_reader){
        .client = client,
        .follow = flags & KPERF_READ_FOLLOW,
        .consume = flags & KPERF_READ_CONSUME,
        .stream = CONN_INIT,
    };

    int r = fetch_session(client, METHOD_DESCRIBE, &(struct session_request){session->info->id},
                          &made->info);
    if (r < 0)
        return r;
    if (batch_decoder_new(made->info->events, made->info->event_count, &made->batch_decoder) < 0)
        return client_fail_errno(client, -ENOMEM);
    *reader = TAKE_PTR(made);
    return 0;
}

int kperf_reader_release(struct kperf_reader *reader) {
    bool done = batch_decoder_done(reader->batch_decoder);
    struct release_request request = {reader->info->id, done ? reader->end : reader->begin};
    int r = request.cursor ? client_command(reader->client, METHOD_RELEASE, &request) : 0;

    if (r == 0 && done)
        reader->unreleased = false;
    return r;
}

static struct samples_request next_request(const struct kperf_reader *reader) {
    return (struct samples_request){
        .session = reader->info->id,
        .cursor = reader->end,
        .release = reader->consume && !reader->follow && reader->end,
        .packed = true,
    };
}

int kperf_reader_fd(struct kperf_reader *reader) {
    struct samples_request request = next_request(reader);
    int r = 0;

    if (!reader->follow)
        return client_fail(reader->client, FAILURE_ARGUMENT, -EINVAL,
                           "Only a reader with KPERF_READ_FOLLOW has an fd.");
    if (reader->stream.fd < 0)
        r = stream_open(reader->client, &reader->stream, METHOD_READ_SAMPLES, &request);
    return r < 0 ? r : reader->stream.fd;
}

static int receive_batch(struct kperf_reader *reader, uint64_t deadline,
                         struct call_reply *answer) {
    if (!reader->follow) {
        struct samples_request request = next_request(reader);

        return client_call(reader->client, &request, answer);
    }

    int r = kperf_reader_fd(reader);
    if (r < 0)
        return r;
    r = stream_next(reader->client, &reader->stream, deadline, answer);
    if (r != -EAGAIN && r != -EINTR && (r < 0 || !answer->reply.continues))
        conn_close(&reader->stream);
    return r;
}

static int fetch_batch(struct kperf_reader *reader, uint64_t deadline) {
    CLEANUP(arena_deinit) struct arena arena = {0};
    struct batch_envelope envelope = {0};
    struct call_reply answer = {
        .method = METHOD_READ_SAMPLES, .arena = &arena, .result = &envelope};
    struct buffer *payload = &reader->payload;
    int r = receive_batch(reader, deadline, &answer);

    if (r < 0)
        return r;

    CLEANUP(freep) char *cursor = strdup(envelope.cursor);
    buffer_clear(payload);
    buffer_append(payload, answer.reply.packed.at, answer.reply.packed.left);
    if (!answer.reply.packed.at)
        r = -EBADMSG;
    else if (!cursor || payload->failed)
        r = -ENOMEM;
    else
        r = batch_decoder_load(reader->batch_decoder, envelope.generation,
                               cursor_over(payload->data, payload->size));
    if (r < 0) {
        conn_close(&reader->stream);
        return client_fail_errno(reader->client, r);
    }
    free(reader->begin);
    reader->begin = reader->end;
    reader->end = TAKE_PTR(cursor);
    reader->last = reader->follow ? !answer.reply.continues : envelope.end;
    reader->unreleased |= !batch_decoder_done(reader->batch_decoder);
    return 0;
}

/* 1 when there is a batch with samples, or 0 at the end. */
static int advance(struct kperf_reader *reader, int timeout_ms) {
    uint64_t deadline = deadline_after(timeout_ms);

    while (batch_decoder_done(reader->batch_decoder)) {
        /* Otherwise the next ReadSamples does the releasing. */
        bool release = reader->consume && reader->unreleased && (reader->follow || reader->last);
        int r = release ? kperf_reader_release(reader) : 0;

        if (r < 0)
            return r;
        if (reader->last) {
            reader->last = false;
            return 0;
        }
        r = fetch_batch(reader, deadline);
        if (r < 0)
            return r;
    }
    return 1;
}

int kperf_reader_next(struct kperf_reader *reader, int timeout_ms,
                      const struct kperf_sample **sample) {
    for (;;) {
        int r = batch_decoder_next(reader->batch_decoder, sample);

        if (r > 0)
            return r;
        if (r < 0) {
            /* Go back, so that the rest of this batch is neither skipped nor released. */
            free(reader->end);
            reader->end = TAKE_PTR(reader->begin);
            reader->last = false;
            conn_close(&reader->stream);
            return client_fail_errno(reader->client, r);
        }
        r = advance(reader, timeout_ms);
        if (r <= 0)
            return r;
    }
}
