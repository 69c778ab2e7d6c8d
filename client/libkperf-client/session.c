#include "client/libkperf-client/internal.h"

static int new_handle(struct kperf *client, enum method method, const void *request,
                      struct kperf_session **out) {
    CLEANUP(freep) struct kperf_session *session = calloc(1, sizeof(*session));

    if (!session)
        return client_fail_errno(client, -ENOMEM);
    session->client = client;

    int r = fetch_session(client, method, request, &session->info);
    if (r < 0)
        return r;
    *out = TAKE_PTR(session);
    return 0;
}

int kperf_session_open(struct kperf *client, const struct kperf_config *config,
                       struct kperf_session **session) {
    return new_handle(client, METHOD_OPEN, &config->request, session);
}

int kperf_session_find(struct kperf *client, const char *id_or_name,
                       struct kperf_session **session) {
    return new_handle(client, METHOD_DESCRIBE, &(struct session_request){id_or_name}, session);
}

void kperf_session_free(struct kperf_session *session) {
    if (session)
        kperf_result_free(session->info);
    free(session);
}

int kperf_session_close(struct kperf_session *session) {
    if (!session)
        return 0;

    int r =
        client_command(session->client, METHOD_CLOSE, &(struct session_request){session->info->id});
    kperf_session_free(session);
    return r;
}

const struct kperf_session_info *kperf_session_info(const struct kperf_session *session) {
    return session->info;
}

static int update(struct kperf_session *session, enum method method) {
    const struct kperf_session_info *old = session->info;
    int r =
        fetch_session(session->client, method, &(struct session_request){old->id}, &session->info);

    if (r < 0)
        return r;
    kperf_result_free(old);
    return 0;
}

int kperf_session_refresh(struct kperf_session *session) {
    return update(session, METHOD_DESCRIBE);
}

int kperf_session_start(struct kperf_session *session) {
    return update(session, METHOD_START);
}

int kperf_session_stop(struct kperf_session *session) {
    return update(session, METHOD_STOP);
}

int kperf_session_reset(struct kperf_session *session) {
    return update(session, METHOD_RESET);
}
