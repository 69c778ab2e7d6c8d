/* Waiting on sessions' states, and collecting, which is built on it. */
#include "client/libkperf-client/internal.h"

struct kperf_watch {
    struct kperf *client;
    struct client_connection conn;
    size_t count;
};

void kperf_watch_free(struct kperf_watch *watch) {
    if (watch)
        conn_deinit(&watch->conn);
    free(watch);
}

DEFINE_CLEANUP(struct kperf_watch, kperf_watch_free)

int kperf_watch_new(struct kperf_session *const *sessions, size_t count,
                    struct kperf_watch **watch) {
    if (count == 0)
        return -EINVAL;

    struct kperf *client = sessions[0]->client;
    CLEANUP(freep) const char **ids = calloc(count, sizeof(*ids));
    CLEANUP(kperf_watch_freep) struct kperf_watch *made = ids ? malloc(sizeof(*made)) : NULL;

    if (!made)
        return client_fail_errno(client, -ENOMEM);
    *made = (struct kperf_watch){.client = client, .conn = CONN_INIT, .count = count};
    for (size_t i = 0; i < count; i++)
        ids[i] = sessions[i]->info->id;

    int r = stream_open(client, &made->conn, METHOD_WATCH, &(struct watch_request){{ids, count}});
    if (r < 0)
        return r;
    *watch = TAKE_PTR(made);
    return 0;
}

int kperf_watch_fd(struct kperf_watch *watch) {
    return watch->conn.fd >= 0 ? watch->conn.fd : client_fail_errno(watch->client, -ECONNRESET);
}

static int next_state(struct kperf_watch *watch, uint64_t deadline, size_t *index,
                      enum kperf_state *state) {
    CLEANUP(arena_deinit) struct arena arena = {0};
    struct watch_reply reply;
    struct call_reply answer = {.method = METHOD_WATCH, .arena = &arena, .result = &reply};
    int r = stream_next(watch->client, &watch->conn, deadline, &answer);

    if (r == -EAGAIN || r == -EINTR)
        return r;
    if (r == 0 && reply.index >= watch->count)
        r = client_fail_errno(watch->client, -EBADMSG);
    if (r < 0 || !answer.reply.continues)
        conn_close(&watch->conn);
    if (r < 0)
        return r;
    *index = reply.index;
    *state = reply.state;
    return 0;
}

int kperf_watch_next(struct kperf_watch *watch, int timeout_ms, size_t *index,
                     enum kperf_state *state) {
    return next_state(watch, deadline_after(timeout_ms), index, state);
}

static int wait_for_end(struct kperf_watch *watch, uint64_t deadline) {
    CLEANUP(freep) bool *ended = calloc(watch->count, sizeof(*ended));

    if (!ended)
        return client_fail_errno(watch->client, -ENOMEM);
    for (size_t left = watch->count; left;) {
        enum kperf_state state = KPERF_STATE_RUNNING;
        size_t index = 0;
        int r = next_state(watch, deadline, &index, &state);

        if (r < 0)
            return r == -EAGAIN ? 0 : r;
        if (state_has_ended(state) && !ended[index]) {
            ended[index] = true;
            left--;
        }
    }
    return 1;
}

/* A session whose targets have already exited cannot start, and there is nothing to wait for. */
static int start_unless_ended(struct kperf_session *session) {
    int r = kperf_session_start(session);

    return r == -EBADFD && kperf_session_refresh(session) == 0 &&
                   state_has_ended(session->info->state)
               ? 0
               : r;
}

/* Stops every session, and gives the first failure, which may be the earlier `r`. */
static int stop_all(struct kperf_session *const *sessions, size_t count, int r) {
    for (size_t i = 0; i < count; i++) {
        struct kperf *client = sessions[i]->client;

        client->keep_error = r < 0 && r != -EINTR;

        int stopped = kperf_session_stop(sessions[i]);
        if (stopped < 0 && !client->keep_error)
            r = stopped;
        client->keep_error = false;
    }
    return r;
}

int kperf_collect(struct kperf_session *const *sessions, size_t count, int timeout_ms) {
    CLEANUP(kperf_watch_freep) struct kperf_watch *watch = NULL;
    int r = kperf_watch_new(sessions, count, &watch);

    if (r < 0)
        return r;
    for (size_t i = 0; i < count; i++) {
        r = start_unless_ended(sessions[i]);
        if (r < 0)
            return stop_all(sessions, i, r);
    }
    return stop_all(sessions, count, wait_for_end(watch, deadline_after(timeout_ms)));
}
