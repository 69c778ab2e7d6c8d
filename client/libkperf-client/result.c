/* The calls that give the caller something to free with kperf_result_free. */
#include "client/libkperf-client/internal.h"
#include "lib/base/array.h"

/* More than any host has: a daemon that pages on for ever must not take all memory. */
#define RESULT_BYTES_MAX (2 * GIB)

typedef ARRAY(const void *) item_list;

void result_free(struct client_result *result) {
    if (result)
        arena_deinit(&result->arena);
    free(result);
}

void kperf_result_free(const void *result) {
    if (result)
        result_free(
            (struct client_result *)((const char *)result - offsetof(struct client_result, as)));
}

static int fetch_into(struct kperf *client, enum method method, const void *request,
                      struct client_result *result) {
    if (!result)
        return client_fail_errno(client, -ENOMEM);
    return client_call(
        client, request,
        &(struct call_reply){.method = method, .arena = &result->arena, .result = &result->as});
}

/* Where a paged method keeps the page to ask for, and the list and `next` of its reply. */
struct paging {
    uint64_t *page;
    void *items;
    size_t *count;
    const uint64_t *next;
};

static int gather_page(item_list *all, const struct paging *paging) {
    const void *const *items = *(const void *const **)paging->items;

    for (size_t i = 0; i < *paging->count; i++)
        if (array_push(all, items[i]) < 0)
            return -ENOMEM;
    return 0;
}

/* Fetches the pages after the first, and leaves one list of them all. */
static int fetch_rest(struct kperf *client, enum method method, const void *request,
                      struct client_result *result, struct paging paging) {
    CLEANUP(array_cleanup) item_list all = {0};

    if (!*paging.next)
        return 0;
    for (;;) {
        if (gather_page(&all, &paging) < 0 || result->arena.bytes > RESULT_BYTES_MAX)
            return client_fail_errno(client, -ENOMEM);
        if (!*paging.next)
            break;
        if (*paging.next == *paging.page)
            return client_fail_errno(client, -EBADMSG);
        *paging.page = *paging.next;

        int r = fetch_into(client, method, request, result);
        if (r < 0)
            return r;
    }
    *(void **)paging.items = arena_copy(&result->arena, all.items, all.count * sizeof(void *));
    *paging.count = all.count;
    return *(void **)paging.items ? 0 : client_fail_errno(client, -ENOMEM);
}

int fetch_session(struct kperf *client, enum method method, const void *request,
                  const struct kperf_session_info **info) {
    CLEANUP(result_freep) struct client_result *result = calloc(1, sizeof(*result));
    int r = fetch_into(client, method, request, result);

    if (r < 0)
        return r;
    result->as.info = *result->as.session.session;
    *info = &TAKE_PTR(result)->as.info;
    return 0;
}

int kperf_session_counts(struct kperf_session *session, enum kperf_per per,
                         const struct kperf_counts **counts) {
    struct kperf *client = session->client;
    struct counts_request request = {.session = session->info->id, .per = per, .packed = true};

    if ((unsigned)per > KPERF_PER_CGROUP)
        return client_fail(client, FAILURE_ARGUMENT, -EINVAL, "%d is no kperf_per.", (int)per);

    CLEANUP(result_freep) struct client_result *result = calloc(1, sizeof(*result));
    int r = fetch_into(client, METHOD_READ_COUNTS, &request, result);
    if (r < 0)
        return r;

    struct counts_reply *reply = &result->as.counts;
    r = fetch_rest(
        client, METHOD_READ_COUNTS, &request, result,
        (struct paging){&request.page, &reply->counts.counts, &reply->counts.count, &reply->next});
    if (r < 0)
        return r;
    for (size_t i = 0; i < reply->counts.count; i++)
        if (reply->counts.counts[i]->event_index >= session->info->event_count)
            return client_fail_errno(client, -EBADMSG);
    *counts = &TAKE_PTR(result)->as.counts.counts;
    return 0;
}

int kperf_list_sessions(struct kperf *client, const struct kperf_session_list **list) {
    CLEANUP(result_freep) struct client_result *result = calloc(1, sizeof(*result));
    struct sessions_request request = {0};
    int r = fetch_into(client, METHOD_LIST_SESSIONS, &request, result);

    if (r < 0)
        return r;

    struct sessions_reply *reply = &result->as.sessions;
    r = fetch_rest(client, METHOD_LIST_SESSIONS, &request, result,
                   (struct paging){&request.page, &reply->sessions, &reply->count, &reply->next});
    if (r < 0)
        return r;

    struct kperf_session_list whole = {reply->sessions, reply->count};
    result->as.list = whole;
    *list = &TAKE_PTR(result)->as.list;
    return 0;
}

int kperf_list_events(struct kperf *client, const char *pattern,
                      const struct kperf_catalog **catalog) {
    CLEANUP(result_freep) struct client_result *result = calloc(1, sizeof(*result));
    struct events_request request = {.pattern = pattern};
    int r = fetch_into(client, METHOD_LIST_EVENTS, &request, result);

    if (r < 0)
        return r;

    struct events_reply *reply = &result->as.events;
    r = fetch_rest(client, METHOD_LIST_EVENTS, &request, result,
                   (struct paging){&request.page, &reply->catalog.events, &reply->catalog.count,
                                   &reply->next});
    if (r < 0)
        return r;
    *catalog = &TAKE_PTR(result)->as.events.catalog;
    return 0;
}

int kperf_encode_event(struct kperf *client, const char *event,
                       const struct kperf_encodings **encodings) {
    CLEANUP(result_freep) struct client_result *result = calloc(1, sizeof(*result));
    int r = fetch_into(client, METHOD_ENCODE_EVENT, &(struct encode_request){event}, result);

    if (r < 0)
        return r;
    *encodings = &TAKE_PTR(result)->as.encodings;
    return 0;
}

int kperf_describe_host(struct kperf *client, bool diagnose, const struct kperf_host **host) {
    CLEANUP(result_freep) struct client_result *result = calloc(1, sizeof(*result));
    int r = fetch_into(client, METHOD_DESCRIBE_HOST, &(struct host_request){diagnose}, result);

    if (r < 0)
        return r;
    *host = &TAKE_PTR(result)->as.host;
    return 0;
}
